//! Picks elements by position.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::take;

use crate::Result;
use crate::column::{Move, Stored, Tensors, flatten, nest, produce};

pub(super) fn gather(source: &Tensors, axis: usize, positions: &[usize]) -> Result<Tensors> {
    // SAFETY: the loop writes the target's whole slice at each position of the axis.
    unsafe {
        produce(
            source.dtype(),
            source.rank(),
            source.rows(),
            |row, shape| {
                shape.copy_from_slice(source.row_view(row).shape());
                shape[axis] = positions.len();
                Ok(())
            },
            |rows, target| {
                let whole = source.view(rows);
                for (slot, &position) in positions.iter().enumerate() {
                    let (mut from, mut to) = (whole, target.view());
                    from.select(axis + 1, position);
                    to.select(axis + 1, slot);
                    target.copy(source, &from, &to);
                }
                Ok(())
            },
        )
    }
}

/// Swaps the first of `rank` levels of nested lists with another. The items may be of any type, and may be null.
pub fn swap_list_axes(lists: &ArrayRef, rank: usize, axis: usize) -> Result<ArrayRef> {
    let items = flatten(lists, &vec![None; rank])?;
    let positions = Arc::new(UInt64Array::from_iter_values(0..items.values.len() as u64));
    let mut order: Vec<_> = (0..rank).collect();
    order.swap(0, axis);
    let swapped =
        Tensors::load(Stored { values: positions, ..items.clone() })?.moved(Move::Permute(order)).into_stored()?;
    nest(&Stored { values: take(&items.values, &swapped.values, None)?, ..swapped })
}
