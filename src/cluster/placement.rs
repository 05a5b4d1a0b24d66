//! Chooses the operators that run on the cluster: scans of stores, and whatever above them can travel unchanged.
//!
//! The rest runs in the client, so a cluster changes where a query runs and never what it means.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, StatisticsArgs, displayable, replace_children_if_necessary,
};
use datafusion::prelude::SessionConfig;

use super::codec::{Codec, executor_context};
use super::connection::Scheduler;
use super::input::InputExec;
use super::stages::merges;
use super::submit::Handover;
use super::{Expr, MOST_SENT_BYTES};
use crate::Plan;
use crate::plan::physical::{BatchSizeExec, LargeSortExec, TensorUnnestExec};
use crate::repairs::{ForgetExec, RunLeftAfresh};
use crate::store::ScanExec;

/// Which tables draw a query to the cluster.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    /// Those in files.
    Stores,
    /// Those in memory too. It gains nothing, but lets any query test the cluster.
    AllTables,
}

/// The last physical rule.
#[derive(Debug)]
pub(super) struct Distribute {
    pub scheduler: Scheduler,
    pub reach: Reach,
    /// The most partitions of a scan.
    pub runs: usize,
}

enum Placed {
    Here(Plan),
    There(Plan),
}

impl PhysicalOptimizerRule for Distribute {
    fn name(&self) -> &str {
        "distribute"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.here(self.place(plan, &executor_context(SessionConfig::from(config.clone())))?)
    }
}

impl Distribute {
    fn place(&self, plan: Plan, executor: &TaskContext) -> Result<Placed> {
        if let Some(scan) = plan.downcast_ref::<ScanExec>().filter(|scan| scan.is_in_files()) {
            // The operators above a single partition count on its being one.
            let is_single = plan.output_partitioning().partition_count() == 1;
            return Ok(Placed::There(Arc::new(scan.in_runs(if is_single { 1 } else { self.runs }))));
        }
        if self.reach == Reach::AllTables && (plan.is::<ScanExec>() || plan.is::<DataSourceExec>()) {
            return Ok(Placed::There(Handover::to_cluster(plan)));
        }
        let children = plan.children().into_iter().map(|child| self.place(child.clone(), executor));
        let children = children.collect::<Result<Vec<_>>>()?;
        let unnest = plan.downcast_ref().map(|own: &TensorUnnestExec| own.unnest.clone());
        let operator = unnest.or_else(|| plan.downcast_ref().map(as_plain_sort)).unwrap_or_else(|| plan.clone());
        let goes = children.iter().any(|child| matches!(child, Placed::There(_)))
            && children.iter().all(|child| !matches!(child, Placed::Here(child) if is_too_large(child)))
            && works_in_tasks(&operator)
            && arrives_unchanged(&operator, executor).unwrap_or(false);
        if !goes {
            let children = children.into_iter().map(|child| self.here(child)).collect::<Result<_>>()?;
            return Ok(Placed::Here(RunLeftAfresh::in_operator(replace_children_if_necessary(plan, children)?)?.data));
        }
        let there = |child| match child {
            Placed::Here(plan) => Handover::to_cluster(plan),
            Placed::There(plan) => plan,
        };
        replace_children_if_necessary(operator, children.into_iter().map(there).collect()).map(Placed::There)
    }

    /// A plan whose rows come out in the client.
    fn here(&self, placed: Placed) -> Result<Plan> {
        match placed {
            Placed::Here(plan) => Ok(plan),
            // A last merge on the cluster would only pass all the rows through one more machine.
            Placed::There(plan) if merges(&plan) && plan.fetch().is_none() => {
                let input = self.here(Placed::There(plan.children()[0].clone()))?;
                replace_children_if_necessary(plan, vec![input])
            }
            Placed::There(plan) => Ok(Handover::to_client(plan, self.scheduler.clone())),
        }
    }
}

/// Executors choose for themselves how to sort, by their own memory.
fn as_plain_sort(sort: &LargeSortExec) -> Plan {
    let by_partition = sort.properties().partitioning.partition_count() > 1;
    let plain = SortExec::new(sort.order.clone(), sort.input.clone()).with_preserve_partitioning(by_partition);
    Arc::new(plain.with_fetch(sort.fetch))
}

