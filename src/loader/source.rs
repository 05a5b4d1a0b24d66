//! A query's rows by number, for a pass that takes them in any order: where they are stored, or else from a copy.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use futures::TryStreamExt;

use super::query::{Projections, Query};
use super::spooling::Room;
use crate::Plan;
use crate::files::batches::batch_bytes;
use crate::plan::physical::{Flow, in_one_order};
use crate::store::{RandomAccess, ScanExec};

/// A smaller row costs more to read alone from a file than to copy first.
const LARGE_ROW: usize = 4 << 10;

/// Runs of this size are copied once, into their batch. Shorter ones are joined first.
const LONG_RUN: usize = 32 << 10;

enum Stored {
    /// Batches in memory or mapped, and the number of each one's first row.
    Held(Vec<RecordBatch>, Vec<usize>),
    Files(Box<RandomAccess>),
}

pub struct Source {
    stored: Stored,
    /// Which of the stored rows there are, in which order, and which of their columns.
    numbers: Option<ScalarBuffer<u64>>,
    columns: Option<Vec<usize>>,
    /// If the rows are a copy, the scans that they came from.
    origins: Vec<ScanExec>,
    pub schema: SchemaRef,
    pub len: usize,
    pub row_bytes: usize,
    /// How many of the query's projections are still to be computed.
    pub depth: usize,
    /// Whether a later epoch has the same rows.
    pub lasts: bool,
}

/// A scan whose rows are cheap to read one by one, if the plan is only that, and perhaps a filter.
fn in_place(mut plan: &Plan) -> Option<(&ScanExec, Option<&FilterExec>)> {
    let mut filter = None;
    loop {
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            return scan.suits_random_reads(LARGE_ROW).then_some((scan, filter));
        }
        match plan.downcast_ref::<FilterExec>() {
            Some(own) if filter.is_none() && own.fetch().is_none() => filter = Some(own),
            None if Flow::of(plan).is_some_and(|flow| flow <= Flow::Rows)
                && plan.children().len() == 1
                && !plan.is::<ProjectionExec>() => {}
            _ => return None,
        }
        plan = plan.children()[0];
    }
}

/// The rows of a scan without a filter of its own that pass one, of which only the columns are read.
async fn passing(scan: &ScanExec, filter: &FilterExec, context: Arc<TaskContext>) -> Result<ScalarBuffer<u64>> {
    let mut columns = Vec::from_iter(collect_columns(filter.predicate()).iter().map(|column| column.index()));
    columns.sort_unstable();
    let scan = scan.with_columns(&columns)?;
    let condition = reassign_expr_columns(filter.predicate().clone(), &scan.schema())?;
    let (mut batches, mut numbers, mut first) =
        (execute_stream(in_one_order(Arc::new(scan))?, context)?, Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        let passes = condition.evaluate(&batch)?.into_array(batch.num_rows())?;
        numbers.extend(
            passes.as_boolean().iter().zip(first..).filter(|(passes, _)| *passes == Some(true)).map(|(_, row)| row),
        );
        first += passes.len() as u64;
    }
    Ok(numbers.into())
}

