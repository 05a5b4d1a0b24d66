//! A table for people to read.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::{Detail, render_column};

/// Text from the data with its control characters escaped, so that it cannot command a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.to_string() })
        .collect()
}

/// The first `most` rows, with a preview of each value, and a line if more follow.
pub async fn render_table(batches: &mut SendableRecordBatchStream, most: usize) -> Result<String> {
    let schema = batches.schema();
    let (mut columns, mut rows) = (vec![Vec::new(); schema.fields().len()], 0);
    while rows <= most
        && let Some(batch) = batches.try_next().await?
    {
        let shown = batch.num_rows().min(most - rows);
        rows += batch.num_rows();
        for ((texts, field), column) in columns.iter_mut().zip(schema.fields()).zip(batch.columns()) {
            texts.extend(
                render_column(field, &column.slice(0, shown), Detail::Preview)?.iter().map(|text| printable(text)),
            );
        }
    }
    if columns.is_empty() {
        return Ok(String::new());
    }
    let fields: Vec<_> =
        schema.fields().iter().map(|field| Field::new(printable(field.name()), DataType::Utf8, false)).collect();
    let columns = columns.into_iter().map(|texts| Arc::new(StringArray::from(texts)) as ArrayRef).collect();
    let table = pretty_format_batches(&[RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?])?;
    Ok(if rows > most { format!("{table}\nOnly the first {most} rows are shown.\n") } else { format!("{table}\n") })
}
