//! The registry's operations inside DataFusion, and the rules that keep a tensor's type alive through a query.

mod accumulators;
mod builder;
mod call;
mod comparable;
mod constants;
mod cores;
mod internal;
mod negation;
mod opaque;
mod operators;
mod parameters;
mod physical;
mod planners;
#[cfg(feature = "cluster")]
pub(crate) mod portable;
mod relations;
mod rules;
mod settings;
mod sliding;
mod syntax_tree;
mod udaf;
mod udf;
mod unbatch;

pub use builder::{DataFusion, TensorExt};
pub(crate) use comparable::with_plain_floats;
pub(crate) use constants::constant_of;
pub(crate) use internal::Internal;
pub(crate) use negation::{is_refused_negation, rewrite_negations};
pub(crate) use opaque::OpaqueVariable;
pub use parameters::{Parameter, Parameters};
pub(crate) use physical::{
    AdoptMemoryTables, CopyInsertedRows, Flow, GuardFilters, KeepOrder, ShareGroups, SizeBatches, SortLargeRows,
    UnprintConstants, WidenBatches, YieldAfterJoins, guarding_projections, in_one_order, owned_batch, passes_rows_on,
};
#[cfg(feature = "cluster")]
pub(crate) use physical::{BatchSizeExec, LargeSortExec, OrderedMergeExec};
pub(crate) use planners::TensorSyntax;
pub(crate) use relations::Relations;
pub(crate) use rules::{Finish, Guard, Prepare, PruneUnbatch, keep_tagged, shielded};
pub(crate) use settings::Settings;
pub(crate) use syntax_tree::{prepare_syntax, visit};
pub(crate) use udaf::aggregate_udf;
pub(crate) use udf::scalar_udf;
pub(crate) use unbatch::FindTable;
