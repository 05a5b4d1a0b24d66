//! Prints a result as a table, JSON or CSV.

use std::io::{BufWriter, IsTerminal, Write, stdout};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::Field;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use tensql_core::column::check_distinct;

use crate::error::running;
use crate::render::progress;
use crate::render::{Detail, render_column, render_table};

/// The rows that a table shows. The other formats are for programs, and give every row and element.
const TABLE_ROWS: usize = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    /// For reading: each tensor's type and first elements
    #[default]
    Table,
    /// An array of objects, with whole tensors as nested arrays
    Json,
    /// With a header, and whole tensors as JSON
    Csv,
}

pub(super) async fn print(batches: &mut SendableRecordBatchStream, format: Format) -> Result<()> {
    let mut out = BufWriter::new(stdout());
    if format != Format::Table && stdout().is_terminal() {
        progress::end();
    }
    match format {
        Format::Json if !batches.schema().fields().is_empty() => print_json(&mut out, batches).await?,
        Format::Csv if !batches.schema().fields().is_empty() => print_csv(&mut out, batches).await?,
        _ => {
            let table = render_table(batches, TABLE_ROWS).await?;
            progress::end();
            out.write_all(table.as_bytes())?;
        }
    }
    Ok(out.flush()?)
}

/// Each row's cells.
fn rows(
    batch: &RecordBatch,
    cells: impl Fn(&Field, &ArrayRef) -> Result<Vec<String>>,
) -> Result<impl Iterator<Item = Vec<String>>> {
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| Ok(cells(field, column)?.into_iter()));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    Ok((0..batch.num_rows()).map(move |_| columns.iter_mut().flat_map(Iterator::next).collect()))
}

async fn print_json(out: &mut impl Write, batches: &mut SendableRecordBatchStream) -> Result<()> {
    let schema = batches.schema();
    check_distinct(schema.fields()).map_err(running)?;
    let members = |field: &Field, column: &ArrayRef| {
        let name = serde_json::Value::from(field.name().as_str());
        Ok(render_column(field, column, Detail::Json)?.iter().map(|value| format!("{name}: {value}")).collect())
    };
    let mut before = "[";
    while let Some(batch) = batches.try_next().await? {
        for row in rows(&batch, members)? {
            write!(out, "{before}{{{}}}", row.join(", "))?;
            before = ",\n ";
        }
    }
    Ok(writeln!(out, "{}]", if before == "[" { before } else { "" })?)
}

/// Text as a CSV cell. An apostrophe keeps a spreadsheet from running text that starts like a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

async fn print_csv(out: &mut impl Write, batches: &mut SendableRecordBatchStream) -> Result<()> {
    let cells = |field: &Field, column: &ArrayRef| {
        let detail = if field.data_type().is_nested() { Detail::Json } else { Detail::Cell };
        let nulls = column.logical_nulls();
        let cell = |(row, text): (usize, String)| match &nulls {
            Some(nulls) if nulls.is_null(row) => String::new(),
            _ if field.data_type().is_numeric() => text,
            _ => csv_text(&text),
        };
        Ok(render_column(field, column, detail)?.into_iter().enumerate().map(cell).collect())
    };
    writeln!(
        out,
        "{}",
        batches.schema().fields().iter().map(|field| csv_text(field.name())).collect::<Vec<_>>().join(",")
    )?;
    while let Some(batch) = batches.try_next().await? {
        for row in rows(&batch, cells)? {
            writeln!(out, "{}", row.join(","))?;
        }
    }
    Ok(())
}
