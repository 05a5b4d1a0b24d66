//! The further condition of a join that sorts and merges.
//!
//! - Shown by: `SELECT a.n, b.k FROM a JOIN b ON b.k = a.n AND b.k > a.id`, where both sides pass the memory limit or
//!   `prefer_hash_join` is off. DataFusion moves the projection below the join, whose condition reads other columns.
//! - Upstream: none is known.
//! - It can go when `SortMergeJoinExec::try_swapping_with_projection` renumbers its filter. Version 56 was not tried.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::joins::SortMergeJoinExec;

use super::forget::{Forget, ForgetExec};
use crate::Plan;

/// Puts the rule before the first that moves projections.
pub(super) fn install(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    if let Some(place) = rules.iter().position(|rule| rule.name() == ProjectionPushdown::new().name()) {
        rules.insert(place, Arc::new(KeepColumns));
    }
}

#[derive(Debug)]
struct KeepColumns;

impl PhysicalOptimizerRule for KeepColumns {
    fn name(&self) -> &str {
        "keep_merged_columns"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let fenced = plan.transform_up(|node| {
            // No projection passes this operator.
            Ok(if node.downcast_ref::<SortMergeJoinExec>().is_some_and(|join| join.filter().is_some()) {
                Transformed::yes(Arc::new(ForgetExec::new(node, Forget::Keys)) as Plan)
            } else {
                Transformed::no(node)
            })
        });
        Ok(fenced?.data)
    }
}
