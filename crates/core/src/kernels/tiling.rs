//! Cuts the common shape of several views into boxes that fit the first-level cache, and steps through them.
//!
//! Inside a box, elements are numbered row-major along axes that the tiling orders. So a kernel sees flat slices,
//! however small the tensor's own dimensions are.

use super::View;
use super::fold::{FEWEST_TOTALS, SHORTEST_RUN};
use super::view::{MAX_AXES, merge_axes};

/// What a box's elements may take up, and the fewest and the most of them. Each box has a fixed cost.
const BYTES: usize = 24 << 10;
const ELEMENTS: (usize, usize) = (2048, 8192);

/// The positions that a box gives to an axis along which an operand is contiguous and the result is not.
const CROSSING: usize = 16;

/// One axis of the tiling, which may be several of the views'.
#[derive(Debug, Clone, Copy, Default)]
struct Cut {
    /// The views' axis whose stride it has.
    axis: usize,
    size: usize,
    step: usize,
    reduced: bool,
    /// Whether it advances before those that do not.
    fast: bool,
    /// Where the current box starts.
    start: usize,
}

impl Cut {
    fn extent(&self) -> usize {
        self.step.min(self.size - self.start)
    }
}

/// What the boxes are for, which decides their order and their shape.
#[derive(Clone, Copy)]
pub enum Sweep<'a> {
    /// A row-major result. These are the operands whose own order matters.
    Map(&'a [View]),
    /// Totals that are stored in any order, so the elements are visited in that of this operand.
    Reduce(&'a View),
    /// Row-major totals, of which each box covers one run. With `by_row`, the first axis stays apart from the rest.
    Accumulate { by_row: bool },
}

#[derive(Debug, Clone, Default)]
pub struct Tiling {
    cuts: [Cut; MAX_AXES],
    rank: usize,
    /// The cuts before this are the rows of [`Sweep::Accumulate`].
    first: usize,
    /// The kept cuts from this one on come after the reduced ones.
    inner: usize,
    version: usize,
}

impl Tiling {
    /// Stands on the first box. All `views` have one shape, with no size of 0. `reduced` has a bit for each axis,
    /// and the totals' view is then among them.
    /// `weight` is the bytes that each element takes up in cache.
    pub fn new<'a>(views: impl Iterator<Item = &'a View> + Clone, reduced: u32, sweep: Sweep, weight: usize) -> Self {
        let mut tiling = Self { first: matches!(sweep, Sweep::Accumulate { by_row: true }).into(), ..Self::default() };
        for (axis, &size) in views.clone().next().expect("a tiling has a view").shape().iter().enumerate() {
            if size > 1 || axis < tiling.first {
                let reduced = reduced >> axis & 1 == 1;
                tiling.cuts[tiling.rank] = Cut { axis, size, step: 1, reduced, fast: reduced, start: 0 };
                tiling.rank += 1;
            }
        }
        if let Sweep::Reduce(lead) = sweep {
            let stride = |cut: &Cut| lead.strides()[cut.axis].unsigned_abs().wrapping_sub(1);
            tiling.cuts[..tiling.rank].sort_by_key(|cut| std::cmp::Reverse(stride(cut)));
        }
        // The totals repeat along the reduced axes and no other, so such an axis never joins one that is kept.
        let strides = |cut: Cut| views.clone().map(move |view| view.strides()[cut.axis]);
        tiling.rank =
            tiling.first + merge_axes(&mut tiling.cuts[tiling.first..tiling.rank], |cut| &mut cut.size, strides);
        if let Sweep::Map(operands) = sweep {
            tiling.reserve_crossing(operands);
        }
        tiling.fill((BYTES / weight.max(1)).clamp(ELEMENTS.0, ELEMENTS.1));
        tiling.arrange(matches!(sweep, Sweep::Reduce(_)));
        tiling
    }

    fn cuts(&self) -> &[Cut] {
        &self.cuts[..self.rank]
    }

    /// Lets a box use the whole of each cache line that it reads from a transposed operand.
    fn reserve_crossing(&mut self, operands: &[View]) {
        let Some((innermost, others)) = self.cuts[..self.rank].split_last_mut() else { return };
        let mut jumping = operands.iter().filter(|view| view.strides()[innermost.axis].unsigned_abs() > 1);
        let crossing =
            jumping.find_map(|view| others.iter().position(|cut| view.strides()[cut.axis].unsigned_abs() == 1));
        if let Some(position) = crossing {
            others[position].step = others[position].size.min(CROSSING);
        }
    }

    /// Grows the box from the innermost axis outwards, until an axis does not fit whole.
    fn fill(&mut self, most: usize) {
        let mut count: usize = self.cuts().iter().map(|cut| cut.step).product();
        for cut in self.cuts[..self.rank].iter_mut().rev() {
            count /= cut.step;
            let room = most / count;
            if cut.size > room + room / 4 {
                // Whole vectors and cache lines, where there is room for several.
                cut.step = if room >= 512 {
                    room / 128 * 128
                } else if room >= 256 {
                    room / 64 * 64
                } else if room >= 32 {
                    room / 16 * 16
                } else {
                    room
                };
                cut.step = cut.step.max(1);
                return;
            }
            cut.step = cut.size;
            count *= cut.step;
        }
    }

    /// Orders the box as kept, reduced and kept axes, with a long enough run innermost for a fold to vectorise.
    fn arrange(&mut self, starts_afresh: bool) {
        let cuts = &mut self.cuts[self.first..self.rank];
        let count = |cuts: &[Cut], reduced| -> usize {
            cuts.iter().filter(|cut| cut.reduced == reduced).map(|cut| cut.step).product()
        };
        let is_reduced = |cut: &Cut| cut.reduced && cut.step > 1;
        let (Some(start), Some(end)) = (cuts.iter().position(is_reduced), cuts.iter().rposition(is_reduced)) else {
            return;
        };
        let (kept, reduced, innermost) = (count(cuts, false), count(cuts, true), count(&cuts[end..], false));
        let along = (innermost == 1 || kept < SHORTEST_RUN / 2) && reduced >= SHORTEST_RUN;
        let is_whole = starts_afresh && cuts.iter().all(|cut| !cut.reduced || cut.step == cut.size);
        if count(&cuts[start..end], false) == 1 && innermost >= if is_whole { FEWEST_TOTALS } else { SHORTEST_RUN } {
            self.inner = self.first + end;
        } else if along {
            cuts.sort_by_key(|cut| cut.reduced);
            self.inner = self.rank;
        } else {
            cuts.sort_by_key(|cut| !cut.reduced);
        }
    }

    /// Makes every axis a fast one. Otherwise those are the reduced axes.
    pub fn in_one_sweep(&mut self) {
        self.cuts.iter_mut().for_each(|cut| cut.fast = true);
    }

    /// Makes the axes along which a view repeats the fast ones, so that what is worked out from it serves many boxes.
    pub fn dwell_on(&mut self, view: &View) {
        self.cuts[..self.rank].iter_mut().for_each(|cut| cut.fast = view.strides()[cut.axis] == 0);
    }

    /// Moves to the next box along any axes.
    #[inline]
    pub fn advance_any(&mut self) -> bool {
        self.advance(true) || self.advance(false)
    }

    /// Moves to the next box along the fast or the other axes. After the last it gives false, back on the first.
    #[inline]
    pub fn advance(&mut self, fast: bool) -> bool {
        for cut in self.cuts[..self.rank].iter_mut().rev().filter(|cut| cut.fast == fast) {
            let extent = cut.extent();
            cut.start = if cut.start + cut.step < cut.size { cut.start + cut.step } else { 0 };
            self.version += usize::from(cut.extent() != extent);
            if cut.start > 0 {
                return true;
            }
        }
        false
    }

    /// Changes whenever the box's shape does.
    pub fn version(&self) -> usize {
        self.version
    }

    /// The elements in the box.
    #[inline]
    pub fn count(&self) -> usize {
        self.cuts().iter().map(Cut::extent).product()
    }

    /// The box as a fold sees it, for one row if they are kept apart: totals, terms for each, and totals again.
    #[inline]
    pub fn form(&self) -> [usize; 3] {
        let mut form = [1; 3];
        for (position, cut) in self.cuts().iter().enumerate().skip(self.first) {
            form[if cut.reduced { 1 } else { 2 * usize::from(position >= self.inner) }] *= cut.extent();
        }
        form
    }

    /// The rows in the box, if they are kept apart.
    pub fn rows(&self) -> std::ops::Range<usize> {
        self.cuts[0].start..self.cuts[0].start + self.cuts[0].extent()
    }

    /// The position of the box along the reduced axis, if there is just one.
    #[inline]
    pub fn reduced_start(&self) -> usize {
        self.cuts().iter().find(|cut| cut.reduced).map_or(0, |cut| cut.start)
    }

    /// Where the box starts in a view.
    #[inline]
    pub fn offset(&self, view: &View) -> isize {
        view.offset + self.cuts().iter().map(|cut| cut.start as isize * view.strides()[cut.axis]).sum::<isize>()
    }

    /// Where the box after this one starts in a view, if the fast axes advance first. This one is at `offset`.
    #[inline]
    pub fn next_offset(&self, view: &View, mut offset: isize) -> isize {
        for fast in [true, false] {
            for cut in self.cuts().iter().rev().filter(|cut| cut.fast == fast) {
                if cut.start + cut.step < cut.size {
                    return offset + cut.step as isize * view.strides()[cut.axis];
                }
                offset -= cut.start as isize * view.strides()[cut.axis];
            }
        }
        offset
    }

    /// The box in a view, from offset 0, with its reduced axes or without.
    pub fn tile(&self, view: &View, with_reduced: bool) -> View {
        let cuts = self.cuts().iter().filter(|cut| cut.extent() > 1 && (with_reduced || !cut.reduced));
        View::strided(cuts.map(|cut| (cut.extent(), view.strides()[cut.axis])))
    }
}
