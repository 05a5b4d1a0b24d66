//! A sort key that repeats a selected expression is planned afresh, among the selected names.
//!
//! - Shown by: `SELECT -a AS a FROM t ORDER BY -a`, which negates twice and so sorts backwards. After
//!   `SELECT DISTINCT`, such a key is refused.
//! - Upstream: none is known.
//! - It can go when DataFusion looks for the whole key in the select list first.

use datafusion::sql::sqlparser::ast::{Distinct, Expr, OrderByKind, Query, SelectItem, SetExpr, Value};

/// Makes each such key point at its column.
pub(crate) fn repair(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    // Its keys must be those of `ON`, as they are written.
    if matches!(select.distinct, Some(Distinct::On(_))) {
        return;
    }
    // A name alone means the selected column of that name, and a number its place.
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        if let Some(column) = column_of(&key.expr, &select.projection) {
            key.expr = column;
        }
    }
}

/// The number of the item that is this expression, or its alias after an item that may stand for several columns.
fn column_of(key: &Expr, items: &[SelectItem]) -> Option<Expr> {
    let place = items.iter().position(|item| expression(item) == Some(key))?;
    if items[..=place].iter().all(|item| expression(item).is_some_and(|expr| !is_unnest(expr))) {
        return Some(Expr::value(Value::Number((place + 1).to_string(), false)));
    }
    if let SelectItem::ExprWithAlias { alias, .. } = &items[place] {
        Some(Expr::Identifier(alias.clone()))
    } else {
        None
    }
}

fn expression(item: &SelectItem) -> Option<&Expr> {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item { Some(expr) } else { None }
}

fn is_unnest(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_unnest(inner),
        Expr::Function(call) => call.name.to_string().eq_ignore_ascii_case("unnest"),
        _ => false,
    }
}
