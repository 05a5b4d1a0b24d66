//! A number that stands for a selected column.
//!
//! - Shown by: `SELECT DISTINCT ON (1) a, b FROM t`, which takes the number for a constant and gives one row, and by
//!   `SELECT a, sum(b) + 1 FROM t GROUP BY a ORDER BY 2`, which is refused unless the column has an alias.
//! - Upstream: none is known.
//! - Each can go when DataFusion plans it. Version 56 was not tried.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr as Planned;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, OrderByKind, Query, Select, SelectItem, SetExpr, Value,
};

use super::syntax::is_unnest;

/// An operator that only our planner knows. It gives its left operand the name that it has as an alias.
const NAMED: &str = "tensql AS";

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
    *key = column;
    Ok(())
}

pub(crate) fn in_distinct_on(select: &mut Select) -> Result<()> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    keys.iter_mut().try_for_each(|key| spell_out(key, &select.projection))
}

/// Gives each selected expression its name as an alias. It comes after [`in_distinct_on`], which copies expressions.
pub(crate) fn in_order(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &query.order_by) else { return };
    if !matches!(&order.kind, OrderByKind::Expressions(keys) if keys.iter().any(|key| number(&key.expr).is_some())) {
        return;
    }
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

pub(crate) fn is_naming(operator: &BinaryOperator) -> bool {
    matches!(operator, BinaryOperator::Custom(name) if name == NAMED)
}

pub(crate) fn named(expr: Planned, schema: &DFSchema) -> Result<Planned> {
    if matches!(expr, Planned::Column(_) | Planned::Alias(_)) {
        return Ok(expr);
    }
    // A key of `USING` has no table yet, and will get the first.
    let qualified = expr.clone().transform_up(|part| match &part {
        Planned::Column(Column { relation: None, name, .. })
            if let Some(first) = schema.columns_with_unqualified_name(name).into_iter().next() =>
        {
            Ok(Transformed::yes(Planned::Column(first)))
        }
        _ => Ok(Transformed::no(part)),
    })?;
    let (table, name) = qualified.data.qualified_name();
    Ok(expr.alias_qualified(table, name))
}
