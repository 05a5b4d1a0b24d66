//! The size of an array's rows, and how many of them make a batch.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use super::Lists;

/// The size that batches aim for: large enough to hide the cost of each, small enough to stay in cache.
pub const BATCH_BYTES: usize = 4 << 20;

/// The most rows in a batch where nothing gathers rows. At 8,192 small ones, each batch's fixed cost would show.
pub const MOST_SMALL_ROWS: usize = 1 << 17;

/// How many rows of this size make a batch, if at most `most` may.
pub fn rows_in_batch(row_bytes: usize, most: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, most)
}

/// The bytes of the rows of `array` itself, and not of the larger buffers that it may be a slice of.
pub fn referenced_bytes(array: &dyn Array) -> usize {
    if let Some(lists) = Lists::of(array) {
        return referenced_bytes(&lists.used_values());
    }
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| referenced_bytes(column)).sum(),
        // Kernels give each a byte.
        DataType::Boolean => array.len(),
        // Their slices share buffers, which Arrow would count in full.
        DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) => 16 * array.len(),
        _ => array.to_data().get_slice_memory_size().unwrap_or_default(),
    }
}