impl Source {
    /// The query is optimized. With `is_fixed`, no value may differ from one reading to the next. With `keeps_order`,
    /// the rows' own order counts even where the query does not fix it. `shared` is for rows that all epochs have.
    pub async fn new(query: &Query, is_fixed: bool, keeps_order: bool, shared: Option<&Room>) -> Result<Self> {
        let ([all, late], context) = (if is_fixed { [0, 0] } else { query.depths() }, query.state.task_ctx());
        let lasts = |rows: &Query| !rows.calls_epoch() && !rows.calls_random();
        let bottom = query.under(all);
        let plan = bottom.in_one_order().await?;
        if let Some((scan, filter)) = in_place(&plan) {
            let scan = scan.unfiltered();
            let numbers =
                if let Some(filter) = filter { Some(passing(&scan, filter, context.clone()).await?) } else { None };
            let (len, row_bytes) = (numbers.as_ref().map_or(scan.rows(), |numbers| numbers.len()), scan.row_bytes());
            let stored = match scan.is_in_memory() {
                true => held(collect(in_one_order(Arc::new(scan))?, context).await?),
                false => Stored::Files(Box::new(RandomAccess::new(&scan))),
            };
            let columns = filter.and_then(|filter| Some(filter.projection().as_ref()?.to_vec()));
            return Ok(Self {
                stored,
                numbers,
                columns,
                origins: Vec::new(),
                schema: plan.schema(),
                len,
                row_bytes,
                depth: all,
                lasts: lasts(&bottom),
            });
        }
        let rows = query.under(late);
        let (plan, lasts) = (if late == all { plan } else { rows.in_one_order().await? }, lasts(&rows));
        let (schema, own) = (plan.schema(), shared.filter(|_| lasts).is_none().then(Room::new).transpose()?);
        let least = Flow::from_scan(&plan).filter(|(scan, flow)| *flow <= Flow::Rows && scan.schema() == schema);
        let (least, sorts) =
            (least.map_or(0, |(scan, _)| scan.bytes() / 2), !keeps_order && !Flow::is_throughout(&plan));
        let room = own.as_ref().or(shared).expect("there is a room of its own where none is shared");
        let origins = scans(&plan);
        let (batches, numbers) = room.fill(|| execute_stream(plan, context), least, sorts).await?;
        let len = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let row_bytes = batches.iter().map(batch_bytes).sum::<usize>() / len.max(1);
        Ok(Self { stored: held(batches), numbers, columns: None, origins, schema, len, row_bytes, depth: late, lasts })
    }

    /// These rows after the projections, in at least one batch. The error of one row has its number.
    pub fn read(&self, rows: &[Range<usize>], projections: &Projections) -> Result<Vec<RecordBatch>> {
        let batches = self.stored(rows)?;
        let is_long = projections.0.is_empty()
            && batches.iter().map(batch_bytes).take(8).sum::<usize>() >= LONG_RUN * batches.len().min(8);
        if is_long {
            return Ok(batches);
        }
        projections.apply(concat_batches(&self.schema, &batches)?).map(|batch| vec![batch]).or_else(|all| {
            for row in rows.iter().cloned().flatten() {
                let Some(alone) = self.stored(std::slice::from_ref(&(row..row + 1)))?.pop() else { continue };
                let error = || projections.apply(alone.clone()).err().map(|error| crate::error_message(&error));
                let Some(message) = error() else { continue };
                let in_scan = |scan: &ScanExec| {
                    scan.note_reading(self.number(row));
                    error()
                };
                let mut messages = [message.clone()].into_iter().chain(self.origins.iter().filter_map(in_scan));
                let whose = if self.origins.is_empty() { "" } else { " of the query" };
                let numbered = || format!("row {}{whose}: {message}", self.number(row));
                return Err(DataFusionError::Execution(
                    messages.find(|own| own.contains("', row ")).unwrap_or_else(numbered),
                ));
            }
            Err(all)
        })
    }

    fn number(&self, row: usize) -> usize {
        self.numbers.as_ref().map_or(row, |numbers| numbers[row] as usize)
    }

    fn stored(&self, rows: &[Range<usize>]) -> Result<Vec<RecordBatch>> {
        let (numbers, mut parts) =
            (Vec::from_iter(rows.iter().cloned().flatten().map(|row| self.number(row))), Vec::new());
        for run in numbers.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()) {
            match &self.stored {
                Stored::Files(files) => parts.extend(files.read(run, false)?),
                Stored::Held(batches, starts) => {
                    let own = (starts.partition_point(|&start| start <= run.start) - 1..batches.len())
                        .take_while(|&at| starts[at] < run.end);
                    parts.extend(own.map(|at| {
                        let first = run.start.max(starts[at]) - starts[at];
                        batches[at].slice(first, batches[at].num_rows().min(run.end - starts[at]) - first)
                    }));
                }
            }
        }
        let Some(columns) = &self.columns else { return Ok(parts) };
        parts.iter().map(|part| Ok(part.project(columns)?)).collect()
    }
}

fn scans(plan: &Plan) -> Vec<ScanExec> {
    plan.downcast_ref::<ScanExec>().cloned().into_iter().chain(plan.children().into_iter().flat_map(scans)).collect()
}

fn held(mut batches: Vec<RecordBatch>) -> Stored {
    batches.retain(|batch| batch.num_rows() > 0);
    let starts =
        batches.iter().scan(0, |next, batch| Some(std::mem::replace(next, *next + batch.num_rows()))).collect();
    Stored::Held(batches, starts)
}
