//! Physical rules: stored order, and batches sized by bytes.

mod batch_size;
mod keep_order;
mod ordered_merge;

pub(crate) use batch_size::SizeBatches;
pub(crate) use keep_order::{AdoptMemoryTables, KeepOrder};
