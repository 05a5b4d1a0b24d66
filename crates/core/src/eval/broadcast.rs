//! Writes out an operand at the full shape of a result.

use crate::Result;
use crate::column::{Rows, Tensors, produce};

/// `source`, dense, with its axes of size 1 repeated to what `shape` sets. All its other sizes must be those.
pub(super) fn broadcast(
    source: &Tensors,
    rows: &Rows,
    shape: impl FnMut(usize, &mut [usize]) -> Result<()>,
) -> Result<Tensors> {
    // SAFETY: the copy writes the whole target.
    unsafe {
        produce(source.dtype(), source.rank(), rows, shape, |rows, target| {
            let (mut from, to) = (source.view(rows), target.view());
            for (axis, &size) in to.shape().iter().enumerate() {
                if from.shape()[axis] == 1 {
                    from.stretch(axis, size);
                }
            }
            target.copy(source, &from, &to);
            Ok(())
        })
    }
}
