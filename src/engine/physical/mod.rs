//! Physical rules: stored order, and batches sized by bytes.

mod batch_size;
mod keep_order;
mod ordered_merge;

pub(crate) use batch_size::{SizeBatches, passes_rows_on};
pub(crate) use keep_order::{AdoptMemoryTables, KeepOrder};
