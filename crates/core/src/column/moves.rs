//! Changes to each row's view that move no element.

use std::sync::Arc;

use super::{Rows, Shapes, Tensors};
use crate::kernels::View;

/// Stands for an open end of a slice.
pub const OPEN_END: i64 = i64::MIN;

/// Axes count from the tensor's first. Operands are an `int64` for each row, and are known to be valid.
#[derive(Debug, Clone)]
pub enum Move {
    Permute(Vec<usize>),
    /// Adds an axis of size 1.
    Insert(usize),
    /// Keeps one position of an axis, and removes the axis.
    Select(usize, Arc<Tensors>),
    /// Adds an axis of the given size, along which the tensor repeats.
    Repeat(usize, Arc<Tensors>),
    /// A Python slice: start, stop and step.
    Slice(usize, Arc<[Tensors; 3]>),
    /// Splits an axis into several. One size may be left to follow from the rest.
    Split(usize, Vec<Option<usize>>),
    /// Merges this many neighbouring axes, whose strides allow it.
    Merge(usize, usize),
    /// Gives each row its shape here, by repeating axes of size 1. All other sizes are those already, and the rows
    /// include the tensors' own nulls.
    Stretch(Arc<Shapes>),
}

impl Move {
    pub(super) fn rows_after(&self, rows: Rows) -> Rows {
        match self {
            Self::Select(_, operand) | Self::Repeat(_, operand) => rows.and(&operand.per_row()),
            Self::Slice(_, bounds) => bounds.iter().fold(rows, |rows, bound| rows.and(&bound.per_row())),
            Self::Stretch(shapes) => shapes.rows.clone(),
            _ => rows,
        }
    }

    pub(super) fn rank_after(&self, rank: usize) -> usize {
        match self {
            Self::Permute(_) | Self::Slice(..) | Self::Stretch(_) => rank,
            Self::Insert(_) | Self::Repeat(..) => rank + 1,
            Self::Select(..) => rank - 1,
            Self::Split(_, sizes) => rank + sizes.len() - 1,
            Self::Merge(_, count) => rank + 1 - count,
        }
    }

    /// Changes the view of a block that starts at `row`, and whose first axis is the rows.
    #[inline]
    pub(super) fn apply(&self, view: &mut View, row: usize) {
        match self {
            Self::Permute(order) => view.permute(1, order),
            Self::Insert(axis) => view.insert(axis + 1, 1),
            Self::Repeat(axis, size) => view.insert(axis + 1, size.int(row) as usize),
            Self::Select(axis, index) => {
                let index = index.int(row);
                view.select(axis + 1, if index < 0 { index + view.shape()[axis + 1] as i64 } else { index } as usize);
            }
            Self::Slice(axis, bounds) => {
                let bounds = bounds.each_ref().map(|bound| bound.int(row));
                let (start, size, step) = resolve_slice(view.shape()[axis + 1], bounds);
                view.slice(axis + 1, start, size, step);
            }
            Self::Split(axis, sizes) => {
                let rest = view.shape()[axis + 1].checked_div(sizes.iter().flatten().product()).unwrap_or(0);
                view.split(axis + 1, sizes.iter().map(|size| size.unwrap_or(rest)));
            }
            Self::Merge(axis, count) => view.merge(axis + 1, *count),
            Self::Stretch(shapes) => {
                for (axis, &size) in (1..).zip(shapes.of(row)) {
                    if view.shape()[axis] != size {
                        view.stretch(axis, size);
                    }
                }
            }
        }
    }
}

/// The first position, the number of positions and the step of a Python slice over `size` positions.
pub fn resolve_slice(size: usize, [start, stop, step]: [i64; 3]) -> (usize, usize, isize) {
    let size = size as i64;
    let step = if step == OPEN_END { 1 } else { step.clamp(-size.max(1), size.max(1)) };
    let (lowest, highest) = if step < 0 { (-1, size - 1) } else { (0, size) };
    let place = |bound: i64, open: i64| match bound {
        OPEN_END => open,
        _ if bound < 0 => (bound + size).max(lowest),
        _ => bound.min(highest),
    };
    let (first, last) = if step < 0 { (highest, lowest) } else { (lowest, highest) };
    let (start, stop) = (place(start, first), place(stop, last));
    let count = usize::try_from((stop - start) * step.signum()).unwrap_or(0).div_ceil(step.unsigned_abs() as usize);
    (if count == 0 { 0 } else { start as usize }, count, step as isize)
}
