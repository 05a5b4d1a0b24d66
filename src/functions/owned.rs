//! Copies an array into buffers that nothing else refers to.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::datatypes::DataType;
use datafusion::common::scalar::copy_array_data;

pub(crate) fn owned(array: &ArrayRef) -> tensql_core::Result<ArrayRef> {
    /// Arrow's copy still shares a dictionary's values, and the long texts of views.
    fn unshare(copy: ArrayData) -> tensql_core::Result<ArrayData> {
        let children = match copy.data_type() {
            DataType::Utf8View => return Ok(make_array(copy).as_string_view().gc().into_data()),
            DataType::BinaryView => return Ok(make_array(copy).as_binary_view().gc().into_data()),
            DataType::Dictionary(..) => vec![unshare(copy_array_data(&copy.child_data()[0]))?],
            _ => copy.child_data().iter().cloned().map(unshare).collect::<Result<_, _>>()?,
        };
        Ok(if children.is_empty() { copy } else { copy.into_builder().child_data(children).build()? })
    }
    unshare(copy_array_data(&array.to_data())).map(make_array)
}
