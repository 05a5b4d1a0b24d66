//! Sizes each operator's batches by the bytes of its rows.
//!
//! DataFusion counts in rows, and its filters, sorts and joins gather 8,192 of them however large they are.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::config::{ConfigOptions, ExecutionOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{TryStreamExt, stream};
use tensql_core::column::{MOST_SMALL_ROWS, rows_in_batch};
use tensql_core::ops::Property;
use tensql_core::types::{ColumnType, children};

use super::pairs::PairsExec;
use super::passes_rows_on;
use crate::Plan;
use crate::functions::packing::{Packing, keyed_type};
use crate::functions::udaf::holds_totals;
use crate::functions::udf::TensorUdf;
use crate::store::ScanExec;

/// What a row of variable shape is taken to hold when it comes from a source that tells nothing of its rows.
pub(crate) const UNKNOWN_ROW_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct SizeBatches;

impl PhysicalOptimizerRule for SizeBatches {
    fn name(&self) -> &str {
        "size_batches_by_bytes"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let most = config.execution.batch_size.get();
        let most =
            if has_default_batches(config) && only_computes_fixed_shapes(&plan) { MOST_SMALL_ROWS } else { most };
        resize(plan, most, most, most)
    }
}

/// A size that the user has set is never exceeded.
pub(super) fn has_default_batches(config: &ConfigOptions) -> bool {
    config.execution.batch_size == ExecutionOptions::default().batch_size
}

/// Whether a plan only computes columns from one of our scans, and their types tell their sizes.
fn only_computes_fixed_shapes(plan: &Plan) -> bool {
    let is_fixed = |field: &FieldRef| match ColumnType::declared(field) {
        Ok(Some(column)) => column.fixed_size().is_some(),
        _ => field.data_type().is_primitive(),
    };
    plan.schema().fields().iter().all(is_fixed)
        && (plan.is::<ScanExec>() || passes_rows_on(plan) && only_computes_fixed_shapes(plan.children()[0]))
}

/// `given` is the batch size of the context that the node gets, and `limit` the one that its results can bear.
fn resize(plan: Plan, given: usize, limit: usize, most: usize) -> Result<Plan> {
    let variable = largest_scanned_row(&plan)?;
    let row_bytes = |plan: &Plan| schema_bytes(plan, variable);
    // An unnest cuts its results to the batch size, and its input's rows are far larger than those.
    let inputs = plan.children().into_iter().filter(|_| !plan.is::<UnnestExec>() && !plan.is::<PairsExec>());
    let fetched = fetched_bytes(&plan, variable)?;
    let rows = rows_in_batch(inputs.chain([&plan]).map(row_bytes).fold(fetched, usize::max), most).min(limit);
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(Arc::new(scan.with_batch_rows(limit)));
    }
    // These hand on the batches that they get, so what they make of a row limits their inputs too.
    let passes_on = passes_rows_on(&plan);
    let reads_context = !passes_on && !plan.is::<FilterExec>();
    let below = if reads_context { rows } else { given };
    // A cross join repeats one side's row for a whole batch of the other.
    let limit_below = if reads_context && fetched == 0 && !plan.is::<CrossJoinExec>() { most } else { rows };
    let children = plan
        .children()
        .into_iter()
        .map(|child| resize(child.clone(), below, limit_below, most))
        .collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, children)?;
    Ok(match plan.downcast_ref::<FilterExec>() {
        Some(filter) if rows < filter.batch_size() => Arc::new(filter.with_batch_size(rows)?),
        // Some operators, and sources such as `range`, never look at the size.
        _ if below != given || reads_context && limit < most => {
            Arc::new(BatchSizeExec { input: plan, rows, cut_at: (limit < most).then_some(limit) })
        }
        _ => plan,
    })
}

