//! `DELETE` or `UPDATE` with an expression that is there twice.
//!
//! - Shown by: `UPDATE t SET a = (b + 1) * (b + 1)`. DataFusion computes `b + 1` in a column of its own, and then hands
//!   the expression to the table, which lacks that column.
//! - Upstream: none is known.
//! - It can go when tables are given the expressions as they were written. Version 56 was not tried.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::plans::Rewritten;

pub(super) const RULE: &str = "common_sub_expression_eliminate";

/// That rule, which walks a whole plan by itself, for all other statements.
#[derive(Debug)]
pub(super) struct NotInChanges(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for NotInChanges {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        let changes_rows =
            |node: &_| Ok(matches!(node, LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Delete | WriteOp::Update)));
        if plan.exists(changes_rows)? { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}
