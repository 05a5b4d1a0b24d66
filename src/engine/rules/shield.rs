//! Keeps two of DataFusion's optimizer rules away from tensors.
//!
//! In DataFusion 55 they move field accesses down through a projection, and confuse its columns with those of the same
//! name below it. Tagging a column keeps its name, so they would fail on it. This can go once they tell the two apart.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tensql_core::types::ColumnType;

const RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule itself or, if it is one of the two, the rule for plans without tensors.
pub(crate) fn shielded(rule: Rule) -> Rule {
    if RULES.contains(&rule.name()) { Arc::new(Shielded(rule)) } else { rule }
}

#[derive(Debug)]
struct Shielded(Rule);

impl OptimizerRule for Shielded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if plan.exists(|node| Ok(ColumnType::occurs_among(node.schema().fields())))? {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}
