//! Lets threads share the groups of an aggregate over a table in memory, in place of its rows.
//!
//! DataFusion gives each thread some rows and totals for every group, and then copies those four times to merge them.
//! One aggregate that gets the table in few batches has each group's totals once, and lends the idle cores its groups.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use tensql_core::eval::SHARED_ROWS;

use super::batch_size::{BatchSizeExec, has_default_batches};
use super::straight::is_straight;
use crate::Plan;
use crate::functions::internal::Internal;
use crate::functions::udaf::TensorUdaf;
use crate::functions::udf::{Function, TensorUdf};
use crate::memory::limit_of;
use crate::store::ScanExec;

/// One thread finds every row's group. That costs little while a row has this many bytes for each thread.
const ROW_BYTES_FOR_EACH: usize = 256;

/// The bytes that each thread needs of a batch, on average, for starting it to pay.
const BATCH_BYTES_FOR_EACH: usize = 16 << 20;

/// The most bytes in a batch, which Ctrl-C waits for.
const LARGEST_BATCH: usize = 1 << 30;

/// A limit is checked between batches, and one batch of shared groups may start 2 GiB of totals.
const ROOM_FOR_SHARED_GROUPS: usize = 4 << 30;

/// The bytes that a pool may give, if those leave room for shared groups.
pub(crate) fn room_for_shared_groups(pool: &dyn MemoryPool) -> Option<usize> {
    Some(limit_of(pool).unwrap_or(usize::MAX)).filter(|&bytes| bytes >= ROOM_FOR_SHARED_GROUPS)
}

#[derive(Debug)]
pub(crate) struct ShareGroups {
    /// Before DataFusion's rules, it changes only a plan that can then do without them.
    pub is_early: bool,
}

impl PhysicalOptimizerRule for ShareGroups {
    fn name(&self) -> &str {
        "share_groups"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !has_default_batches(config) {
            return Ok(plan);
        }
        let shared = share(plan.clone(), true, config.execution.target_partitions)?;
        Ok(if self.is_early && !is_straight(&shared) { plan } else { shared })
    }
}

/// A plan `is_free` if nothing above it counts on how its rows are partitioned, as a join may.
fn share(plan: Plan, is_free: bool, threads: usize) -> Result<Plan> {
    if is_free && let Some(shared) = as_one(&plan, threads)? {
        return Ok(shared);
    }
    let deals_anew =
        plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>();
    let keeps_partitions =
        only_wraps(&plan) || plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || plan.is::<SortExec>();
    let is_free = deals_anew || is_free && keeps_partitions;
    let children = plan.children().into_iter().map(|child| share(child.clone(), is_free, threads));
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

pub(super) fn only_wraps(plan: &Plan) -> bool {
    plan.is::<BatchSizeExec>() || plan.is::<CooperativeExec>()
}

/// The aggregate that reads the rows, if `plan` is the one that gives its results.
fn first_stage(plan: &Plan) -> Option<&AggregateExec> {
    let last = plan.downcast_ref::<AggregateExec>().filter(|last| last.limit_options().is_none())?;
    let mut input = last.input();
    while only_wraps(input) || input.is::<RepartitionExec>() || input.is::<CoalescePartitionsExec>() {
        input = input.children()[0];
    }
    match last.mode() {
        AggregateMode::Single => Some(last),
        AggregateMode::Final | AggregateMode::FinalPartitioned => {
            input.downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial)
        }
        _ => None,
    }
}

fn as_one(plan: &Plan, threads: usize) -> Result<Option<Plan>> {
    let Some(first) = first_stage(plan) else { return Ok(None) };
    let (groups, calls, schema) = (first.group_expr(), first.aggr_expr(), first.input().schema());
    let is_plain_call = |call: &AggregateFunctionExpr| {
        call.order_bys().is_empty() && call.expressions().iter().all(|argument| is_plain(argument, &schema))
    };
    let is_shared = |call: &AggregateFunctionExpr| shares_groups(call.fun(), &call.expressions(), &schema);
    let suits = (groups.is_single() || groups.is_true_no_grouping())
        && groups.expr().iter().all(|(key, _)| is_plain(key, &schema))
        && first.filter_expr().iter().all(Option::is_none)
        && calls.iter().any(|call| is_shared(call))
        && calls.iter().all(|call| is_plain_call(call) || is_shared(call));
    let Some(input) = (if suits { in_large_batches(first.input(), threads)? } else { None }) else { return Ok(None) };
    let (filters, typed_from) = (first.filter_expr().to_vec(), first.input_schema());
    let single =
        AggregateExec::try_new(AggregateMode::Single, groups.clone(), calls.to_vec(), filters, input, typed_from)?;
    Ok(Some(Arc::new(single) as Plan).filter(|single| single.schema() == plan.schema()))
}

pub(super) fn shares_groups(function: &AggregateUDF, arguments: &[Arc<dyn PhysicalExpr>], schema: &Schema) -> bool {
    let fields = arguments.iter().map(|argument| argument.return_field(schema)).collect::<Result<Vec<_>>>().ok();
    let bound = TensorUdaf::of(function).zip(fields).and_then(|(udaf, fields)| udaf.try_bind(&fields).ok()?);
    bound.is_some_and(|bound| bound.shares_groups) && is_stored(&arguments[0])
}

/// Whether an expression neither reads nor makes a list, a struct or a tensor.
fn is_plain(expr: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    expr.data_type(schema).is_ok_and(|own| !own.is_nested())
        && collect_columns(expr).iter().all(|column| !schema.field(column.index()).data_type().is_nested())
}

/// Whether an expression gives a column's own elements.
fn is_stored(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return expr.is::<Column>() };
    TensorUdf::of(call.fun()).is_some_and(|udf| udf.function == Function::Internal(Internal::Import))
        && is_stored(&call.args()[0])
}

/// The same rows in one partition of large batches, if those take no memory and threads can share them.
pub(super) fn whole_scan(scan: &ScanExec, threads: usize) -> Option<ScanExec> {
    if !scan.is_in_memory() || scan.rows() == 0 {
        return None;
    }
    let (schema, whole) = (scan.schema(), scan.in_one_partition(LARGEST_BATCH));
    // Twice the least leaves room for null rows and offsets.
    let shared = (2 * SHARED_ROWS.start).max(threads * ROW_BYTES_FOR_EACH)..SHARED_ROWS.end;
    let is_shared = |column: usize| {
        let mut sizes = whole.row_bytes_of(column);
        sizes.all(|bytes| {
            shared.contains(&bytes) && bytes * whole.rows() / whole.blocks() >= threads * BATCH_BYTES_FOR_EACH
        })
    };
    let mut tensors = (0..schema.fields().len()).filter(|&column| schema.field(column).data_type().is_nested());
    tensors.all(is_shared).then_some(whole)
}

/// The same plan on a [`whole_scan`], if it does next to nothing to the scan's rows.
fn in_large_batches(plan: &Plan, threads: usize) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref() {
        return Ok(whole_scan(scan, threads).map(|whole| Arc::new(whole) as Plan));
    }
    let is_light = plan.downcast_ref::<ProjectionExec>().is_some_and(|projection| {
        let schema = projection.input().schema();
        projection.expr().iter().all(|column| is_stored(&column.expr) || is_plain(&column.expr, &schema))
    });
    if !(is_light || only_wraps(plan)) {
        return Ok(None);
    }
    let input = in_large_batches(plan.children()[0], threads)?;
    input.map(|input| replace_children_if_necessary(plan.clone(), vec![input])).transpose()
}
