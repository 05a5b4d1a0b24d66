//! Sorts large rows within a memory limit, by their keys alone.
//!
//! DataFusion's sort copies whole rows at each step, and its merge needs a batch of every run in memory. Here rows that
//! do not fit go to disk as they come, and each is read once more, from the mapped file, when its turn has come.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::datatypes::{FieldRef, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};
use tensql_core::column::{BATCH_BYTES, batch_of, pick_rows};
use tensql_core::types::ColumnType;

use super::batch_size::{BatchSizeExec, row_bytes};
use super::passes_rows_on;
use crate::Plan;
use crate::error::running;
use crate::files::Spool;
use crate::files::batches::batch_bytes;
use crate::store::ScanExec;

/// Smaller rows are too many to keep all their keys in memory, and to read one by one.
const LARGE_ROW_BYTES: usize = 16 << 10;

/// Rows from this size on are faster to move whole, if they are known to be few enough to stay in memory.
const WHOLE_ROW_BYTES: usize = 512;

/// A sort with a limit drops the rows that it will not give once it holds this much.
const SPARE_BYTES: usize = 16 << 20;

/// The fewest runs that DataFusion's sort may merge at once.
const FEWEST_RUNS: usize = 8;

/// The rule for a context that has this memory limit.
#[derive(Debug)]
pub(crate) struct SortLargeRows(pub usize);

/// The most rows that a plan gives, if no operator in it adds any.
fn most_rows(plan: &Plan) -> Option<usize> {
    let adds_none = passes_rows_on(plan)
        || plan.is::<BatchSizeExec>()
        || plan.is::<FilterExec>()
        || plan.is::<RepartitionExec>()
        || plan.downcast_ref::<AggregateExec>().is_some_and(|groups| groups.group_expr().is_single());
    if adds_none { most_rows(plan.children()[0]) } else { plan.downcast_ref().map(ScanExec::rows) }
}

impl SortLargeRows {
    /// The bytes of one batch from each run that a thread merges. DataFusion counts them four times, and would take all
    /// the memory that there is, though the merge of the threads' results needs some. So it gets half.
    fn merged_bytes(&self, threads: usize) -> usize {
        self.0 / 8 / threads
    }

    /// The most runs that DataFusion's sort may merge at once.
    pub fn runs(&self, threads: usize) -> usize {
        (self.merged_bytes(threads) / BATCH_BYTES).max(FEWEST_RUNS)
    }

    /// DataFusion's sort, in batches of which the fewest runs fit.
    fn in_small_batches(&self, sort: Plan, config: &ConfigOptions) -> Result<Transformed<Plan>> {
        let bytes = self.merged_bytes(sort.properties().partitioning.partition_count()) / FEWEST_RUNS;
        let rows = bytes.checked_div(row_bytes(&sort)?).filter(|_| bytes < BATCH_BYTES);
        Ok(match rows.filter(|&rows| rows < config.execution.batch_size.get()) {
            Some(rows) => Transformed::yes(Arc::new(BatchSizeExec { input: sort, rows: rows.max(1), cut_at: None })),
            None => Transformed::no(sort),
        })
    }

    fn suits(&self, sort: &SortExec, row_bytes: usize) -> bool {
        let is_short = |key: &PhysicalSortExpr| key.expr.data_type(&sort.schema()).is_ok_and(|own| own.is_primitive());
        row_bytes >= LARGE_ROW_BYTES
            || row_bytes >= WHOLE_ROW_BYTES
                && sort.fetch().is_none()
                && sort.expr().iter().all(is_short)
                && most_rows(sort.input()).is_some_and(|rows| rows.saturating_mul(row_bytes) <= self.0 / 8)
    }
}

