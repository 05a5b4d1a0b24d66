//! The size of an array's rows.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use super::Lists;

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
