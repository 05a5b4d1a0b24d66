//! Drives a strided copy: it walks two views of one shape in step, with as few axes as possible.

use super::View;
use super::view::{MAX_AXES, merge_axes};

/// One axis of a walk, with its stride in the view that is read and in the one that is written.
#[derive(Debug, Clone, Copy)]
pub(super) struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: isize,
}

const UNIT: Axis = Axis { size: 1, from: 1, to: 1 };

/// A kernel takes the innermost axes for its own loops, and [`Walk::for_each`] visits the rest.
pub(super) struct Walk {
    axes: [Axis; MAX_AXES],
    rank: usize,
    start: (isize, isize),
}

impl Walk {
    /// Orders the axes by their strides in `to`, largest first, and merges neighbours that both views cross without a jump.
    /// `None` if there are no elements.
    #[inline]
    pub fn new(from: &View, to: &View) -> Option<Self> {
        assert_eq!(from.shape(), to.shape(), "both views of a walk have one shape");
        let mut axes = [UNIT; MAX_AXES];
        let mut count = 0;
        for ((&size, &from), &to) in from.shape().iter().zip(from.strides()).zip(to.strides()) {
            match size {
                0 => return None,
                1 => {}
                _ => {
                    axes[count] = Axis { size, from, to };
                    count += 1;
                }
            }
        }
        sort(&mut axes[..count], |axis| axis.to);
        let rank = merge_axes(&mut axes[..count], |axis| &mut axis.size, |axis| [axis.from, axis.to]);
        Some(Self { axes, rank, start: (from.offset, to.offset) })
    }

    /// Orders the axes that are left by another stride.
    #[inline]
    pub fn sort(&mut self, stride: impl Fn(&Axis) -> isize) {
        sort(&mut self.axes[..self.rank], stride);
    }

    /// Takes the innermost axis, or one of size 1 if none is left.
    #[inline]
    pub fn take_innermost(&mut self) -> Axis {
        self.take(|_| true).unwrap_or(UNIT)
    }

    /// Takes the innermost axis that `wanted` accepts.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&Axis) -> bool) -> Option<Axis> {
        let position = self.axes[..self.rank].iter().rposition(wanted)?;
        let axis = self.axes[position];
        self.axes.copy_within(position + 1..self.rank, position);
        self.rank -= 1;
        Some(axis)
    }

    /// Calls `visit` with both views' offsets for every position of the axes that are left.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(isize, isize)) {
        let (mut from, mut to) = self.start;
        let mut index = [0; MAX_AXES];
        'visits: loop {
            visit(from, to);
            for (axis, index) in self.axes[..self.rank].iter().zip(&mut index[..self.rank]).rev() {
                *index += 1;
                if *index < axis.size {
                    from += axis.from;
                    to += axis.to;
                    continue 'visits;
                }
                *index = 0;
                from -= axis.from * (axis.size as isize - 1);
                to -= axis.to * (axis.size as isize - 1);
            }
            return;
        }
    }
}

/// Largest stride first. An axis that repeats costs nothing to step along, so it goes before all.
#[inline]
fn sort(axes: &mut [Axis], stride: impl Fn(&Axis) -> isize) {
    axes.sort_unstable_by_key(|axis| std::cmp::Reverse(stride(axis).unsigned_abs().wrapping_sub(1)));
}
