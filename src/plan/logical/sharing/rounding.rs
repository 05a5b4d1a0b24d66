//! Finds the plans that may compare a product with itself.
//!
//! A dot product adds its terms in one order for two columns, and in others for a constant or a matrix. So
//! `WHERE tensor_dot(x, v) = (SELECT max(tensor_dot(x, v)) …)` would lose rows if only one side took a faster way.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tensql_core::ops::Property;

use super::has_node;
use crate::plan::logical::constants::registered_call;
use crate::repairs::{has_expr, visible_columns};

fn is_product(expr: &Expr) -> bool {
    registered_call(expr).is_some_and(|(udf, _)| udf.has(Property::Pairwise))
}

/// The parts of a node's expressions that pass a test.
fn count(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<usize> {
    let mut found = 0;
    let mut visit = |part: &Expr| {
        found += usize::from(test(part));
        Ok(TreeNodeRecursion::Continue)
    };
    node.apply_expressions(|expr| expr.apply(&mut visit))?;
    Ok(found)
}

/// Whether a node compares two floats, neither of which is a literal.
fn compares_floats(node: &LogicalPlan) -> Result<bool> {
    let schema = visible_columns(node)?;
    let is_float =
        |side: &Expr| side.as_literal().is_none() && side.get_type(&schema).is_ok_and(|kind| kind.is_floating());
    let compares = |expr: &Expr| matches!(expr, Expr::BinaryExpr(test) if test.op.negate().is_some() && is_float(&test.right) && is_float(&test.left));
    Ok(matches!(node, LogicalPlan::Join(join) if join.on.iter().any(|(key, _)| is_float(key)))
        || has_expr(node, compares))
}

pub(super) fn must_be_alike(plan: &LogicalPlan) -> Result<bool> {
    let mut products = 0;
    let has_several = has_node(plan, |node| {
        products += count(node, is_product)?;
        Ok(products > 1)
    })?;
    Ok(has_several && has_node(plan, compares_floats)?)
}
