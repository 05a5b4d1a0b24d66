//! Copies elements that are picked one by one.

use std::mem::MaybeUninit;

use super::walk::Walk;
use super::{Cell, View};

/// At each position of the two views, writes a run: the elements that lie at `offsets` from that position.
pub fn take_runs<T: Cell>(source: &[T], from: &View, offsets: &[isize], target: &mut [MaybeUninit<T>], to: &View) {
    let Some(mut walk) = Walk::new(from, to, |axis| axis.to) else { return };
    let inner = walk.take_innermost();
    walk.for_each(|from, to| {
        for position in 0..inner.size as isize {
            let from = from + position * inner.from;
            for (cell, offset) in target[(to + position * inner.to) as usize..][..offsets.len()].iter_mut().zip(offsets)
            {
                cell.write(source[(from + offset) as usize]);
            }
        }
    });
}

/// Writes all of `target`, which is row-major with the shape of `from`, as `indices` is. Each element lies
/// `offset(index)` from its position in `from`. The error is the first index that has no offset.
pub fn gather<T: Cell>(
    source: &[T],
    from: &View,
    indices: &[i64],
    offset: impl Fn(i64) -> Option<isize>,
    target: &mut [MaybeUninit<T>],
) -> Result<(), i64> {
    let to = View::dense(0, from.shape().iter().copied());
    let Some(mut walk) = Walk::new(from, &to, |axis| axis.to) else { return Ok(()) };
    let (inner, mut outcome) = (walk.take_innermost(), Ok(()));
    walk.for_each(|from, to| {
        for position in 0..inner.size as isize {
            let to = (to + position * inner.to) as usize;
            match offset(indices[to]) {
                Some(offset) => _ = target[to].write(source[(from + position * inner.from + offset) as usize]),
                None => outcome = outcome.and(Err(indices[to])),
            }
        }
    });
    outcome
}
