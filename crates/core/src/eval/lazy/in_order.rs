//! Adds long rows of floats to their groups in the order in which they are stored.
//!
//! Memory gives them a little faster so than group by group. A thread folds a share of the rows into totals of its own.
//! Those join their groups' in the order of the shares, so the result is the same on any number of threads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::accumulate::Totals;
use crate::Result;
use crate::column::Tensors;
use crate::eval::Grouping;
use crate::kernels::{Floats, Isa, Pacer, Reducer, Tile, Total, Weights, Window};
use crate::threads::run_all;

/// Rows of this many times the bytes of their totals pay for passing those twice more.
const ROW_FOR_TOTALS: usize = 12;

/// A row, and the place of its group's totals in the slab.
type Placed = (usize, Range<usize>);

/// Dense rows that are folded along their first axes, as lines that [`Floats`] has a loop for.
pub(super) struct InOrder<'a> {
    tensors: &'a Tensors,
    rows: Vec<Placed>,
    bytes: usize,
}

/// Neighbours of one group, which share their totals.
fn runs(rows: &[Placed]) -> impl Iterator<Item = &[Placed]> {
    rows.chunk_by(|a, b| a.1 == b.1)
}

fn bytes_of_totals(rows: &[Placed]) -> usize {
    runs(rows).map(|run| run[0].1.len()).sum()
}

impl<'a> InOrder<'a> {
    /// `None` if the rows are too short for that.
    pub fn new(tensors: &'a Tensors, grouping: Grouping, totals: &impl Totals) -> Option<Self> {
        let all = || tensors.rows().blocks().flatten().map(|row| (row, totals.place(grouping.group(row))));
        if all().next()?.1.len() * ROW_FOR_TOTALS > tensors.bytes().len() / tensors.rows().len {
            return None;
        }
        let rows = Vec::from_iter(all().filter(|&(row, _)| !tensors.dense_span(row).is_empty()));
        let bytes = rows.iter().map(|&(row, _)| tensors.dense_row(row).len()).sum();
        (bytes_of_totals(&rows) * ROW_FOR_TOTALS <= bytes).then_some(Self { tensors, rows, bytes })
    }

    pub fn add_to(&self, slab: &mut [u8], total: Total, reducer: &'static dyn Reducer) -> Result<()> {
        let count = Window::shares(self.bytes);
        let shares = self.rows.chunks(self.rows.len().div_ceil(count).max(1)).enumerate().collect();
        // With the number of the share whose turn it is, and those that wait for theirs.
        let joined = Mutex::new((slab, 0, HashMap::new()));
        let added = run_all(shares, |(number, rows): (usize, &[Placed])| {
            let own = self.folded(rows, total, reducer);
            let (slab, turn, waiting) = &mut *joined.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.insert(number, (rows, own));
            while let Some((rows, own)) = waiting.remove(turn) {
                let mut rest = own.bytes();
                for place in runs(rows).map(|run| run[0].1.clone()) {
                    let totals = rest.split_off(..place.len()).expect("totals for each run");
                    reducer.merge(&mut slab[place], totals);
                }
                *turn += 1;
            }
            Ok(())
        });
        added.map(drop)
    }

    /// The totals of each run, one after another.
    fn folded(&self, rows: &[Placed], total: Total, reducer: &dyn Reducer) -> Tile {
        let (pacer, dtype, mut own) = (Pacer::new(Isa::best()), self.tensors.dtype(), Tile::default());
        let (start, line) = (self.tensors.dense_span(rows[0].0).start, rows[0].1.len() / reducer.width());
        pacer.follow_fold(self.tensors.bytes(), start * dtype.width(), [line, dtype.width()], true);
        let mut rest = own.resized(bytes_of_totals(rows));
        for run in runs(rows) {
            let totals = rest.split_off_mut(..run[0].1.len()).expect("room for each run");
            let inner = totals.len() / reducer.width();
            reducer.start(totals);
            for cells in run.iter().map(|&(row, _)| self.tensors.dense_row(row)) {
                let form = [1, cells.len() / dtype.width() / inner, inner];
                Floats { dtype, cells, weights: Weights::None }.add(&pacer, total, form, totals, 0);
            }
        }
        own
    }
}
