//! What a scan needs of each file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use tensql_core::column::Rewrite;
use tensql_core::{Result, fault};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a format reads at once: a record batch or a row group.
pub(super) struct Unit {
    pub rows: usize,
    /// The decoded size of each column.
    pub bytes: Vec<usize>,
    /// Whether it is read in place as one batch, so that threads can share out its rows.
    pub in_place: bool,
}

pub(super) trait Reader: Send + Sync {
    fn schema(&self) -> SchemaRef;
    fn units(&self) -> &[Unit];

    /// Some columns of a unit, in ascending order. `batch_rows` is a wish, for formats that decode row by row.
    fn read(&self, unit: usize, columns: &[usize], batch_rows: usize) -> Result<Batches>;
}

/// One file, and how its columns become the table's.
pub(super) struct Shard {
    /// What messages call it.
    pub name: String,
    pub reader: Arc<dyn Reader>,
    pub columns: Vec<Rewrite>,
}

/// A file's contents, mapped into memory.
pub(super) fn map_file(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(|error| fault!("{error}"))?;
    // SAFETY: the mapping is read-only. It would change under us only if another program wrote to the file in place
    // while it is open, which the manual rules out, as those of pyarrow and `datasets` do.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.map_err(|error| fault!("{error}"))?;
    Ok(Bytes::from_owner(mapping))
}

/// Runs a decoder of untrusted bytes. Arrow's panic on some kinds of damage, which must reach the user as an error.
pub(super) fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(fault!("the file is damaged")))
}
