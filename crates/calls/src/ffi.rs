//! Takes over an array that Polars has exported.

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::DataType;
use arrow::ffi::{FFI_ArrowArray, from_ffi_and_data_type};
use tensql_core::Result;
use tensql_core::types::children;

/// As arrow-rs imports an array, but for columns of the type `Null`: Polars gives those an empty buffer, where the C
/// Data Interface has none, and arrow-rs refuses it.
///
/// # Safety
///
/// `array` must otherwise be a valid array of this type.
pub unsafe fn import_array(mut array: FFI_ArrowArray, data_type: &DataType) -> Result<ArrayRef> {
    let mut left = vec![(&raw mut array, data_type)];
    while let Some((array, data_type)) = left.pop() {
        // SAFETY: this is the array itself or one of its descendants, all of which are ours and valid.
        let array = unsafe { &mut *array };
        if data_type.is_null() {
            array.n_buffers = 0;
        }
        for (index, child) in children(data_type).iter().take(array.n_children as usize).enumerate() {
            // SAFETY: `index` is below the number of children.
            left.push((unsafe { *array.children.add(index) }, child.data_type()));
        }
    }
    // SAFETY: the caller vouches for the array.
    Ok(make_array(unsafe { from_ffi_and_data_type(array, data_type.clone()) }?))
}
