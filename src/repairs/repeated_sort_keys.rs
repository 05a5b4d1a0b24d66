//! A sort key that repeats a selected expression is planned afresh, among the selected names.
//!
//! - Shown by: `SELECT -a AS a FROM t ORDER BY -a`, which negates twice and so sorts backwards. After
//!   `SELECT DISTINCT`, such a key is refused.
//! - Upstream: none is known.
//! - It can go when DataFusion looks for the whole key in the select list first.

use std::ops::ControlFlow;

use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Ident, ObjectNamePart, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, Value,
    VisitMut, VisitorMut,
};

use super::syntax::is_unnest;

/// Makes each such key point at its column. `folds_case` is whether names without quotes are in any letter case.
pub(crate) fn repair(query: &mut Query, folds_case: bool) {
    let (SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    // Its keys must be those of `ON`, as they are written.
    if matches!(select.distinct, Some(Distinct::On(_))) {
        return;
    }
    let (mut speller, mut columns) =
        (Speller { names: IdentNormalizer::new(folds_case), table: only_table(select) }, None);
    for key in keys {
        let wanted = speller.plain(&key.expr);
        // A name alone means the selected column of that name, and a number its place.
        if matches!(wanted, Expr::Identifier(_) | Expr::Value(_)) {
            continue;
        }
        let columns = columns.get_or_insert_with(|| {
            Vec::from_iter(computed(select).into_iter().map(|(expr, column)| (speller.plain(expr), column)))
        });
        if let Some((_, column)) = columns.iter().find(|(expr, _)| *expr == wanted) {
            key.expr = column.clone();
        }
    }
}

/// The selected expressions, each with the number of its column. After an item that may stand for several columns,
/// only an alias can point at one.
fn computed(select: &Select) -> Vec<(&Expr, Expr)> {
    let (mut found, mut has_place) = (Vec::new(), true);
    for (place, item) in (1_usize..).zip(&select.projection) {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (Some(expr), None),
            SelectItem::ExprWithAlias { expr, alias } => (Some(expr), Some(alias)),
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                let replaced = options.opt_replace.iter().flat_map(|replace| &replace.items);
                found.extend(replaced.map(|item| (&item.expr, Expr::Identifier(item.column_name.clone()))));
                (None, None)
            }
            _ => (None, None),
        };
        has_place &= expr.is_some_and(|expr| !is_unnest(expr));
        let number = has_place.then(|| Expr::value(Value::Number(place.to_string(), false)));
        found.extend(expr.zip(number.or_else(|| alias.cloned().map(Expr::Identifier))));
    }
    found
}

/// The name of the one table that is read, if there is no other.
fn only_table(select: &Select) -> Option<&Ident> {
    let [from] = &select.from[..] else { return None };
    match from.joins.is_empty().then_some(&from.relation)? {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// Spells expressions alike that differ only in brackets, letter case, quotes or the name of the only table.
struct Speller<'a> {
    names: IdentNormalizer,
    table: Option<&'a Ident>,
}

impl Speller<'_> {
    /// One with a subquery, where names have another scope, stays as it is.
    fn plain(&mut self, expr: &Expr) -> Expr {
        let mut plain = expr.clone();
        if VisitMut::visit(&mut plain, self).is_break() { expr.clone() } else { plain }
    }

    fn name(&self, name: &Ident) -> Ident {
        Ident::new(self.names.normalize(name.clone()))
    }
}

impl VisitorMut for Speller<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Nested(inner) => *expr = std::mem::replace(&mut **inner, Expr::value(Value::Null)),
            Expr::Identifier(name) => *name = self.name(name),
            Expr::CompoundIdentifier(names) => {
                names.iter_mut().for_each(|name| *name = self.name(name));
                if let [table, name] = &names[..]
                    && self.table.is_some_and(|only| self.name(only) == *table)
                {
                    *expr = Expr::Identifier(name.clone());
                }
            }
            Expr::Function(call) => {
                for part in &mut call.name.0 {
                    if let ObjectNamePart::Identifier(name) = part {
                        *name = self.name(name);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
