//! A number that stands for a selected column.
//!
//! - Shown by: `SELECT DISTINCT ON (1) a, b FROM t`, which takes the number for a constant and gives one row, and by
//!   `SELECT a, sum(b) + 1 FROM t GROUP BY a ORDER BY 2`, which is refused unless the column has an alias.
//! - Upstream: none is known.
//! - Each can go when DataFusion plans it. Version 56 was not tried.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, OrderByKind, Query, Select, SelectItem, SetExpr, Value,
};

use super::repeated_sort_keys::is_unnest;

/// An operator that no text is parsed as. It gives its left operand the name that it has as an alias.
const NAMED: &str = "AS ITS NAME";

fn number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(written) if let Value::Number(digits, _) = &written.value => Some(digits),
        _ => None,
    }
}

/// Writes a number as its column's alias or expression.
fn spell_out(key: &mut Expr, items: &[SelectItem]) -> Result<()> {
    let Some(digits) = number(key) else { return Ok(()) };
    // The items before the first that may stand for several columns.
    let mut single = items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) if !is_unnest(expr) => Some(expr.clone()),
        SelectItem::ExprWithAlias { expr, alias } if !is_unnest(expr) => Some(Expr::Identifier(alias.clone())),
        _ => None,
    });
    let Some(column) = digits.parse::<usize>().ok().and_then(|place| single.nth(place.checked_sub(1)?)) else {
        return plan_err!(
            "with DISTINCT ON, {digits} must be the place of a selected column before any * or unnest; write its name"
        );
    };
    // In brackets, a selected number is no place.
    *key = if number(&column).is_some() { Expr::Nested(Box::new(column)) } else { column };
    Ok(())
}

pub(crate) fn in_distinct_on(select: &mut Select) -> Result<()> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    keys.iter_mut().try_for_each(|key| spell_out(key, &select.projection))
}

pub(crate) fn in_order(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    if matches!(select.distinct, Some(Distinct::On(_))) {
        // DataFusion finds a plain column by its number, also one of a `*`.
        keys.iter_mut().for_each(|key| drop(spell_out(&mut key.expr, &select.projection)));
    } else if keys.iter().any(|key| number(&key.expr).is_some()) {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && !matches!(expr, Expr::Identifier(_))
                && !is_unnest(expr)
            {
                let nothing = || Expr::value(Value::Null);
                let left = Box::new(std::mem::replace(expr, nothing()));
                *expr = Expr::BinaryOp { left, op: BinaryOperator::Custom(NAMED.into()), right: Box::new(nothing()) };
            }
        }
    }
}

pub(crate) fn is_naming(operator: &BinaryOperator) -> bool {
    matches!(operator, BinaryOperator::Custom(name) if name == NAMED)
}

pub(crate) fn named(expr: logical_expr::Expr) -> logical_expr::Expr {
    if matches!(expr, logical_expr::Expr::Column(_) | logical_expr::Expr::Alias(_)) {
        return expr;
    }
    let (table, name) = expr.qualified_name();
    expr.alias_qualified(table, name)
}
