//! Loops over the kept elements of sparse tensors.

use std::ops::{BitAnd, BitOr};

use super::{Cell, Isa, View, merge_axes};

/// The elements that are tested for zeros at once.
const TESTED: usize = 32;

/// Appends where each of some elements lies in a view. They are given by their row-major positions in its shape, which
/// ascend, so that most follow the one before on the last axis.
pub fn locate(view: &View, positions: &[i64], places: &mut Vec<isize>) {
    let axes = view.shape().iter().copied().zip(view.strides().iter().copied());
    let mut axes: Vec<_> = axes.filter(|&(size, _)| size != 1).collect();
    let count = merge_axes(&mut axes, |axis| &mut axis.0, |axis| [axis.1]);
    let (&(size, stride), outer) = axes[..count].split_last().unwrap_or((&(1, 0), &[]));
    let (mut line_start, mut line_place) = (0, view.offset);
    places.extend(positions.iter().map(|&position| {
        let position = position as usize;
        if position - line_start >= size {
            let mut line = position / size;
            (line_start, line_place) = (line * size, view.offset);
            for &(size, stride) in outer.iter().rev() {
                (line, line_place) = (line / size, line_place + (line % size) as isize * stride);
            }
        }
        line_place + (position - line_start) as isize * stride
    }));
}

/// Appends the positions of the cells that have any of these bits.
pub fn find_nonzero<T: Cell + BitAnd<Output = T> + BitOr<Output = T>>(cells: &[T], bits: T, found: &mut Vec<i64>) {
    Isa::best().run(
        #[inline(always)]
        || {
            for (cells, first) in cells.chunks(TESTED).zip((0..).step_by(TESTED)) {
                if cells.iter().fold(T::default(), |any, &cell| any | cell) & bits != T::default() {
                    found.extend(
                        cells.iter().zip(first..).filter(|(cell, _)| **cell & bits != T::default()).map(|(_, at)| at),
                    );
                }
            }
        },
    );
}

/// Whether every cell has one of these bits.
pub fn all_nonzero<T: Cell + BitAnd<Output = T>>(cells: &[T], bits: T) -> bool {
    Isa::best().run(
        #[inline(always)]
        || cells.iter().fold(true, |all, &cell| all & (cell & bits != T::default())),
    )
}

/// Whether each position is above the one before, and all lie in `0..count`.
pub fn ascend_below(positions: &[i64], count: usize) -> bool {
    let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else { return true };
    let ascend = Isa::best().run(
        #[inline(always)]
        || positions.iter().zip(&positions[1..]).fold(true, |all, (before, after)| all & (before < after)),
    );
    ascend && first >= 0 && (last as usize) < count
}

/// Adds `factor` times each of the cells that lie `step` apart to the sums.
#[inline(always)]
pub fn add_scaled<T: Cell + Into<f64>>(sums: &mut [f64], factor: f64, cells: &[T], first: isize, step: isize) {
    if step == 1 {
        let cells = &cells[first as usize..][..sums.len()];
        sums.iter_mut().zip(cells).for_each(|(sum, &cell)| *sum += factor * cell.into());
    } else {
        sums.iter_mut().zip(0..).for_each(|(sum, at)| *sum += factor * cells[(first + at * step) as usize].into());
    }
}
