//! To type a long sum, DataFusion names each level from all below it. So one call in every few keeps its name, until the
//! analyzer replaces it. An alias would not do: DataFusion types what is under one twice.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use tensql_core::ops::Op;

use super::udf::{Function, TensorUdf};

/// The most levels that are named at once.
const NAMED_LEVELS: usize = 8;

/// What DataFusion would name a call. Calls are equal with it or without.
#[derive(Debug, Default, Eq)]
pub(super) struct KeptName(pub Option<String>);

impl PartialEq for KeptName {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for KeptName {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The operation of a call that keeps no name, and its first argument.
fn unnamed(expr: &Expr) -> Option<(&'static Op, &Expr)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match TensorUdf::of(&call.func)? {
        TensorUdf { function: Function::Op(op), kept_name: KeptName(None), .. } => Some((op, call.args.first()?)),
        _ => None,
    }
}

/// Whether every column has its table. One without may still gain one, which would change the name.
fn has_final_name(expr: &Expr) -> bool {
    let look = |node: &Expr| {
        Ok(match node {
            Expr::Column(column) if column.relation.is_none() => TreeNodeRecursion::Stop,
            Expr::ScalarFunction(call) if TensorUdf::of(&call.func).is_some_and(|udf| udf.kept_name.0.is_some()) => {
                TreeNodeRecursion::Jump
            }
            _ => TreeNodeRecursion::Continue,
        })
    };
    expr.apply(look).is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

/// The left operand of an operator that has just been parsed.
pub(crate) fn named_if_long(mut expr: Expr) -> Expr {
    let Some(top @ (op, _)) = unnamed(&expr) else { return expr };
    let is_long = std::iter::successors(Some(top), |&(_, first)| unnamed(first)).nth(NAMED_LEVELS - 1).is_some();
    if is_long && has_final_name(&expr) {
        let name = KeptName(Some(expr.schema_name().to_string()));
        if let Expr::ScalarFunction(call) = &mut expr {
            call.func = Arc::new(TensorUdf::with_name(op, name));
        }
    }
    expr
}
