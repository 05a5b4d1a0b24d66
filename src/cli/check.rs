//! `tensql check`: the rows of a store that differ from a spec.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionContext, ident, lit};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tensql_core::ops::mismatch_of_type;
use tensql_core::types::{Content, Spec};

use super::output::{self, Format};
use crate::error::planning;
use crate::loader::RowReader;
use crate::render::progress::with_progress;
use crate::render::secrets::shown;
use crate::{ReadOptions, TensorExt, TensorTable, error_message};

/// No store has a column of this name.
const ROW: &str = "tensql row";

/// Prints the rows that differ, and fails if there are any. `spec` is the spec, or the path of a file of it.
pub(super) async fn run(
    context: &SessionContext,
    path: &str,
    options: ReadOptions,
    spec: &str,
    format: Format,
) -> Result<()> {
    let spec = if spec.contains(['{', '[']) && !Path::new(spec).is_file() {
        spec.to_owned()
    } else {
        std::fs::read_to_string(spec).map_err(|error| exec_datafusion_err!("{spec}: {error}"))?
    };
    let parsed: Spec = spec.parse().map_err(|error: tensql_core::Error| planning(error.context("the spec")))?;
    let Content::Fields(wanted) = &parsed.content else {
        return exec_err!("the spec must name the columns, as in {{x: float32[n, 3]}}");
    };

    let table = context
        .read_table(Arc::new(TensorTable::open(path, &ReadOptions { row_index: Some(ROW.to_owned()), ..options })?))?;
    // Columns that the spec does not mention are not read. A NULL in their place lets a misspelling find them.
    let root = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let is_read = |column: &str| column == ROW || wanted.iter().any(|(name, _)| root(name) == root(column));
    let value = |name: &str| if is_read(name) { ident(name) } else { lit(datafusion::scalar::ScalarValue::Null) };
    let row = named_struct(
        table.schema().fields().iter().flat_map(|field| [lit(field.name()), value(field.name())]).collect(),
    );
    let reasons = table.clone().select([ident(ROW).alias("row"), row.tensor().mismatch(spec).alias("reason")])?;

    let (rows, path) = (table.clone().count().await?, shown(path));
    let columns = Arc::new(Field::new_struct("", table.schema().fields().clone(), false));
    if rows == 0
        && let Some(reason) = mismatch_of_type(&columns, &parsed).map_err(planning)?
    {
        return exec_err!("{path}: there are no rows, and the columns differ from the spec: {reason}");
    }
    match with_progress(print_differing(reasons, format)).await? {
        0 => eprintln!("all {rows} rows match the spec"),
        count => return exec_err!("{path}: {count} of {rows} rows differ from the spec"),
    }
    Ok(())
}

/// Prints the rows that have a reason, and counts them.
async fn print_differing(reasons: DataFrame, format: Format) -> Result<usize> {
    let mut batches = differing_rows(reasons).await?;
    let (schema, count) = (batches.schema(), Arc::new(AtomicUsize::new(0)));
    let mut first = None;
    while first.is_none()
        && let Some(batch) = batches.try_next().await?
    {
        first = Some(batch).filter(|batch| batch.num_rows() > 0);
    }
    if first.is_some() || format != Format::Table {
        let counter = count.clone();
        let batches = stream::iter(first.map(Ok))
            .chain(batches)
            .inspect_ok(move |batch: &RecordBatch| _ = counter.fetch_add(batch.num_rows(), Ordering::Relaxed));
        // A table shows only the first rows, so the rest are counted after it.
        let mut batches: SendableRecordBatchStream = Box::pin(RecordBatchStreamAdapter::new(schema, batches));
        output::print(&mut batches, format).await?;
        while batches.try_next().await?.is_some() {}
    }
    Ok(count.load(Ordering::Relaxed))
}

/// The rows that have a reason. One that cannot be read as tensors ends a scan, so the rows from there on are read by
/// number, and each such row gets its error as its reason.
async fn differing_rows(reasons: DataFrame) -> Result<SendableRecordBatchStream> {
    let scan = reasons.clone().execute_stream().await?;
    let schema = scan.schema();
    let batches = stream::try_unfold((Some(scan), 0), move |(scan, done)| {
        let reasons = reasons.clone();
        async move {
            let Some(mut scan) = scan else { return Ok(None) };
            Ok(match scan.try_next().await {
                Ok(batch) => batch
                    .map(|batch| (batch.num_rows(), batch))
                    .map(|(rows, batch)| (stream::iter([Ok(batch)]).boxed(), (Some(scan), done + rows))),
                Err(error) if is_in_a_row(&error) => {
                    Some((one_by_one(RowReader::new(reasons).await?, scan.schema(), done), (None, done)))
                }
                Err(error) => return Err(error),
            })
        }
    });
    let with_reason =
        |batch: RecordBatch| async move { Ok(filter_record_batch(&batch, &is_not_null(batch.column(1))?)?) };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.try_flatten().and_then(with_reason))))
}

/// Whether an error is about one row of a file, and not about the file.
fn is_in_a_row(error: &DataFusionError) -> bool {
    let message = error_message(error);
    message.contains("', row ") || message.starts_with("tensor_mismatch") && message.contains("not rectangular")
}

fn one_by_one(reader: RowReader, schema: SchemaRef, first: usize) -> BoxStream<'static, Result<RecordBatch>> {
    let rows = first..reader.count();
    let read = move |row: usize| match reader.read(std::iter::once(row..row + 1)) {
        Ok(mut batches) => Ok(batches.remove(0)),
        Err(error) if is_in_a_row(&error) => {
            let (row, reason) = (Int64Array::from(vec![row as i64]), StringArray::from(vec![error_message(&error)]));
            Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(row), Arc::new(reason)])?)
        }
        Err(error) => Err(error),
    };
    stream::iter(rows.map(read)).boxed()
}
