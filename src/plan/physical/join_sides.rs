//! Chooses how a join runs by the bytes of its sides. DataFusion's statistics know nothing of a tensor's size.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};

use super::batch_size::row_bytes;
use crate::Plan;
use crate::functions::shelf::is_large;

/// What a source is taken to have if it does not tell.
pub(crate) const UNKNOWN_ROWS: usize = 1 << 20;

/// What a hash table takes for each row, beside its columns.
const ENTRY_BYTES: usize = 32;

/// DataFusion takes a grouping to keep all its rows, which few do.
const ROWS_IN_GROUP: usize = 10;

/// The memory that a join needs to build on this side.
pub(super) fn build_bytes(side: &Plan) -> Result<usize> {
    let known = StatisticsContext::new().compute(side.as_ref(), &StatisticsArgs::new())?;
    let is_grouped = side.exists(|node| Ok(node.is::<AggregateExec>()))?;
    let rows = known.num_rows.get_value().map_or(UNKNOWN_ROWS, |&rows| rows);
    let each = ENTRY_BYTES + size_of::<u64>() * side.schema().fields().len() + row_bytes(side)?;
    Ok(rows.div_ceil(if is_grouped { ROWS_IN_GROUP } else { 1 }).saturating_mul(each))
}

/// It comes after DataFusion has chosen. A join with large rows on either side builds on the one with fewer bytes.
#[derive(Debug)]
pub(crate) struct BuildOnFewerBytes;

impl PhysicalOptimizerRule for BuildOnFewerBytes {
    fn name(&self) -> &str {
        "build_on_fewer_bytes"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(|node| Ok(turned(&node)?.map_or(Transformed::no(node), Transformed::yes)))?.data)
    }
}

fn turned(join: &Plan) -> Result<Option<Plan>> {
    let has_large = |side: &Plan| side.schema().fields().iter().any(|field| is_large(field));
    let [left, right] = join.children()[..] else { return Ok(None) };
    if !(has_large(left) || has_large(right)) {
        return Ok(None);
    }
    let swaps = build_bytes(right)? < build_bytes(left)?;
    if let Some(join) = join.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        // Dealing large rows out among threads would copy them. Where both sides have them, neither is small.
        let is_shared = !has_large(if swaps { right } else { left });
        let mode = if is_shared { PartitionMode::CollectLeft } else { *join.partition_mode() };
        return if swaps { join.swap_inputs(mode) } else { join.builder().with_partition_mode(mode).build_exec() }
            .map(Some);
    }
    let nested = join.downcast_ref().filter(|_| swaps).map(NestedLoopJoinExec::swap_inputs);
    nested.or_else(|| join.downcast_ref().filter(|_| swaps).map(CrossJoinExec::swap_inputs)).transpose()
}

/// It comes before DataFusion chooses. A hash join cannot spill, so one is sorted if neither side would fit in half of
/// this memory limit.
#[derive(Debug)]
pub(crate) struct SortLargeJoins(pub usize);

impl PhysicalOptimizerRule for SortLargeJoins {
    fn name(&self) -> &str {
        "sort_large_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let sorted = plan.transform_up(|node| {
            let plain =
                |join: &&HashJoinExec| !join.null_aware && !join.contains_projection() && join.fetch().is_none();
            let Some(join) = node.downcast_ref().filter(plain) else { return Ok(Transformed::no(node)) };
            if build_bytes(join.left())? <= self.0 / 2 || build_bytes(join.right())? <= self.0 / 2 {
                return Ok(Transformed::no(node));
            }
            let sorted = SortMergeJoinExec::try_new(
                join.left().clone(),
                join.right().clone(),
                join.on().to_vec(),
                join.filter().cloned(),
                *join.join_type(),
                vec![SortOptions::default(); join.on().len()],
                join.null_equality(),
            );
            Ok(Transformed::yes(Arc::new(sorted?) as Plan))
        });
        Ok(sorted?.data)
    }
}
