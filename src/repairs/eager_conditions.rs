//! A condition that protects another.
//!
//! - Shown by: `SELECT * FROM t WHERE tensor_size(x) > 2 AND tensor_select(x, 0, 2) > 0`. DataFusion merges the filters
//!   of nested queries, and may compute both sides of an `AND` for every row. The second fails on rows that the first
//!   leaves out.
//! - Upstream: none is known.
//! - It can go when a condition gets only the rows that those before it have kept. Version 56 was not tried.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::functions::udf::TensorUdf;

#[derive(Debug)]
pub(super) struct TestInTurn;

pub(super) fn may_fail(condition: &Arc<dyn PhysicalExpr>) -> bool {
    let is_partial = |call: &ScalarFunctionExpr| TensorUdf::of(call.fun()).is_some_and(TensorUdf::may_fail);
    condition.exists(|expr| Ok(expr.downcast_ref().is_some_and(is_partial))).unwrap_or(false)
}

impl PhysicalOptimizerRule for TestInTurn {
    fn name(&self) -> &str {
        "test_conditions_in_turn"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let guarded = plan.transform_up(|node| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(node)) };
            let (partial, total): (Vec<_>, Vec<_>) =
                split_conjunction(filter.predicate()).into_iter().cloned().partition(may_fail);
            let mut conditions: Vec<_> = conjunction_opt(total).into_iter().chain(partial).collect();
            let Some(last) = conditions.pop().filter(|_| !conditions.is_empty()) else {
                return Ok(Transformed::no(node));
            };
            // CASE computes its result only for the rows that pass, and a filter drops the NULL that the rest get.
            let only_if = |then, guard| {
                CaseExpr::try_new(None, vec![(guard, then)], None).map(|case| Arc::new(case) as Arc<dyn PhysicalExpr>)
            };
            let predicate = conditions.into_iter().try_rfold(last, only_if)?;
            Ok(Transformed::yes(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?)))
        })?;
        Ok(guarded.data)
    }
}
