//! Changes a statement between parsing and planning.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{Expr, visit_expressions_mut};

/// Offers every expression to `change`, the innermost first, until it fails.
pub(super) fn change_expressions<E>(
    statement: &mut Statement,
    change: &mut dyn FnMut(&mut Expr) -> Result<(), E>,
) -> Result<(), E> {
    let visit = |expr: &mut Expr| change(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    let flow = match statement {
        Statement::Statement(statement) => visit_expressions_mut(statement, visit),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            visit_expressions_mut(query, visit)
        }
        Statement::Explain(explain) => return change_expressions(&mut explain.statement, change),
        _ => ControlFlow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}
