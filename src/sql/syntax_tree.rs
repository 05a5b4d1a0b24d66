//! Changes a statement between parsing and planning.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, Ident, JoinOperator, ObjectNamePart, Query, Select, SelectFlavor, SelectItem, TableFactor,
    TableFunctionArgs, Value, VisitorMut,
};

use crate::render::secrets::shown;
use crate::repairs::syntax::visit;
use crate::repairs::{column_numbers, ignored_clauses, repeated_sort_keys, using_joins};

/// Makes `FROM t` mean `SELECT * FROM t`, where DataFusion 55 would select no column, and `FROM 'path'` read a store.
/// The repairs that work on syntax get their turn too.
pub(crate) fn prepare_syntax(
    state: &SessionState,
    mut statement: Statement,
    keys_in_where: bool,
) -> Result<Statement, DataFusionError> {
    struct Prepare {
        keys_in_where: bool,
        folds_case: bool,
    }

    fn flow(outcome: Result<(), DataFusionError>) -> ControlFlow<DataFusionError> {
        outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    impl VisitorMut for Prepare {
        type Break = DataFusionError;

        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
            repeated_sort_keys::repair(query, self.folds_case);
            flow(ignored_clauses::check_query(query))
        }

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
            column_numbers::in_order(query);
            ControlFlow::Continue(())
        }

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
            if select.flavor == SelectFlavor::FromFirstNoSelect {
                select.flavor = SelectFlavor::Standard;
                select.projection = vec![SelectItem::Wildcard(Default::default())];
            }
            for join in select.from.iter_mut().flat_map(|tables| &mut tables.joins) {
                match &join.join_operator {
                    JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
                    JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
                    _ => {}
                }
            }
            select.from.iter_mut().for_each(|tables| using_joins::bracket(tables, false));
            if self.keys_in_where {
                using_joins::bracket_condition(select);
            }
            flow(column_numbers::in_distinct_on(select).and_then(|()| ignored_clauses::check_select(select)))
        }

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<DataFusionError> {
            if let TableFactor::NestedJoin { table_with_joins, .. } = table {
                using_joins::bracket(table_with_joins, true);
            }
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
    check_target(&statement)?;
    visit(
        &mut statement,
        &mut Prepare { keys_in_where, folds_case: state.config_options().sql_parser.enable_ident_normalization },
    )
    .map(|()| statement)
}

/// DataFusion would take the query for a part of the extension, and print it.
fn check_target(statement: &Statement) -> Result<(), DataFusionError> {
    match statement {
        Statement::CopyTo(copy) if shown(&copy.target) != copy.target => {
            plan_err!("{}: COPY cannot write to a URL with a query or a password", shown(&copy.target))
        }
        Statement::Explain(explain) => check_target(&explain.statement),
        _ => Ok(()),
    }
}
