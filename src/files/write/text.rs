//! CSV and JSON as DataFusion writes them, but without emptying the old file when a query fails.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::csv::WriterBuilder;
use arrow::datatypes::SchemaRef;
use arrow::json::LineDelimitedWriter;
use arrow::util::display::{ArrayFormatter, FormatOptions};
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

/// The rows whose numbers and times are all null, and whose other cells all pass a test with their column's name.
fn rows_where(batch: &RecordBatch, test: fn(&str, &str) -> bool) -> Result<Vec<usize>> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
    let (plain, texts): (Vec<_>, Vec<_>) = columns.partition(|(column, _)| column.data_type().is_primitive());
    let mut rows =
        Vec::from_iter((0..batch.num_rows()).filter(|&row| plain.iter().all(|(column, _)| column.is_null(row))));
    for (column, field) in texts {
        let cells = ArrayFormatter::try_new(column, &FormatOptions::new())?;
        rows.retain(|&row| cells.value(row).try_to_string().is_ok_and(|cell| test(&cell, field.name())));
    }
    Ok(rows)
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
            let mut done = 0;
            let mut marked = rows_where(batch, |cell, _| cell.trim().is_empty())?;
            if batch.columns().iter().all(|column| !column.data_type().is_primitive()) {
                marked.extend(rows_where(batch, |cell, name| cell == name && !cell.trim().is_empty())?);
                marked.sort_unstable();
            }
            for row in marked {
                csv.clone().build(&mut self.out).write(&batch.slice(done, row - done))?;
                let mut line = Vec::new();
                csv.clone().build(&mut line).write(&batch.slice(row, 1))?;
                // Quotes around the first cell tell such a row from a spreadsheet's empty line, or a second header.
                if !line.starts_with(b"\"") {
                    let end = line.iter().take_while(|&&byte| byte != csv.delimiter() && byte != b'\n').count();
                    line.insert(end, b'"');
                    line.insert(0, b'"');
                }
                self.out.write_all(&line)?;
                done = row + 1;
            }
            return Ok(csv.build(&mut self.out).write(&batch.slice(done, batch.num_rows() - done))?);
        }
        let mut writer = LineDelimitedWriter::new(&mut self.out);
        Ok(writer.write(batch).and_then(|()| writer.finish())?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(self.out.finish()?)
    }
}
