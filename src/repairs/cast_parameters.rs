//! A parameter that takes a tensor's type from its place.
//!
//! - Shown by: `PREPARE find AS SELECT id FROM t WHERE x = $1`. `EXECUTE` casts each value to the storage that its
//!   parameter was given, which would relabel a tensor.
//! - Upstream: none is known.
//! - It can go when the analyzer sees those casts. Version 56 was not tried.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tensql_core::types::ColumnType;

use super::plans::Rewritten;

/// This belongs to the optimizer, because `PREPARE` runs that alone.
pub(super) fn refuse(plan: LogicalPlan) -> Rewritten {
    let into_tensors = matches!(&plan, LogicalPlan::Dml(dml) if ColumnType::occurs_among(dml.target.schema().fields()));
    let check = |expr: &Expr| match expr {
        Expr::Placeholder(Placeholder { id, field: Some(field) })
            if ColumnType::occurs_in(field) || into_tensors && field.data_type().is_nested() =>
        {
            plan_err!(
                "the parameter {id} cannot take a tensor's type from its place; write tensor({id}) or tensor({id}, dims)"
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check)))?;
    Ok(Transformed::no(plan))
}
