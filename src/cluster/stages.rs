//! Cuts a plan into fragments, with between them the few operators that Ballista must see: shuffles, unions and tables.

use std::sync::Arc;

use datafusion::datasource::memory::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, replace_children_if_necessary};

use super::Expr;
use super::fragment::FragmentExec;
use super::input::InputExec;
use crate::Plan;
use crate::plan::physical::{BatchSizeExec, OrderedMergeExec};
use crate::store::{PortableScanExec, ScanExec};

/// The plan for Ballista. `rows` is the batch size that `plan` would get from the operators above it.
pub(super) fn stages(plan: &Plan, rows: usize) -> Result<Plan> {
    FragmentExec::plan(&up_to_inputs(plan, rows)?, rows)
}

/// Whether an operator makes one partition of all its input's.
pub(super) fn merges(plan: &Plan) -> bool {
    plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>() || plan.is::<OrderedMergeExec>()
}

/// Whether an operator joins each partition of its right side with all of its left.
fn shares_left(plan: &Plan) -> bool {
    let collects = |join: &HashJoinExec| *join.partition_mode() == PartitionMode::CollectLeft;
    plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>() || plan.downcast_ref().is_some_and(collects)
}

/// The operators of one fragment.
fn up_to_inputs(plan: &Plan, rows: usize) -> Result<Plan> {
    let shared_out = |source: Plan| InputExec::plan(source, false, plan);
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let (recipe, condition, parts) = scan.portable()?;
        return Ok(Arc::new(PortableScanExec::new(recipe, condition, plan.schema(), up_to_inputs(&parts, rows)?)));
    }
    if plan.is::<DataSourceExec>() {
        return Ok(shared_out(plan.clone()));
    }
    if plan.is::<InputExec>() {
        return Ok(plan.clone());
    }
    if plan.is::<UnionExec>() {
        let branches = plan.children().into_iter().map(|branch| stages(branch, rows));
        return Ok(shared_out(UnionExec::try_new(branches.collect::<Result<_>>()?)?));
    }
    if let Some(shuffle) = plan.downcast_ref::<RepartitionExec>() {
        if let Some(by_columns) = by_columns(shuffle)? {
            return up_to_inputs(&by_columns, rows);
        }
        let input = stages(shuffle.input(), rows)?;
        return Ok(shared_out(Arc::new(RepartitionExec::try_new(input, shuffle.partitioning().clone())?)));
    }
    let rows = plan.downcast_ref::<BatchSizeExec>().map_or(rows, |sized| sized.rows);
    let child = |(index, child): (usize, &Plan)| {
        // A join's left side is made once, in a stage of its own, so that every task has the same rows of it.
        if index == 0 && shares_left(plan) || merges(plan) && child.output_partitioning().partition_count() > 1 {
            return Ok(InputExec::plan(Arc::new(CoalescePartitionsExec::new(stages(child, rows)?)), true, child));
        }
        up_to_inputs(child, rows)
    };
    replace_children_if_necessary(
        plan.clone(),
        plan.children().into_iter().enumerate().map(child).collect::<Result<_>>()?,
    )
}

/// The same shuffle with its keys computed beforehand, if they are not columns. Ballista cannot read our functions.
fn by_columns(shuffle: &RepartitionExec) -> Result<Option<Plan>> {
    let Partitioning::Hash(keys, count) = shuffle.partitioning() else { return Ok(None) };
    if keys.iter().all(|key| key.is::<Column>()) {
        return Ok(None);
    }
    let named = |index: usize, name: String| (Arc::new(Column::new(&name, index)) as Expr, name);
    let schema = shuffle.input().schema();
    let own: Vec<_> = (0..).zip(schema.fields()).map(|(index, field)| named(index, field.name().clone())).collect();
    let added: Vec<_> = (own.len()..own.len() + keys.len()).map(|index| named(index, format!("key {index}"))).collect();
    let computed = keys.iter().zip(&added).map(|(key, (_, name))| (key.clone(), name.clone()));
    let with_keys = ProjectionExec::try_new(own.iter().cloned().chain(computed), shuffle.input().clone())?;
    let by_added = Partitioning::Hash(added.into_iter().map(|(column, _)| column).collect(), *count);
    let shuffled = RepartitionExec::try_new(Arc::new(with_keys), by_added)?;
    Ok(Some(Arc::new(ProjectionExec::try_new(own, Arc::new(shuffled))?)))
}
