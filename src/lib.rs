//! Named tensors as a column type in DataFusion.
//!
//! [`register`] adds the functions to a context, and [`TensorExt`] gives them to expressions as methods.
//! `docs/rust.md` is the guide, with examples.

#![warn(missing_docs)]

mod arrays;
mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod cores;
mod error;
mod files;
mod functions;
mod loader;
mod memory;
mod plan;
mod render;
mod repairs;
mod session;
mod sql;
mod store;

pub use arrays::{Batch, Element, TensorArray, batches, count_batches, map_rows, map_rows_with_indices};
pub use functions::{DataFusion, TensorExt};
pub use loader::{BatchOptions, PadValue, Position};
pub use memory::Allocator;
pub use render::messages::error_message;
pub use session::{register, resolve, sql};
pub use store::{ReadOptions, TensorTable};
pub use tensql_core::Error as ParseError;
pub use tensql_core::ops::IntoArg;
pub use tensql_core::types::{Coords, DType, Dim, Labels, TensorType};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// The tensor methods of an expression, which [`TensorExt::tensor`] gives.
pub type TensorExpr = tensql_core::ops::Builder<functions::DataFusion>;

/// The type of a field of tensors: `None` for any other field, and an error if its metadata is malformed.
pub fn tensor_type(field: &arrow::datatypes::Field) -> datafusion::error::Result<Option<TensorType>> {
    Ok(tensql_core::types::ColumnType::declared(field).map_err(error::planning)?.map(|column| column.tensor))
}

/// A context with tensql in it that sends its queries to the scheduler at `url`, such as `df://localhost:50050`.
///
/// It fails at once if no scheduler of this version answers there. It needs the feature `cluster`.
#[cfg(feature = "cluster")]
pub async fn connect(url: &str) -> datafusion::error::Result<datafusion::prelude::SessionContext> {
    cluster::attach(session::new_context(None, None)?, url, cluster::Reach::Stores).await
}

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Guide;

/// For tensql's own command, Python package and tests. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::run;
    #[cfg(feature = "cluster")]
    pub use crate::cluster::{Key, Reach, attach};
    pub use crate::files::batches::cut;
    pub use crate::files::parse_bytes;
    pub use crate::loader::RowReader;
    pub use crate::loader::{Dense, Loader, Objects, Pass, Seed, Share, Value, by_column, whole_columns};
    pub use crate::render::progress::with_progress;
    pub use crate::render::{Detail, render_column, render_table};
    pub use crate::session::replace_table;
    pub use crate::session::{execute_resolved, plan_text, start_plan, with_compact_results, with_tagged_results};
    pub use crate::session::{memory_limit, new_context, runtime_builder, wait};
    pub use crate::sql::{Parameter, Parameters, table_names};
    pub use crate::store::StoreWriter;
    pub use crate::store::load_yaml;
    pub use crate::store::{GivenCoords, given_coords, read_bytes};

    /// The attributes of a resolved plan's columns and dimensions, and of the whole.
    pub fn notes_of(plan: &datafusion::logical_expr::LogicalPlan) -> crate::files::grid::attributes::Notes {
        crate::store::notes_of(plan, crate::functions::internal::Internal::recoded)
    }
}
