//! Keeps some of DataFusion 55's optimizer rules away from the plans that they would break.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tensql_core::types::ColumnType;

/// These move field accesses down through a projection, and confuse its columns with those of the same name below it.
/// Tagging a column keeps its name, so they would fail on tensors.
const LEAF_RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];

/// This, like those, adds columns. `DELETE` and `UPDATE` hand their expressions to a table, which lacks them.
const COMMON_EXPRESSIONS: &str = "common_sub_expression_eliminate";

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule itself or, if it is one of these, the rule for the plans that it suits.
pub(super) fn where_it_suits(rule: Rule) -> Rule {
    if LEAF_RULES.contains(&rule.name()) || rule.name() == COMMON_EXPRESSIONS {
        Arc::new(WhereItSuits(rule))
    } else {
        rule
    }
}

#[derive(Debug)]
struct WhereItSuits(Rule);

impl OptimizerRule for WhereItSuits {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let changes_rows =
            |node: &_| Ok(matches!(node, LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Delete | WriteOp::Update)));
        if plan.exists(changes_rows)? {
            return Ok(Transformed::no(plan));
        }
        let has_tensors = |node: &LogicalPlan| Ok(ColumnType::occurs_among(node.schema().fields()));
        let rewrite = |node: LogicalPlan| {
            let is_spared = LEAF_RULES.contains(&self.name()) && node.exists(has_tensors)?;
            if is_spared { Ok(Transformed::no(node)) } else { self.0.rewrite(node, config) }
        };
        match self.0.apply_order() {
            Some(ApplyOrder::TopDown) => plan.transform_down_with_subqueries(rewrite),
            Some(ApplyOrder::BottomUp) => plan.transform_up_with_subqueries(rewrite),
            None => rewrite(plan),
        }
    }
}
