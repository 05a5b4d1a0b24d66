//! CSV and JSON as DataFusion writes them, but without emptying the old file when a query fails.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::json::LineDelimitedWriter;
use tensql_core::types::describe;
use tensql_core::{Result, bail};

use super::Writer;
use super::staging::{Out, StagedFile};

pub fn check_csv(schema: &SchemaRef) -> Result<()> {
    match schema.fields().iter().find(|field| field.data_type().is_nested()) {
        Some(field) => {
            bail!("CSV cannot hold column '{}', which is {}; write JSONL or Parquet", field.name(), describe(field))
        }
        None => Ok(()),
    }
}

pub(super) struct Text {
    is_csv: bool,
    out: Out,
    staged: StagedFile,
}

impl Text {
    pub fn new(path: &Path, schema: &SchemaRef, is_csv: bool) -> Result<Self> {
        let (staged, mut out) = StagedFile::new(path)?;
        if is_csv {
            arrow::csv::Writer::new(&mut out).write(&RecordBatch::new_empty(schema.clone()))?;
        }
        Ok(Self { is_csv, out, staged })
    }
}

impl Writer for Text {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.is_csv {
            return Ok(arrow::csv::WriterBuilder::new().with_header(false).build(&mut self.out).write(batch)?);
        }
        let mut writer = LineDelimitedWriter::new(&mut self.out);
        Ok(writer.write(batch).and_then(|()| writer.finish())?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(self.out)
    }
}
