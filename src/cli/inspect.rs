//! `tensql inspect`: what a store holds.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use tensql_core::types::describe;

use super::output::{self, Format};
use crate::render::secrets::shown;
use crate::render::{Detail, printable, render_column};
use crate::{ReadOptions, TensorTable};

/// The characters of a first value that are shown.
const WIDTH: usize = 100;

pub(super) async fn run(context: &SessionContext, path: &str, options: &ReadOptions, format: Format) -> Result<()> {
    let table = context.read_table(Arc::new(TensorTable::open(path, options)?))?;
    let rows = table.clone().count().await?;
    let first = table.clone().limit(0, Some(1))?.collect().await?.into_iter().find(|batch| batch.num_rows() > 0);

    let mut lines = Vec::new();
    for (index, field) in table.schema().fields().iter().enumerate() {
        match &first {
            Some(batch) => describe_column(
                field.name(),
                &batch.schema_ref().fields()[index],
                Some(batch.column(index)),
                &mut lines,
            )?,
            None => describe_column(field.name(), field, None, &mut lines)?,
        }
    }
    let column =
        |part: usize| Arc::new(StringArray::from_iter_values(lines.iter().map(|line| &line[part]))) as ArrayRef;
    let summary = RecordBatch::try_from_iter([("column", column(0)), ("type", column(1)), ("first row", column(2))])?;
    if format == Format::Table {
        println!("{}: {rows} rows", printable(&shown(path)));
    }
    output::print(&mut context.read_batch(summary)?.execute_stream().await?, format).await
}

/// One line for a column, or one for each field if it is a struct.
fn describe_column(
    name: &str,
    field: &arrow::datatypes::Field,
    first: Option<&ArrayRef>,
    lines: &mut Vec<[String; 3]>,
) -> Result<()> {
    if let arrow::datatypes::DataType::Struct(fields) = field.data_type()
        && crate::tensor_type(field)?.is_none()
    {
        return fields.iter().enumerate().try_for_each(|(index, inner)| {
            let first = first.map(|first| arrow::array::AsArray::as_struct(first).column(index));
            describe_column(&format!("{name}['{}']", inner.name()), inner, first, lines)
        });
    }
    let mut value =
        first.map(|first| render_column(field, first, Detail::Preview)).transpose()?.unwrap_or_default().concat();
    if let Some((end, _)) = value.char_indices().nth(WIDTH) {
        value.replace_range(end.., "…");
    }
    lines.push([name.to_owned(), describe(field), value]);
    Ok(())
}
