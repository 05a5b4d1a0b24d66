//! A filter that protects the select list.
//!
//! - Shown by: `SELECT id, a + b FROM t WHERE id < 2`, where later rows differ in shape. DataFusion computes a
//!   projection before its filter if that leaves fewer columns, so it fails on rows that the query leaves out.
//! - Upstream: none is known.
//! - It can go when a function can say that it may fail. Version 56 was not tried.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections, try_embed_projection};

use super::eager_conditions::may_fail;
use crate::Plan;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// The rule itself or, if it moves projections down, one that stops ours at filters.
pub(super) fn stopped_at_filters(rule: Rule) -> Rule {
    if rule.name() == ProjectionPushdown::new().name() { Arc::new(StoppedAtFilters(rule)) } else { rule }
}

#[derive(Debug)]
struct StoppedAtFilters(Rule);

/// Whether `plan`, or a projection that it could merge with, might fail if it passed a filter below it.
fn must_stay(plan: &Plan) -> bool {
    let below =
        std::iter::successors(Some(plan), |plan| if let [input] = plan.children()[..] { Some(input) } else { None });
    let mut projections = below.clone().map_while(|plan| plan.downcast_ref::<ProjectionExec>());
    projections.any(|projection| projection.expr().iter().any(|each| may_fail(&each.expr)))
        && below.clone().any(|plan| plan.is::<FilterExec>())
}

impl PhysicalOptimizerRule for StoppedAtFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(must_stay(node)))? {
            return self.0.optimize(plan, config);
        }
        let pushed = plan.transform_down(|node| {
            let Some(projection) = node.downcast_ref::<ProjectionExec>().filter(|_| must_stay(&node)) else {
                return remove_unnecessary_projections(node);
            };
            // The filter need still copy only the columns that are used.
            let filter = projection.input().downcast_ref::<FilterExec>().filter(|filter| filter.projection().is_none());
            let narrowed = filter.map_or(Ok(None), |filter| try_embed_projection(projection, filter))?;
            Ok(narrowed.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(pushed?.data)
    }
}
