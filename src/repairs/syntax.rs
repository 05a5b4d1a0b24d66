//! What the repairs of SQL's text share: ways to visit and read a statement before it is planned.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{Expr, VisitMut, VisitorMut};

pub(crate) fn visit<V: VisitorMut>(statement: &mut Statement, visitor: &mut V) -> Result<(), V::Break> {
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        _ => ControlFlow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Offers every expression to `change`, the innermost first, until it fails.
pub(crate) fn change_expressions<E>(
    statement: &mut Statement,
    change: &mut dyn FnMut(&mut Expr) -> Result<(), E>,
) -> Result<(), E> {
    struct Change<'a, E>(&'a mut dyn FnMut(&mut Expr) -> Result<(), E>);

    impl<E> VisitorMut for Change<'_, E> {
        type Break = E;

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<E> {
            self.0(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        }
    }
    visit(statement, &mut Change(change))
}

/// Such a selected item may stand for several columns.
pub(super) fn is_unnest(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_unnest(inner),
        Expr::Function(call) => call.name.to_string().eq_ignore_ascii_case("unnest"),
        _ => false,
    }
}
