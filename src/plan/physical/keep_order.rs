//! Keeps the stored order through projections, filters and limits, without giving up parallelism.
//!
//! DataFusion returns partitions as they finish. Here a scan under such a pipeline gets one partition for each of its
//! morsels, and these are joined in order.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, replace_children_if_necessary};
use tensql_core::types::ColumnType;

use super::Flow;
use super::batch_size::fetched_bytes;
use super::ordered_merge::{OrderedMergeExec, totals_memory};
use crate::Plan;
use crate::store::ScanExec;

#[derive(Debug)]
pub(crate) struct KeepOrder;

impl PhysicalOptimizerRule for KeepOrder {
    fn name(&self) -> &str {
        "keep_stored_order"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        merge_partitions(plan, |plan| {
            if totals_memory(plan) { Ok(Some(in_turn(plan.clone()))) } else { merged_in_order(plan, false) }
        })
    }
}

/// A plan that was made for one thread, with the partitions that a union still has joined in their order. Its rows then
/// come in the same order in every run.
pub(crate) fn in_one_order(plan: Plan) -> Result<Plan> {
    merge_partitions(plan, |plan| Ok(Some(in_turn(plan.clone()))))
}

/// Wherever partitions are joined as they finish, and at the end, uses what `merge` makes of them.
fn merge_partitions(plan: Plan, merge: impl Fn(&Plan) -> Result<Option<Plan>>) -> Result<Plan> {
    let plan = plan.transform_up(|node| {
        let Some(coalesce) = node.downcast_ref::<CoalescePartitionsExec>() else {
            return Ok(Transformed::no(node));
        };
        let Some(merged) = merge(coalesce.input())? else { return Ok(Transformed::no(node)) };
        Ok(Transformed::yes(if node.fetch().is_some() {
            Arc::new(GlobalLimitExec::new(merged, 0, node.fetch()))
        } else {
            merged
        }))
    })?;
    Ok(merge(&plan.data)?.unwrap_or(plan.data))
}

fn in_turn(plan: Plan) -> Plan {
    if plan.output_partitioning().partition_count() > 1 { Arc::new(OrderedMergeExec::new(plan)) } else { plan }
}

fn merged_in_order(plan: &Plan, is_fetched: bool) -> Result<Option<Plan>> {
    Ok(pipeline(plan, is_fetched)?.map(in_turn))
}

/// The same rows from partitions that are in stored order, if `plan` only works row by row on one of our scans,
/// or on one partition of tensors. Those are numbers on a shelf if `plan` `is_fetched` from by an operator above.
fn pipeline(plan: &Plan, is_fetched: bool) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(Some(Arc::new(scan.by_morsel())));
    }
    if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
        return if matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_)) {
            pipeline(repartition.input(), is_fetched)
        } else {
            Ok(None)
        };
    }
    let needs_one_partition = plan.is::<GlobalLimitExec>()
        || plan.is::<ScalarSubqueryExec>()
        || plan.fetch().is_some() && plan.output_partitioning().partition_count() == 1;
    let is_fetched = is_fetched || fetched_bytes(plan, 1)? > 0;
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    let input = if Flow::of(plan).is_none() || plan.is::<OrderedMergeExec>() {
        None
    } else if needs_one_partition {
        merged_in_order(&children[0], is_fetched)?
    } else {
        pipeline(&children[0], is_fetched)?
    };
    let Some(input) = input else {
        // DataFusion would deal out the rows of a sort to export their tensors, and never put them back in order.
        let is_ours = is_fetched || plan.is::<OrderedMergeExec>() || ColumnType::occurs_among(plan.schema().fields());
        return Ok(Some(plan.clone()).filter(|plan| is_ours && plan.output_partitioning().partition_count() == 1));
    };
    children[0] = input;
    replace_children_if_necessary(plan.clone(), children).map(Some)
}
