//! A join without an equality whose left side passes the memory limit.
//!
//! - Shown by: `a LEFT JOIN b ON a.k < b.k` under a small limit. DataFusion runs the left side again, to spill it, which
//!   panics if that has a repartition. On several threads it then gives a left row for each that did not match it.
//! - Upstream: a comment in `NestedLoopJoinExec::execute` names the second fault.
//! - It can go when the join spills the rows that it has read, and shares its matches. Version 56 was not tried.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, resources_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, replace_children_if_necessary,
};

use crate::Plan;

#[derive(Debug)]
pub(crate) struct RunLeftAfresh;

impl PhysicalOptimizerRule for RunLeftAfresh {
    fn name(&self) -> &str {
        "run_left_afresh"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(Self::in_operator)?.data)
    }
}

impl RunLeftAfresh {
    pub fn in_operator(node: Plan) -> Result<Transformed<Plan>> {
        use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else { return Ok(Transformed::no(node)) };
        let may_spill = matches!(join.join_type(), Inner | Right | RightSemi | RightAnti | RightMark)
            || join.right().output_partitioning().partition_count() == 1;
        let left = LeftSideExec { input: join.left().clone(), may_spill, has_run: false.into() };
        let sides = vec![Arc::new(left) as Plan, join.right().clone()];
        replace_children_if_necessary(node, sides).map(Transformed::yes)
    }
}

/// It has one partition.
#[derive(Debug)]
struct LeftSideExec {
    input: Plan,
    may_spill: bool,
    has_run: AtomicBool,
}

impl DisplayAs for LeftSideExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for LeftSideExec {
    fn name(&self) -> &str {
        "LeftSideExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), may_spill: self.may_spill, has_run: false.into() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match self.has_run.swap(true, Ordering::Relaxed) {
            false => self.input.execute(partition, context),
            true if self.may_spill => reset_plan_states(self.input.clone())?.execute(partition, context),
            true => resources_err!("an outer join or a subquery without an equality spills only on one thread"),
        }
    }
}
