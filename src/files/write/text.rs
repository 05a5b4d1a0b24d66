//! CSV and JSON as DataFusion writes them, but without emptying the old file when a query fails.

use arrow::array::RecordBatch;
use arrow::csv::WriterBuilder;
use arrow::datatypes::SchemaRef;
use arrow::json::LineDelimitedWriter;
use tensql_core::types::describe;
use tensql_core::{Result, bail};

use super::staging::{Out, StagedFile};
use super::{Target, Writer};
use crate::files::Format;
use crate::files::packing::Packer;

pub fn check_csv(schema: &SchemaRef) -> Result<()> {
    match schema.fields().iter().find(|field| field.data_type().is_nested()) {
        Some(field) => {
            bail!("CSV cannot hold column '{}', which is {}; write JSONL or Parquet", field.name(), describe(field))
        }
        None => Ok(()),
    }
}

pub(super) struct Text {
    /// `None` for JSON.
    csv: Option<WriterBuilder>,
    out: Packer<Out>,
    staged: StagedFile,
}

impl Text {
    pub fn new(Target { path, format, schema, options }: &Target) -> Result<Self> {
        let (staged, out) = StagedFile::new(path)?;
        let mut out = Packer::new(out, options.packing)?;
        let delimiter = if *format == Format::Tsv { b'\t' } else { b',' };
        let csv = (*format != Format::Json).then(|| WriterBuilder::new().with_delimiter(delimiter));
        if let Some(csv) = csv.clone() {
            csv.build(&mut out).write(&RecordBatch::new_empty(schema.clone()))?;
        }
        Ok(Self { csv: csv.map(|csv| csv.with_header(false)), out, staged })
    }
}

impl Writer for Text {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some(csv) = self.csv.clone() {
            return Ok(csv.build(&mut self.out).write(batch)?);
        }
        let mut writer = LineDelimitedWriter::new(&mut self.out);
        Ok(writer.write(batch).and_then(|()| writer.finish())?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(self.out.finish()?)
    }
}
