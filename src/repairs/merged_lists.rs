//! Two tests of one value against lists.
//!
//! - Shown by: `m NOT IN (1) OR m NOT IN (3)`, which is true for a null, and `x IN (y, 5) AND x IN (z, 6)`, which is
//!   always false. DataFusion merges the lists as sets, as if their items were known, distinct and never null.
//! - Upstream: none is known.
//! - It can go when only such lists are merged. Version 56 was not tried.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::plans::{Rewritten, change_exprs};
use crate::functions::Internal;

/// What is tested, if DataFusion takes this for one test against a list, or will make it one.
fn tested(test: &Expr) -> Option<&Expr> {
    match test {
        Expr::Not(inner) => tested(inner),
        Expr::InList(test) => Some(&test.expr),
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => alternative(test),
        _ => None,
    }
}

/// The same for alternatives, which merge rightly.
fn alternative(test: &Expr) -> Option<&Expr> {
    match test {
        Expr::InList(test) if !test.negated => Some(&test.expr),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            Some(if left.any_column_refs() { left } else { right })
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            alternative(right).filter(|&value| alternative(left) == Some(value))
        }
        _ => None,
    }
}

fn has_test_of(condition: &Expr, value: &Expr) -> bool {
    match condition {
        _ if tested(condition) == Some(value) => true,
        Expr::Not(inner) => has_test_of(inner, value),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            has_test_of(right, value) || has_test_of(left, value)
        }
        _ => false,
    }
}

/// Hides one of the two behind a call that changes nothing.
pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let may_merge = |expr: &Expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            let meets = |one: &Expr, other: &Expr| tested(one).is_some_and(|value| has_test_of(other, value));
            alternative(expr).is_none() && (meets(right, left) || meets(left, right))
        }
        _ => false,
    };
    change_exprs(node, may_merge, |mut expr, _| {
        let (true, Expr::BinaryExpr(both)) = (may_merge(&expr), &mut expr) else { return Ok(Transformed::no(expr)) };
        let side = if tested(&both.right).is_some() { &mut both.right } else { &mut both.left };
        **side = Internal::Copied.call(vec![std::mem::take(side)]);
        Ok(Transformed::yes(expr))
    })
}
