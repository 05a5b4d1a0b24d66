//! Changes a statement between parsing and planning.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, Ident, ObjectNamePart, Select, SelectFlavor, SelectItem, TableFactor, TableFunctionArgs, Value,
    VisitMut, VisitorMut,
};

fn visit<V: VisitorMut>(statement: &mut Statement, visitor: &mut V) -> Result<(), V::Break> {
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        _ => ControlFlow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Offers every expression to `change`, the innermost first, until it fails.
pub(super) fn change_expressions<E>(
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

/// Makes `FROM t` mean `SELECT * FROM t`, where DataFusion 55 would select no column, and `FROM 'path'` read a store.
pub(crate) fn expand_shorthand(mut statement: Statement) -> Statement {
    struct Expand;

    impl VisitorMut for Expand {
        type Break = Infallible;

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
            if select.flavor == SelectFlavor::FromFirstNoSelect {
                select.flavor = SelectFlavor::Standard;
                select.projection = vec![SelectItem::Wildcard(Default::default())];
            }
            ControlFlow::Continue(())
        }

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
            if let TableFactor::Table { name, args: args @ None, .. } = table
                && let [ObjectNamePart::Identifier(Ident { value: path, quote_style: Some('\''), .. })] = &name.0[..]
            {
                let path = FunctionArg::Unnamed(Expr::value(Value::SingleQuotedString(path.clone())).into());
                (*name, *args) =
                    (Ident::new("read_tensors").into(), Some(TableFunctionArgs { args: vec![path], settings: None }));
            }
            ControlFlow::Continue(())
        }
    }
    let Ok(()) = visit(&mut statement, &mut Expand);
    statement
}
