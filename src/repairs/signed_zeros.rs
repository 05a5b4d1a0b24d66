//! Floats that are equal, but not in their bits: the two zeros, and NaNs.
//!
//! - Shown by: `SELECT tensor([0.0]) = tensor([-0.0])`, which is false. DataFusion compares the bits of floats inside
//!   lists and structs, and those of plain floats in `IN (…)`, `PARTITION BY` and `DISTINCT` aggregates.
//! - Upstream: <https://github.com/apache/datafusion/issues/22826>
//! - It can go when DataFusion compares them as numbers everywhere. Version 56.1 does so inside lists.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, GroupingSet, LogicalPlan, Operator, when};
use tensql_core::types::children;

use super::plans::{Rewritten, change_exprs};
use crate::functions::{Internal, with_plain_floats};

/// The functions that compare the items of their first two arguments.
const SEARCHES: [&str; 15] = [
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_position",
    "array_positions",
    "array_distinct",
    "array_union",
    "array_intersect",
    "array_except",
    "array_remove",
    "array_remove_n",
    "array_remove_all",
    "array_replace",
    "array_replace_n",
    "array_replace_all",
];

fn has_floats(kind: &DataType) -> bool {
    kind.is_floating() || children(kind).iter().any(|child| has_floats(child.data_type()))
}

/// Makes the floats in each operand comparable. Plain ones are left unless `plain_too`. True if any was changed.
fn normalise<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema, plain_too: bool) -> Result<bool> {
    let mut changed = false;
    for operand in operands {
        let inner = if let Expr::Alias(alias) = operand { &mut *alias.expr } else { operand };
        // An operator gives no list, and typing every level of a long sum would take quadratic time.
        if Internal::Comparable.is_called_by(inner)
            || !plain_too && matches!(inner, Expr::BinaryExpr(_))
            || is_plain_literal(inner)
        {
            continue;
        }
        let kind = inner.get_type(schema)?;
        if has_floats(&kind) && (plain_too || kind.is_nested()) {
            (*inner, changed) = (Internal::Comparable.call(vec![std::mem::take(inner)]), true);
        }
    }
    Ok(changed)
}

fn is_plain_literal(expr: &Expr) -> bool {
    let value = expr.as_literal().and_then(|value| value.to_array().ok());
    value.is_some_and(|value| with_plain_floats(&value).is_ok_and(|plain| plain == value.clone()))
}

fn compares(expr: &Expr) -> bool {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(binary) => matches!(binary.op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom),
        Expr::ScalarFunction(call) => call.name() == "nullif" || SEARCHES.contains(&call.name()),
        Expr::AggregateFunction(call) => call.params.distinct,
        Expr::Case(case) => case.expr.is_some(),
        other => matches!(other, Expr::InList(_) | Expr::WindowFunction(_)),
    }
}

/// It must come before constants are folded.
pub(super) fn in_expressions(node: LogicalPlan) -> Rewritten {
    change_exprs(node, compares, |mut expr, schema| {
        let changed = match (compares(&expr), &mut expr) {
            (true, Expr::BinaryExpr(binary)) => normalise([&mut *binary.left, &mut *binary.right], schema, false)?,
            (true, Expr::InList(test)) => normalise(test.list.iter_mut().chain([&mut *test.expr]), schema, true)?,
            (true, Expr::AggregateFunction(call)) => normalise(&mut call.params.args, schema, true)?,
            (true, Expr::WindowFunction(call)) => {
                let args = call.params.args.iter_mut().filter(|_| call.params.distinct);
                normalise(call.params.partition_by.iter_mut().chain(args), schema, true)?
            }
            (true, Expr::Case(case)) => {
                let tested = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
                normalise(case.expr.as_deref_mut().into_iter().chain(tested), schema, true)?
            }
            (true, Expr::ScalarFunction(call)) if call.name() != "nullif" => {
                normalise(call.args.iter_mut().take(2), schema, true)?
            }
            (true, Expr::ScalarFunction(call)) => {
                let mut operands = call.args.clone();
                if let (true, [left, right]) = (normalise(&mut operands, schema, true)?, &operands[..]) {
                    let differs = left.clone().eq(right.clone()).is_not_true();
                    return when(differs, call.args.swap_remove(0)).end().map(Transformed::yes);
                }
                false
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    })
}

/// It comes last, when `DISTINCT` has become a grouping and the groups that a key determines have been dropped.
pub(super) fn in_keys(mut node: LogicalPlan) -> Rewritten {
    let (names, mut changed) = (NamePreserver::new(&node), false);
    match &mut node {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                changed |=
                    normalise([left], join.left.schema(), false)? | normalise([right], join.right.schema(), false)?;
            }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let keys = aggregate.group_expr.iter_mut().flat_map(|key| match key {
                Expr::GroupingSet(GroupingSet::Rollup(keys) | GroupingSet::Cube(keys)) => keys.iter_mut().collect(),
                Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter_mut().flatten().collect(),
                key => vec![key],
            });
            for key in keys {
                let name = names.save(key);
                if normalise([&mut *key], aggregate.input.schema(), false)? {
                    (*key, changed) = (name.restore(std::mem::take(key)), true);
                }
            }
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(node, changed))
}
