//! One JSON object on each line, as Python writes them.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use tensql_core::types::{DType, children, describe};
use tensql_core::{Result, bail};

use super::staging::{Out, StagedFile};
use super::tables::SLICE_BYTES;
use super::{Target, Writer, slices};
use crate::files::packing::Packer;
use crate::render::{Detail, render_values};

fn is_json(field: &Field) -> bool {
    match field.data_type() {
        DataType::Dictionary(_, values) => values.is_string(),
        DataType::Map(..) => false,
        nested if !children(nested).is_empty() => children(nested).iter().all(|child| is_json(child)),
        plain => plain.is_null() || plain.is_string() || DType::from_arrow(plain).is_some(),
    }
}

pub(super) fn check(schema: &Schema) -> Result<()> {
    match schema.fields().iter().find(|field| !is_json(field)) {
        Some(field) => bail!(
            "JSONL cannot hold column '{}', which is {}: it holds booleans, numbers, text, tensors, lists and structs",
            field.name(),
            describe(field)
        ),
        None => Ok(()),
    }
}

pub(super) struct Jsonl {
    out: Packer<Out>,
    staged: StagedFile,
}

impl Jsonl {
    pub fn new(target: &Target) -> Result<Self> {
        let (staged, out) = StagedFile::new(&target.path)?;
        Ok(Self { out: Packer::new(out, target.options.packing)?, staged })
    }
}

impl Writer for Jsonl {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let field = Field::new_struct("", batch.schema_ref().fields().clone(), false);
        for (slice, _) in slices(batch, SLICE_BYTES) {
            let rows = std::sync::Arc::new(arrow::array::StructArray::from(slice)) as _;
            render_values(&field, &rows, Detail::Python)?.iter().try_for_each(|line| writeln!(self.out, "{line}"))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(self.out.finish()?)
    }
}
