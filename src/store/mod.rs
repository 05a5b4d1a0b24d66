//! Tables of tensors, from files or from memory.

mod col_cfg;
mod format;
mod ipc;
mod locate;
mod memory;
mod morsels;
mod options;
mod parquet;
mod random;
mod scan;
mod shard;
mod sql;
mod table;

pub use options::ReadOptions;
pub use table::TensorTable;

pub(crate) use morsels::rows_in_batch;
pub(crate) use random::RandomAccess;
pub(crate) use scan::ScanExec;
pub(crate) use sql::{ReadTensors, StoredAsTensors};