impl PhysicalOptimizerRule for SortLargeRows {
    fn name(&self) -> &str {
        "sort_large_rows"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let plan = plan.transform_up(|node| match node.downcast_ref::<SortExec>() {
            Some(sort) if self.suits(sort, row_bytes(&node)?) => Ok(Transformed::yes(Arc::new(LargeSortExec {
                input: sort.input().clone(),
                order: sort.expr().clone(),
                fetch: sort.fetch(),
                // The rest is left to the other operators.
                room: self.0 / 4 / sort.properties().partitioning.partition_count(),
                properties: sort.properties().clone(),
            }) as _)),
            Some(sort) if sort.fetch().is_none() => self.in_small_batches(node, config),
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(plan.data)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct LargeSortExec {
    pub input: Plan,
    pub order: LexOrdering,
    pub fetch: Option<usize>,
    /// The bytes of rows that one partition may hold.
    room: usize,
    properties: Arc<PlanProperties>,
}

/// A batch, and a row of it.
type Row = (usize, usize);

fn gather(schema: &SchemaRef, batches: &[RecordBatch], rows: &[Row]) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &FieldRef)| {
        let arrays = Vec::from_iter(batches.iter().map(|batch| batch.column(at).clone()));
        if ColumnType::occurs_in(field) && !rows.is_empty() {
            return pick_rows(field.data_type(), &arrays, rows.iter().copied().map(Some)).map_err(running);
        }
        Ok(interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), rows)?)
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(batch_of(schema.clone(), columns, rows.len())?)
}

impl LargeSortExec {
    /// The first rows in order, as many as are wanted.
    fn sorted(&self, batches: &[RecordBatch], memory: &MemoryReservation) -> Result<Vec<Row>> {
        let fields = self
            .order
            .iter()
            .map(|key| Ok(SortField::new_with_options(key.expr.data_type(&self.schema())?, key.options)));
        let (converter, mut keys, mut rows) =
            (RowConverter::new(fields.collect::<Result<_>>()?)?, Vec::new(), Vec::new());
        for (index, batch) in batches.iter().enumerate() {
            let columns = self.order.iter().map(|key| key.expr.evaluate(batch)?.into_array(batch.num_rows()));
            keys.push(converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?);
            memory.try_grow(keys[index].size() + batch.num_rows() * size_of::<Row>())?;
            rows.extend((0..batch.num_rows()).map(|row| (index, row)));
        }
        rows.sort_by_key(|&(batch, row)| keys[batch].row(row));
        rows.truncate(self.fetch.unwrap_or(usize::MAX));
        Ok(rows)
    }

    /// All the input that may be wanted, in memory or mapped.
    async fn take_in(
        &self,
        mut input: SendableRecordBatchStream,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let on_disk = |error: tensql_core::Error| running(error.context("a sort cannot use the temporary folder"));
        let (mut held, mut size, mut rows, mut spool) = (Vec::new(), 0, 0, None);
        while let Some(batch) = input.try_next().await? {
            size += batch_bytes(&batch);
            held.push(batch);
            rows += held[held.len() - 1].num_rows();
            let has_spare_rows = self.fetch.is_some_and(|fetch| fetch < rows / 2);
            if size <= self.room && !(has_spare_rows && size > SPARE_BYTES) && memory.try_resize(size).is_ok() {
                continue;
            }
            memory.free();
            if has_spare_rows {
                held = vec![gather(&self.schema(), &held, &self.sorted(&held, memory)?)?];
                (size, rows) = (batch_bytes(&held[0]), held[0].num_rows());
                continue;
            }
            let spool = match &mut spool {
                Some(spool) => spool,
                None => spool.insert(Spool::new(&self.schema()).map_err(on_disk)?),
            };
            held.drain(..).try_for_each(|batch| spool.write(&batch)).map_err(on_disk)?;
            (size, rows) = (0, 0);
        }
        Ok([spool.map_or(Ok(Vec::new()), Spool::finish).map_err(on_disk)?, held].concat())
    }
}

impl DisplayAs for LargeSortExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: expr=[{}]", self.name(), self.order)?;
        self.fetch.iter().try_for_each(|fetch| write!(f, ", fetch={fetch}"))
    }
}

impl ExecutionPlan for LargeSortExec {
    fn name(&self) -> &str {
        "LargeSortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.order.iter().try_fold(TreeNodeRecursion::Continue, |flow, key| flow.visit_sibling(|| visit(&key.expr)))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new(format!("{}[{partition}]", self.name())).register(context.memory_pool());
        let (sort, size, input) =
            (self.clone(), context.session_config().batch_size(), self.input.execute(partition, context.clone())?);
        let sorted = async move {
            let batches = sort.take_in(input, &memory).await?;
            let rows = sort.sorted(&batches, &memory)?;
            Result::<_>::Ok(stream::iter((0..rows.len()).step_by(size).map(move |start| {
                let _held_until_the_end = &memory;
                gather(&sort.schema(), &batches, &rows[start..rows.len().min(start + size)])
            })))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(sorted).try_flatten())))
    }
}
