//! What a kind of running total provides, and how the layers above use one.

use super::vectors::Vectors;
use super::{Cell, Isa, Pacer, Total};
use crate::types::DType;

/// One kind of total, of `P` words.
pub(super) trait Fold<const P: usize>: Sync {
    type Term: Cell;
    type Word: Cell;
    const START: [Self::Word; P];
    const TOTAL: Total;
    /// The dtype of its terms, if [`Floats`](super::Floats) has loops for them.
    const FLOATS: Option<DType> = None;

    /// `position` counts the terms of this total.
    fn add(total: [Self::Word; P], term: Self::Term, position: u32) -> [Self::Word; P];

    /// Adds terms that follow one another, from `first` on. `N` is a power of two.
    #[inline(always)]
    fn add_several<const N: usize>(mut total: [Self::Word; P], terms: [Self::Term; N], first: u32) -> [Self::Word; P] {
        for (term, after) in terms.into_iter().zip(0..) {
            total = Self::add(total, term, first.wrapping_add(after));
        }
        total
    }

    /// The total of a run that fills a vector, and whose first term has the position `first`.
    #[inline(always)]
    fn of_run<S: Vectors>(_: S, _: &Pacer, run: &[Self::Term], first: u32) -> [Self::Word; P] {
        run.iter().zip(first..).fold(Self::START, |total, (&term, position)| Self::add(total, term, position))
    }

    fn merge(total: [Self::Word; P], other: [Self::Word; P]) -> [Self::Word; P];
    fn float(total: [Self::Word; P]) -> f64;

    /// The exact value, for a total of integers.
    fn integer(_: [Self::Word; P]) -> Option<i128> {
        None
    }
}

/// The place of totals that are not wanted.
pub const NOWHERE: usize = usize::MAX;

/// A [`Fold`] behind bytes. All slices are aligned to 8 bytes or to their elements.
pub trait Reducer: Sync {
    /// The bytes of one total.
    fn width(&self) -> usize;

    fn start(&self, totals: &mut [u8]);

    /// Whether [`Self::start`] writes only zeros.
    fn starts_at_zero(&self) -> bool;

    /// Adds `terms`, of the shape `form`, along its middle axis into the totals from number `at` on. `first` is the
    /// position of each total's first term.
    fn add(&self, pacer: &Pacer, terms: &[u8], form: [usize; 3], first: usize, totals: &mut [u8], at: usize);

    /// As [`Self::start`], and then [`Self::add`] of the first terms.
    fn start_with(&self, pacer: &Pacer, terms: &[u8], form: [usize; 3], totals: &mut [u8]);

    /// Sets `inner` totals for each segment of `terms`, whose shape is `[positions, lines, inner]`. `starts` has each
    /// segment's first position, and the end of the last.
    fn start_with_segments(&self, pacer: &Pacer, terms: &[u8], starts: &[u32], sizes: [usize; 2], totals: &mut [u8]);

    /// Adds each term to the total with its number. No position is kept.
    fn scatter(&self, terms: &[u8], numbers: &[isize], totals: &mut [u8]);

    /// Adds as many others.
    fn merge(&self, totals: &mut [u8], others: &[u8]);

    /// Adds each set of `size` of `others` to the one that starts at its place, in bytes, in `slab`. [`NOWHERE`] skips it.
    fn merge_each(&self, isa: Isa, slab: &mut [u8], places: &[usize], others: &[u8], size: usize);

    /// Writes each total, divided by `divisor` if `dtype` is a float. False if an integer does not fit.
    ///
    /// `dtype` is `float32`, `float64`, `int64`, `uint64` or one byte wide.
    fn finish(&self, isa: Isa, totals: &[u8], divisor: f64, dtype: DType, out: &mut [u8]) -> bool;
}
