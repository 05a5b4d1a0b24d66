//! Arrow arrays as rows of strided views, and back.

mod bytes;
mod extents;
mod lists;
mod moves;
mod nested;
mod output;
mod rewrite;
mod rows;
mod shapes;
mod stored;
mod tensors;

pub use bytes::referenced_bytes;
pub use extents::{Extents, checked_count};
pub use lists::{Lists, list_of, with_nulls};
pub use moves::{Move, OPEN_END, resolve_slice};
pub use nested::{flatten, nest, nested_type};
pub use output::{Target, produce};
pub use rewrite::Rewrite;
pub use rows::{Rows, row_count};
pub use shapes::Shapes;
pub use stored::Stored;
pub use tensors::{Tensors, describe_cell};
