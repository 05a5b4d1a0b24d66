//! Physical rules, each with the operators that it adds.

mod batch_size;
mod compute;
mod crew;
mod flow;
mod join_sides;
mod keep_order;
mod large_sort;
mod memory_tables;
mod ordered_merge;
mod own_rows;
mod pairs;
mod shared_groups;
mod straight;
mod totals;
mod unnest;
mod wide_batches;

pub(crate) use batch_size::{SizeBatches, UNKNOWN_ROW_BYTES, field_bytes, row_bytes};
pub(crate) use compute::ComputeExec;
pub(crate) use flow::{Flow, passes_rows_on};
pub(crate) use join_sides::{BuildOnFewerBytes, SortLargeJoins, UNKNOWN_ROWS};
pub(crate) use keep_order::{KeepOrder, in_one_order};
pub(crate) use large_sort::SortLargeRows;
pub(crate) use memory_tables::AdoptMemoryTables;
pub(crate) use own_rows::{CopyInsertedRows, owned_batch};
pub(crate) use pairs::MultiplyPairs;
pub(crate) use shared_groups::{ShareGroups, room_for_shared_groups};
pub(crate) use straight::unless_straight;
pub(crate) use totals::TotalsExec;
pub(crate) use unnest::UnnestNumbers;
pub(crate) use wide_batches::WidenBatches;

#[cfg(feature = "cluster")]
pub(crate) use {
    batch_size::BatchSizeExec, large_sort::LargeSortExec, ordered_merge::OrderedMergeExec, unnest::TensorUnnestExec,
};