fn is_too_large(plan: &Plan) -> bool {
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
    statistics.is_ok_and(|known| known.total_byte_size.get_value().is_some_and(|&bytes| bytes > MOST_SENT_BYTES))
}

/// Whether each row of the right side decides its own results, whatever the others match.
fn follows_right(join: JoinType) -> bool {
    matches!(join, JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
}

/// Whether an operator is known to be right when its partitions run in processes that share nothing.
fn works_in_tasks(plan: &Plan) -> bool {
    let is_one_task = plan.output_partitioning().partition_count() == 1;
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let is_apart = *join.partition_mode() == PartitionMode::Partitioned || follows_right(*join.join_type());
        return is_one_task || is_apart && !join.null_aware;
    }
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        return is_one_task || follows_right(*join.join_type());
    }
    if let Some(shuffle) = plan.downcast_ref::<RepartitionExec>() {
        return matches!(shuffle.partitioning(), Partitioning::Hash(..)) && !shuffle.preserve_order();
    }
    macro_rules! is_any {
        ($($operator:ty),*) => { $(plan.is::<$operator>())||* };
    }
    merges(plan)
        || is_any!(ProjectionExec, FilterExec, UnnestExec, CooperativeExec, BatchSizeExec, AggregateExec, SortExec)
        || is_any!(LocalLimitExec, GlobalLimitExec, UnionExec, InterleaveExec, CrossJoinExec, SortMergeJoinExec)
        || is_any!(WindowAggExec, BoundedWindowAggExec, ForgetExec)
}

/// Whether an operator is the same after it was written and read. `datafusion-proto` drops some things without a
/// word, such as a window's `IGNORE NULLS` and `FILTER`, and the high bits of a limit.
fn arrives_unchanged(plan: &Plan, executor: &TaskContext) -> Result<bool> {
    let inputs = plan.children().into_iter().map(|child| InputExec::plan(child.clone(), false, child));
    let (alone, codec) = (replace_children_if_necessary(plan.clone(), inputs.collect())?, Codec::default());
    let arrived = codec.read(&codec.write(&alone)?, executor)?;
    let text = |plan: &Plan| displayable(plan.as_ref()).one_line().to_string();
    let windows = |plan: &Plan| {
        let bounded = plan.downcast_ref().map(BoundedWindowAggExec::window_expr);
        format!("{:?}", bounded.or(plan.downcast_ref().map(WindowAggExec::window_expr)))
    };
    Ok(plan.schema().fields() == arrived.schema().fields()
        && text(plan) == text(&arrived)
        && windows(plan) == windows(&arrived)
        && expressions(plan, executor)? == expressions(&arrived, executor)?)
}

/// A call compares the settings that it was planned with too, which have since been changed for the cluster. So all
/// calls get the executor's.
fn expressions(plan: &Plan, executor: &TaskContext) -> Result<Vec<Expr>> {
    let with_settings = |expr: Expr| {
        let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return Ok(Transformed::no(expr)) };
        let (udf, field) = (Arc::new(call.fun().clone()), call.return_field(&Schema::empty())?);
        let settings = executor.session_config().options().clone();
        Ok(Transformed::yes(
            Arc::new(ScalarFunctionExpr::new(call.name(), udf, call.args().to_vec(), field, settings)) as _
        ))
    };
    let mut all = Vec::new();
    plan.apply_expressions(&mut |expr| {
        // A sort with a limit keeps its threshold in one of these, which equals only itself.
        if !(plan.is::<SortExec>() && expr.is::<DynamicFilterPhysicalExpr>()) {
            all.push(expr.clone().transform_up(with_settings)?.data);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(all)
}

/// Shuffles both sides of a join whose tasks would each give the left rows that they alone did not match.
#[derive(Debug)]
pub(super) struct PartitionOuterJoins;

impl PhysicalOptimizerRule for PartitionOuterJoins {
    fn name(&self) -> &str {
        "partition_outer_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let plan = plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if !follows_right(*join.join_type()) && !join.null_aware => {
                join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(plan.data)
    }
}
