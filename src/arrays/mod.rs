//! Tensor columns as `ndarray` views, row closures over them, and padded batches.

mod batches;
mod element;
mod tensor_array;
mod udf;

pub use batches::{Batch, batches, count_batches};
pub use element::Element;
pub use tensor_array::TensorArray;
pub use udf::{map_rows, map_rows_with_indices};
