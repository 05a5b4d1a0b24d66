//! The tables that a statement reads, known before it is planned.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{TableFactor, VisitorMut};

use super::unbatch::unbatched;
use super::{Report, parse, prepare_syntax};
use crate::repairs::syntax::visit;

/// Those without a schema's name, and neither CTEs nor table functions.
pub fn table_names(state: &SessionState, text: &str) -> Result<Vec<String>> {
    struct Unwrap;

    impl VisitorMut for Unwrap {
        type Break = Infallible;

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
            while let Some(inner) = unbatched(table) {
                *table = inner;
            }
            ControlFlow::Continue(())
        }
    }
    let mut statement = parse(state, text)?;
    Report::take(&mut statement)?;
    let mut statement = prepare_syntax(state, statement, false)?;
    let Ok(()) = visit(&mut statement, &mut Unwrap);
    let bare = |table| match table {
        TableReference::Bare { table } if !state.table_functions().contains_key(&*table) => Some(table.to_string()),
        _ => None,
    };
    Ok(state.resolve_table_references(&statement)?.into_iter().filter_map(bare).collect())
}
