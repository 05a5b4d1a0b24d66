//! What tensql adds to SQL's syntax: parameters, operators, subscripts, `unbatch` and reports.

mod depth;
mod expressions;
mod insert;
mod parameters;
mod relations;
mod reports;
mod spelling;
mod syntax_tree;
mod table_names;
mod unbatch;

pub(crate) use expressions::TensorSyntax;
pub(crate) use insert::{check_unlisted_columns, plan_insert};
pub use parameters::{Parameter, Parameters};
pub(crate) use relations::Relations;
pub(crate) use reports::Report;
pub(crate) use spelling::{parse, parse_script};
pub(crate) use syntax_tree::prepare_syntax;
pub use table_names::table_names;
pub(crate) use unbatch::FindTable;
