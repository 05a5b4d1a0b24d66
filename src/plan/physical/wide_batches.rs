//! Gives a table in memory larger batches, where the query only reduces them.
//!
//! A batch empties the caches, so starting the next costs a fifth as much as summing one of the usual size. Such a
//! table's batches take no memory of their own, and kernels keep to the cache in a batch of any size.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use tensql_core::column::{BATCH_BYTES, MOST_SMALL_ROWS};
use tensql_core::types::ColumnType;

use super::batch_size::has_default_batches;
use super::ordered_merge::OrderedMergeExec;
use super::passes_rows_on;
use crate::Plan;
use crate::store::ScanExec;

/// The most times that a batch grows.
const GROWTH: usize = 8;

/// The most rows of variable shape in a batch. Their offsets and shapes then stay in cache.
const MOST_VARIABLE_ROWS: usize = 1 << 15;

#[derive(Debug)]
pub(crate) struct WidenBatches;

impl PhysicalOptimizerRule for WidenBatches {
    fn name(&self) -> &str {
        "widen_batches"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !has_default_batches(config) {
            return Ok(plan);
        }
        let threads = config.execution.target_partitions;
        // Operators above a merge were sized for batches with no more rows than they get now.
        let is_root = |node: &Plan| std::ptr::addr_eq(Arc::as_ptr(node), Arc::as_ptr(&plan));
        let widened = plan.clone().transform_down(|node| {
            let is_aggregate = node.is::<AggregateExec>();
            if !(is_aggregate || node.is::<OrderedMergeExec>() && is_root(&node)) {
                return Ok(Transformed::no(node));
            }
            Ok(match widened(node.children()[0], threads, is_aggregate)? {
                Some(input) => Transformed::yes(replace_children_if_necessary(node, vec![input])?),
                None => Transformed::no(node),
            })
        });
        Ok(widened?.data)
    }
}

/// The bytes of a column's row if its sizes that vary are 1, and the number of those. `None` if its type does not tell.
fn measure(field: &FieldRef) -> Option<(usize, usize)> {
    match ColumnType::declared(field).ok()? {
        Some(column) => {
            Some((column.known_bytes()?, column.tensor.dims().iter().filter(|dim| dim.size.is_none()).count()))
        }
        None if field.data_type() == &arrow::datatypes::DataType::Boolean => Some((1, 0)),
        None => Some((field.data_type().primitive_width()?, 0)),
    }
}

/// A pipeline from a table in memory with larger batches, if what it makes of them stays within the usual size.
fn widened(top: &Plan, threads: usize, is_aggregated: bool) -> Result<Option<Plan>> {
    let next = |plan: &&Plan| passes_rows_on(plan).then(|| plan.children()[0].clone());
    let mut steps: Vec<_> = std::iter::successors(Some(top.clone()), |plan| next(&plan)).collect();
    let bottom = steps.pop().expect("a pipeline has its top");
    let scan = bottom.downcast_ref().and_then(|scan| widened_scan(scan, &steps, threads, is_aggregated));
    let rebuilt = |input, step: Plan| replace_children_if_necessary(step, vec![input]);
    scan.map(|scan| steps.into_iter().rev().try_fold(Arc::new(scan) as Plan, rebuilt)).transpose()
}

/// The scan of such a pipeline, whose other operators are `steps`.
pub(super) fn widened_scan(scan: &ScanExec, steps: &[Plan], threads: usize, is_aggregated: bool) -> Option<ScanExec> {
    let schema = scan.schema();
    if !(scan.is_in_memory() && scan.has_usual_batches() && ColumnType::occurs_among(schema.fields())) {
        return None;
    }
    let measured = |schema: &Schema| schema.fields().iter().map(measure).collect::<Option<Vec<_>>>();
    let scanned = measured(&schema)?;
    // Sizes that vary are taken to be in a result what they are in the table.
    let free = scanned.iter().map(|&(_, free)| free).max().unwrap_or(0);
    let varying: usize = scanned.iter().filter(|column| column.1 == free).map(|column| column.0).sum();
    let scale = if free == 0 { 1 } else { scan.row_bytes().div_ceil(varying.max(1)) };
    let bytes =
        |(bytes, own): (usize, usize)| (own <= free).then(|| bytes.saturating_mul(if own > 0 { scale } else { 1 }));
    let row_bytes = |plan: &Plan| {
        measured(&plan.schema())?.into_iter().try_fold(0usize, |sum, column| sum.checked_add(bytes(column)?))
    };
    let computed = steps.iter().filter(|step| step.schema() != schema);
    let made = computed.map(row_bytes).try_fold(1, |most, bytes| Some(bytes?.max(most)))?;

    let room = if is_aggregated || !steps.is_empty() { scan.row_bytes() / made } else { 1 };
    let rows = (BATCH_BYTES / made).clamp(1, if free == 0 { MOST_SMALL_ROWS } else { MOST_VARIABLE_ROWS });
    Some(scan.widened(room.clamp(1, GROWTH), rows, threads))
}
