//! Contexts, their tables, and the statements that run in them.

mod context;
mod statement;
mod tables;
mod waiting;

pub use context::{new_context, register, runtime_builder};
pub(crate) use statement::plan_statement;
pub use statement::{execute_resolved, plan_text, resolve, sql, start_plan, with_compact_results, with_tagged_results};
pub use tables::replace_table;
pub use waiting::{memory_limit, wait};
