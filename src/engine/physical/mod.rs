//! Physical rules, each with the operators that it adds.

mod batch_size;
mod flow;
mod guarded_filters;
mod guarded_projections;
mod keep_order;
mod large_sort;
mod memory_tables;
mod ordered_merge;
mod own_rows;
mod shared_groups;
mod unprinted;
mod wide_batches;
mod yielding;

pub(crate) use batch_size::{SizeBatches, passes_rows_on};
pub(crate) use flow::Flow;
pub(crate) use guarded_filters::GuardFilters;
pub(crate) use guarded_projections::guarding_projections;
pub(crate) use keep_order::{KeepOrder, in_one_order};
pub(crate) use large_sort::SortLargeRows;
pub(crate) use memory_tables::AdoptMemoryTables;
pub(super) use own_rows::owned;
pub(crate) use own_rows::{CopyInsertedRows, owned_batch};
pub(crate) use shared_groups::ShareGroups;
pub(crate) use unprinted::UnprintConstants;
pub(crate) use wide_batches::WidenBatches;
pub(crate) use yielding::YieldAfterJoins;

#[cfg(feature = "cluster")]
pub(super) use unprinted::Unprinted;
#[cfg(feature = "cluster")]
pub(crate) use {batch_size::BatchSizeExec, large_sort::LargeSortExec, ordered_merge::OrderedMergeExec};

type Rule = std::sync::Arc<dyn datafusion::physical_optimizer::PhysicalOptimizerRule + Send + Sync>;