/// Visits the calls of functions in an operator's own expressions.
fn for_calls(plan: &Plan, mut visit: impl FnMut(&ScalarFunctionExpr)) -> Result<()> {
    let mut visit = |expr: &Arc<dyn PhysicalExpr>| {
        expr.downcast_ref().into_iter().for_each(&mut visit);
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_expressions(&mut |expr| expr.apply(&mut visit)).map(drop)
}

/// The bytes that an operator takes from shelves for each row.
pub(super) fn fetched_bytes(plan: &Plan, variable: usize) -> Result<usize> {
    let mut bytes = 0;
    for_calls(plan, |call| {
        bytes +=
            Packing::of(call.fun()).and_then(Packing::fetched).map_or(0, |field| field_bytes(field, variable).max(1));
    })?;
    Ok(bytes)
}

/// Whether an operator makes tensors of variable shape from numbers alone.
fn makes_any_size(plan: &Plan) -> Result<bool> {
    let mut found = false;
    for_calls(plan, |call| {
        found |= TensorUdf::of(call.fun()).is_some_and(|udf| udf.has(Property::Creates))
            && has_any_size(&Field::new("", call.return_type().clone(), true));
    })?;
    Ok(found)
}

fn has_any_size(field: &Field) -> bool {
    field_bytes(field, 0) != field_bytes(field, usize::MAX >> 16)
}

/// The bytes of the tensors in one row of a plan's result, as far as they can be known.
pub(crate) fn row_bytes(plan: &Plan) -> Result<usize> {
    Ok(schema_bytes(plan, largest_scanned_row(plan)?))
}

fn schema_bytes(plan: &Plan, variable: usize) -> usize {
    plan.schema().fields().iter().map(|field| field_bytes(field, variable)).sum()
}

fn largest_scanned_row(plan: &Plan) -> Result<usize> {
    let mut largest = 0;
    plan.apply(|node| {
        if let Some(scan) = node.downcast_ref::<ScanExec>() {
            largest = largest.max(scan.row_bytes());
        } else if node.children().is_empty() && node.schema().fields().iter().any(|field| has_any_size(field))
            || makes_any_size(node)?
        {
            largest = largest.max(UNKNOWN_ROW_BYTES);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(largest)
}

/// The bytes of a field's tensors in one row, given those of a value whose size its type does not tell.
pub(crate) fn field_bytes(field: &Field, variable: usize) -> usize {
    match (ColumnType::declared(field).ok().flatten().or_else(|| keyed_type(field)), children(field.data_type())) {
        (Some(column), _) => {
            let Some(known) = column.known_bytes() else { return variable };
            if column.tensor.fixed_shape().is_some() { known } else { known.max(variable) }
        }
        (_, fields) if matches!(field.data_type(), arrow::datatypes::DataType::Struct(_)) => {
            // The scanned row holds all of a struct's fields, so it counts once.
            let known = fields.iter().map(|field| field_bytes(field, 0)).sum();
            fields.iter().filter(|_| variable > 0).map(|field| field_bytes(field, variable)).fold(known, usize::max)
        }
        (_, [item]) if ColumnType::occurs_in(item) => field_bytes(item, 0).max(variable),
        // A group's totals, which are twice as wide as most elements.
        _ if holds_totals(field) => 2 * variable,
        _ => 0,
    }
}

/// Runs its input under another batch size.
#[derive(Debug)]
pub(crate) struct BatchSizeExec {
    pub input: Plan,
    pub rows: usize,
    /// The most rows that the operator above can bear.
    pub cut_at: Option<usize>,
}

impl DisplayAs for BatchSizeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: rows={}", self.name(), self.rows)
    }
}

impl ExecutionPlan for BatchSizeExec {
    fn name(&self) -> &str {
        "BatchSizeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..*self }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let resized = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone().with_batch_size(self.rows),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            context.runtime_env(),
        );
        let batches = self.input.execute(partition, Arc::new(resized))?;
        let Some(rows) = self.cut_at else { return Ok(batches) };
        let slices = batches.map_ok(move |batch| {
            let all = batch.num_rows();
            stream::iter((0..all).step_by(rows).map(move |start| Ok(batch.slice(start, rows.min(all - start)))))
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), slices.try_flatten()))))
    }
}
