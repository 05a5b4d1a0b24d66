//! What a tensor is: its dtype and dimensions, their notation, and how Arrow fields carry them.

mod canonical;
mod column_type;
mod constant;
mod coords;
mod coords_text;
mod describe;
mod dim;
mod dtype;
mod labels;
mod notation;
mod pattern;
mod region;
mod spec;
mod tag;
mod tensor_type;
pub mod times;

pub use column_type::{ColumnType, Compact, SPARSE_PARTS, children, list_child};
pub use constant::Constant;
pub use coords::{Coords, Point, Scale};
pub use describe::{UNREADABLE_KEY, describe};
pub use dim::Dim;
pub use dtype::DType;
pub use labels::Labels;
pub use pattern::Pattern;
pub(crate) use pattern::{ELLIPSIS, Group};
pub use region::{Cut, Region};
pub use spec::{Content, Spec};
pub(crate) use spec::{DimSpec, End};
pub use tag::TAG_PREFIX;
pub use tensor_type::TensorType;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The most elements in one row's tensor, and the largest size of a dimension. Arrow counts both in 32 bits.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most elements in a sparse tensor, with its zeros. [`MAX_ELEMENTS`] limits those that it keeps.
pub const MAX_SPARSE_ELEMENTS: usize = 1 << 56;

/// The most labels or coordinates on one dimension.
pub const MAX_LABELS: usize = 1 << 22;

/// The deepest nesting of structs, lists and maps that is searched for tensors.
pub const MAX_NESTING: usize = 64;

/// The number of elements of a shape, or `None` if it or any of its sizes passes [`MAX_ELEMENTS`].
///
/// Sizes of 0 count as 1 towards the limit, so that the strides of an empty tensor cannot overflow either.
pub fn element_count(shape: impl IntoIterator<Item = usize>) -> Option<usize> {
    count_within(shape, MAX_ELEMENTS)
}

/// The same under another limit on the product.
#[inline]
pub fn count_within(shape: impl IntoIterator<Item = usize>, most: usize) -> Option<usize> {
    let (mut bound, mut empty) = (1usize, false);
    for size in shape {
        empty |= size == 0;
        bound = bound.checked_mul(size.max(1)).filter(|&count| count <= most && size <= MAX_ELEMENTS)?;
    }
    Some(if empty { 0 } else { bound })
}

/// The axes in the order of their places. For a permutation, this is its inverse.
pub fn order_by_place(places: &[usize]) -> Vec<usize> {
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    order
}
