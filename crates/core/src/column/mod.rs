//! Arrow arrays as rows of strided views, and back.

mod batch;
mod bytes;
mod extents;
mod keys;
mod lists;
mod moves;
mod nested;
mod output;
mod pick;
mod pieces;
mod rewrite;
mod rows;
mod segments;
mod shapes;
mod sparse;
mod sparse_arrays;
mod stored;
mod tensors;

pub use batch::{batch_of, check_distinct};
pub use bytes::{BATCH_BYTES, MOST_SMALL_ROWS, referenced_bytes, rows_in_batch};
pub use extents::Extents;
pub(crate) use extents::checked_count;
pub use keys::{from_keys, to_keys};
pub use lists::{Lists, list_of, with_nulls};
pub use moves::Move;
pub(crate) use moves::{OPEN_END, resolve_slice};

pub use nested::{flatten, nest, nested_type};
pub(crate) use output::{Output, Target, produce};
pub use pick::pick_rows;
pub(crate) use pieces::{in_pieces, joined_pieces, may_expand};
pub use rewrite::{Rewrite, cast_exactly};
pub(crate) use rows::Rows;
pub use rows::row_count;
pub(crate) use segments::Segments;
pub(crate) use shapes::Shapes;
pub use sparse::Sparse;
pub(crate) use sparse::gathered;
pub use stored::Stored;
pub(crate) use tensors::describe_cell;
pub use tensors::{Tensors, plain_values};
