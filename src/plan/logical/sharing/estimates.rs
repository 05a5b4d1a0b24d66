//! Rough sizes of a plan's result. They choose between plans that give the same rows.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::{FetchType, LogicalPlan, TableScan};

use crate::files::batches::batch_bytes;
use crate::plan::physical::{UNKNOWN_ROW_BYTES, UNKNOWN_ROWS, field_bytes};
use crate::store::TensorTable;

/// The rows that an unnest, a filter and a grouping are taken to make of each.
const UNNESTED: f64 = 16.0;
const FILTERED: f64 = 0.5;
const GROUPED: f64 = 0.1;

pub(super) fn bytes(plan: &LogicalPlan) -> f64 {
    let mut variable = 0;
    _ = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            variable = variable.max(table(scan).map_or(UNKNOWN_ROW_BYTES, |(_, row_bytes)| row_bytes));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    let each = plan.schema().fields().iter().map(|field| field_bytes(field, variable).max(size_of::<u64>()) as f64);
    rows(plan) * each.sum::<f64>()
}

/// A table's rows, and their mean size.
fn table(scan: &TableScan) -> Option<(usize, usize)> {
    let provider = source_as_provider(&scan.source).ok()?;
    if let Some(table) = provider.downcast_ref::<TensorTable>() {
        return Some((table.rows(), table.row_bytes()));
    }
    let (mut rows, mut bytes) = (0, 0);
    for partition in &provider.downcast_ref::<MemTable>()?.batches {
        for batch in partition.try_read().ok()?.iter() {
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(batch));
        }
    }
    Some((rows, bytes / rows.max(1)))
}

#[recursive::recursive]
fn rows(plan: &LogicalPlan) -> f64 {
    let inputs: Vec<_> = plan.inputs().into_iter().map(rows).collect();
    let most = inputs.iter().copied().fold(1.0, f64::max);
    match plan {
        LogicalPlan::TableScan(scan) => table(scan).map_or(UNKNOWN_ROWS, |(rows, _)| rows) as f64,
        LogicalPlan::Values(values) => values.values.len() as f64,
        LogicalPlan::Filter(_) => most * FILTERED,
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => 1.0,
        LogicalPlan::Aggregate(_) => most * GROUPED,
        LogicalPlan::Unnest(_) => most * UNNESTED,
        LogicalPlan::Union(_) => inputs.iter().sum(),
        LogicalPlan::Join(join) if join.on.is_empty() => inputs.iter().product(),
        LogicalPlan::Sort(sort) => sort.fetch.map_or(most, |fetch| most.min(fetch as f64)),
        LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
            Ok(FetchType::Literal(Some(fetch))) => most.min(fetch as f64),
            _ => most,
        },
        _ => most,
    }
}
