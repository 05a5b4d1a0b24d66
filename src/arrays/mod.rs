//! Tensor columns as `ndarray` views, and row closures over them.

mod element;
mod tensor_array;
mod udf;

pub use element::Element;
pub use tensor_array::TensorArray;
pub use udf::{map_rows, map_rows_with_indices};
