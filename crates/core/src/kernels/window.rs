//! Parts of a large block, which threads can compute on their own.

use std::ops::Range;

use super::View;

/// The bytes that a part aims to read, and the fewest parts for which a block is cut.
const PART_BYTES: usize = 4 << 20;
const FEWEST_PARTS: usize = 4;

/// Some positions of some axes. By default it is the whole.
#[derive(Debug, Clone, Default)]
pub struct Window(Vec<(usize, Range<usize>)>);

/// An axis that may be cut, into pieces of at least `least` positions.
pub struct Divisible {
    pub axis: usize,
    pub size: usize,
    pub least: usize,
}

impl Divisible {
    /// Every axis of a view.
    pub fn each(view: &View) -> impl Iterator<Item = Self> {
        view.shape().iter().enumerate().map(|(axis, &size)| Self { axis, size, least: 1 })
    }
}

impl Window {
    /// Whether work on this many bytes is worth sharing.
    #[inline]
    pub fn pays(bytes: usize) -> bool {
        bytes >= FEWEST_PARTS * PART_BYTES
    }

    /// The parts that threads take of this much work: one, unless sharing pays.
    pub fn shares(bytes: usize) -> usize {
        if Self::pays(bytes) { bytes / PART_BYTES } else { 1 }
    }

    /// About `count` windows along `axes`, outermost first, so that they follow one another in row-major order.
    /// They depend on the sizes alone, so a result is the same on any number of threads.
    pub fn cut(axes: impl IntoIterator<Item = Divisible>, count: usize) -> Vec<Self> {
        let mut windows = vec![Self::default()];
        for Divisible { axis, size, least } in axes.into_iter().filter(|axis| axis.size > 1) {
            let pieces = count.div_ceil(windows.len()).min(size / least).max(1);
            let step = size.div_ceil(pieces);
            let split = |window: Self| {
                let piece = move |start| Self([&window.0[..], &[(axis, start..size.min(start + step))]].concat());
                (0..size).step_by(step).map(piece)
            };
            windows = windows.into_iter().flat_map(split).collect();
            if step > 1 {
                break;
            }
        }
        windows
    }

    /// Cuts any axes of a view.
    pub fn cut_view(view: &View, bytes: usize) -> Vec<Self> {
        Self::cut(Divisible::each(view), Self::shares(bytes))
    }

    #[inline]
    pub fn narrow(&self, view: &mut View) {
        self.0.iter().for_each(|(axis, range)| view.narrow(*axis, range.start, range.len()));
    }

    /// A window of this one.
    pub fn and(&self, inner: &Self) -> Self {
        Self([&self.0[..], &inner.0[..]].concat())
    }

    /// Its first position along the one axis that it cuts of those with their bit in `axes`.
    pub fn start(&self, axes: u32) -> usize {
        self.0.iter().filter(|(axis, _)| axes >> axis & 1 == 1).map(|(_, range)| range.start).sum()
    }
}
