//! What a kind of running total provides, and how the layers above use one.

use super::{Cell, Isa, Pacer};
use crate::types::DType;

/// One kind of total, of `P` words.
pub(super) trait Fold<const P: usize>: Sync {
    type Term: Cell;
    type Word: Cell;
    const START: [Self::Word; P];

    /// `position` counts the terms of this total.
    fn add(total: [Self::Word; P], term: Self::Term, position: u32) -> [Self::Word; P];
    fn merge(total: [Self::Word; P], other: [Self::Word; P]) -> [Self::Word; P];
    fn float(total: [Self::Word; P]) -> f64;

    /// The exact value, for a total of integers.
    fn integer(_: [Self::Word; P]) -> Option<i128> {
        None
    }
}

/// A [`Fold`] behind bytes. All slices are aligned to 8 bytes or to their elements.
pub trait Reducer: Sync {
    /// The bytes of one total.
    fn width(&self) -> usize;

    fn start(&self, totals: &mut [u8]);

    /// Adds `terms`, of the shape `form`, along its middle axis into the totals from number `at` on. `first` is the
    /// position of each total's first term.
    fn add(&self, pacer: &Pacer, terms: &[u8], form: [usize; 3], first: usize, totals: &mut [u8], at: usize);

    /// As [`Self::start`], and then [`Self::add`] of the first terms.
    fn start_with(&self, pacer: &Pacer, terms: &[u8], form: [usize; 3], totals: &mut [u8]);

    fn merge(&self, totals: &mut [u8], others: &[u8]);

    /// Writes each total, divided by `divisor` if `dtype` is a float. False if an integer does not fit.
    ///
    /// `dtype` is `float32`, `float64`, `int64`, `uint64` or one byte wide.
    fn finish(&self, isa: Isa, totals: &[u8], divisor: f64, dtype: DType, out: &mut [u8]) -> bool;
}
