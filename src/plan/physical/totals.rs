//! Our aggregates of a table in memory, for a plan that DataFusion's rules never see.
//!
//! It shares the work as DataFusion's operators would, with far less to set up. It knows all the groups before it adds a
//! row, so it numbers them in the order that is wanted, and no result is moved to sort it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{AggregateUDF, EmitTo};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, apply_expression_roots};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};
use tensql_core::column::batch_of;
use tensql_core::eval::Grouping;
use tensql_core::threads::try_all;
use tokio::runtime::Handle;

use super::batch_size::{field_bytes, has_default_batches};
use super::shared_groups::{room_for_shared_groups, shares_groups, whole_scan};
use super::wide_batches::widened_scan;
use crate::Plan;
use crate::cores::with_idle_cores;
use crate::functions::Running;
use crate::functions::udaf::TensorUdaf;
use crate::store::ScanExec;

/// Totals and their results take at most about this many times the results' bytes.
const TOTALS_FOR_RESULTS: usize = 8;

/// One of our aggregates, with its arguments.
pub(crate) type Call = (Arc<AggregateUDF>, Vec<Arc<dyn PhysicalExpr>>);

/// Its columns are the keys, and then the calls' results.
#[derive(Debug, Clone)]
pub(crate) struct TotalsExec {
    /// With keys it has one partition.
    scan: ScanExec,
    /// Columns of the scan.
    keys: Vec<usize>,
    /// By places among the keys.
    order: Vec<(usize, SortOptions)>,
    calls: Vec<Call>,
    properties: Arc<PlanProperties>,
}

impl TotalsExec {
    /// `None` if there are groups that threads cannot share, or that may have to be spilled.
    pub fn new(
        scan: &ScanExec,
        (keys, order): (Vec<usize>, Vec<(usize, SortOptions)>),
        calls: Vec<Call>,
        schema: SchemaRef,
        state: &SessionState,
    ) -> Option<Self> {
        let limit = room_for_shared_groups(&*state.runtime_env().memory_pool)?;
        if !has_default_batches(state.config_options()) {
            return None;
        }
        let threads = state.config().target_partitions();
        let is_shared = calls.iter().all(|(function, arguments)| shares_groups(function, arguments, &scan.schema()));
        let whole = is_shared.then(|| whole_scan(scan, threads)).flatten();
        let scan = if keys.is_empty() {
            whole.or_else(|| widened_scan(scan, &[], threads, true)).unwrap_or_else(|| scan.clone())
        } else {
            let each: usize = schema.fields().iter().map(|field| field_bytes(field, 0)).sum();
            whole.filter(|_| scan.rows().saturating_mul(each * TOTALS_FOR_RESULTS) <= limit / 4)?
        };
        let (one, equivalences) = (Partitioning::UnknownPartitioning(1), EquivalenceProperties::new(schema));
        let properties = PlanProperties::new(equivalences, one, EmissionType::Final, Boundedness::Bounded);
        Some(Self { scan, keys, order, calls, properties: Arc::new(properties) })
    }

    /// The distinct keys in the wanted order, and each row's place among them.
    fn groups(&self) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
        let scan = self.scan.unfiltered().with_columns(&self.keys)?;
        let mut known = new_group_values(scan.schema(), &GroupOrdering::None)?;
        let (mut groups, mut own) = (Vec::with_capacity(scan.rows()), Vec::new());
        for batch in (0..scan.partitions()).flat_map(|partition| scan.batches(partition)) {
            known.intern(batch?.columns(), &mut own)?;
            groups.extend_from_slice(&own);
        }
        let keys = known.emit(EmitTo::All)?;
        if self.order.is_empty() {
            return Ok((keys, groups));
        }
        let column = |&(key, options): &(usize, _)| SortColumn { values: keys[key].clone(), options: Some(options) };
        let sorted = lexsort_to_indices(&Vec::from_iter(self.order.iter().map(column)), None)?;
        let mut places = vec![0; sorted.len()];
        sorted.values().iter().enumerate().for_each(|(place, &group)| places[group as usize] = place);
        groups.iter_mut().for_each(|group| *group = places[*group]);
        Ok((take_arrays(&keys, &sorted, None)?, groups))
    }

    /// Each call's totals of one partition, whose rows all have their group in `grouping`.
    fn totals(&self, partition: usize, grouping: Grouping, memory: &MemoryReservation) -> Result<Vec<Running>> {
        let schema = self.scan.schema();
        let start = |(function, arguments): &Call| {
            let fields = arguments.iter().map(|argument| argument.return_field(&schema)).collect::<Result<Vec<_>>>()?;
            TensorUdaf::of(function).expect("the calls are ours").start(&fields)
        };
        let (mut totals, mut done, mut held) = (self.calls.iter().map(start).collect::<Result<Vec<_>>>()?, 0, 0);
        for batch in self.scan.batches(partition) {
            let batch = batch?;
            let rows = done..done + batch.num_rows();
            done = rows.end;
            for (running, (_, arguments)) in totals.iter_mut().zip(&self.calls) {
                let values = arguments.iter().map(|argument| argument.evaluate(&batch)).collect::<Result<_>>()?;
                running.add(values, rows.len(), grouping.of_rows(rows.clone()))?;
            }
            let size: usize = totals.iter().map(Running::bytes).sum();
            memory.try_grow(size.saturating_sub(held))?;
            held = held.max(size);
        }
        Ok(totals)
    }

    fn result(&self, memory: &MemoryReservation) -> Result<RecordBatch> {
        let (mut columns, groups) = if self.keys.is_empty() { Default::default() } else { self.groups()? };
        let grouping =
            columns.first().map_or(Grouping::SINGLE, |key| Grouping { groups: Some(&groups), total: key.len() });
        let runtime = Handle::try_current().ok();
        let partial = try_all(Vec::from_iter(0..self.scan.partitions()), |partition| {
            // Its kernels ask the runtime how many threads there may be.
            let _inside = runtime.as_ref().map(Handle::enter);
            self.totals(partition, grouping, memory)
        });
        let mut partial = partial?.into_iter();
        let mut totals = partial.next().expect("a scan has a partition");
        for others in partial {
            totals.iter_mut().zip(others).try_for_each(|(own, other)| own.absorb(other))?;
        }
        for running in totals {
            columns.push(running.finish(grouping.total)?);
        }
        Ok(batch_of(self.schema(), columns, grouping.total)?)
    }
}

impl DisplayAs for TotalsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TotalsExec {
    fn name(&self) -> &str {
        "TotalsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.calls.iter().flat_map(|(_, arguments)| arguments), visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let (totals, size) = (self.clone(), context.session_config().batch_size());
        let slices = async move {
            let all = with_idle_cores(|| totals.result(&memory))?;
            Result::<_>::Ok(stream::iter((0..all.num_rows()).step_by(size).map(move |start| {
                let _held_until_the_end = &memory;
                Ok(all.slice(start, size.min(all.num_rows() - start)))
            })))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(slices).try_flatten())))
    }
}
