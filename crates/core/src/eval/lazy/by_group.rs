//! Adds a batch's rows group by group.
//!
//! Each group's totals then come into the cache once, and threads can take groups of their own, with nothing to merge.

use std::ops::Range;

use super::accumulate::{PLANNED_ROW, Totals};
use super::direct::unwidened;
use super::folder::{CACHED_TOTALS, Folder, bits};
use super::in_order::InOrder;
use super::short_rows::Slices;
use super::{Lazy, Node};
use crate::Result;
use crate::eval::Grouping;
use crate::kernels::{Floats, Isa, Pacer, Reducer, Tile, Total, Weights, Window};
use crate::threads::run_all;

/// The bytes of rows that threads share by group. Shorter ones are slow to gather, and longer ones are shared in parts.
pub const SHARED_ROWS: Range<usize> = 512..2 << 20;

/// Threads can share one group if its totals have at most this many bytes. Each then has totals of its own.
pub const SHARED_TOTALS: usize = 64 << 10;

/// Totals of fewer bytes than this cost less to fetch for each row than the rows do to gather.
const LONG_TOTALS: usize = 512;

/// How many bytes of rows are fetched ahead, where they are added one by one.
const AHEAD: usize = 8 << 10;

/// How the rows are read.
pub(super) enum Reading {
    /// Floats that are folded along their first axes, as lines. Several rows' are read side by side.
    Lines(Slices),
    Slices(Slices),
    Tree,
}

/// Rows of one group, and the place of its totals in the slab.
struct Run<'a> {
    rows: &'a [usize],
    place: Range<usize>,
    /// `None` if another run has them.
    totals: Option<&'a mut [u8]>,
}

impl Lazy {
    /// Whether stored elements, as this many rows, are worth sharing among threads by their groups.
    pub fn is_shared_by_group(&self, rows: usize) -> bool {
        let stored = unwidened(self);
        let Node::Stored(tensors) = &stored.node else { return false };
        Window::pays(tensors.bytes().len()) && {
            let (bytes, first) = (stored.work(stored.elements()), self.rows().blocks().next());
            SHARED_ROWS.contains(&(bytes / rows.max(1)))
                && bytes <= tensors.bytes().len()
                && first.is_some_and(|block| tensors.view(block).is_dense())
        }
    }

    /// `None` if the rows are better added in their own order.
    pub(super) fn reading_by_group(
        &self,
        (axes, total): (&[usize], Total),
        grouping: Grouping,
        totals: &impl Totals,
    ) -> Result<Option<Reading>> {
        // Threads share one block of one group by its positions.
        let is_one = grouping.groups.is_none() && self.rows().blocks().nth(1).is_none();
        let (Some(first), rows) = (self.rows().blocks().next().filter(|_| !is_one), self.rows().len) else {
            return Ok(None);
        };
        let (bytes, is_long) =
            (totals.place(grouping.group(first.start)).len(), || self.elements() / rows >= PLANNED_ROW);
        let is_scattered = bytes * grouping.total > 2 * CACHED_TOTALS
            && (LONG_TOTALS..CACHED_TOTALS / 4).contains(&bytes)
            && grouping.total < rows;
        if !(is_scattered && !is_long() || self.is_shared_by_group(rows)) {
            return Ok(None);
        }
        let (stored, width) = (unwidened(self), total.reducer(self.dtype).0.width());
        let floats = Floats { dtype: stored.dtype, cells: &[], weights: Weights::Picked(&[]) };
        let has_lines = |row: usize| floats.suit(total, [1, 1, totals.place(grouping.group(row)).len() / width]);
        if axes.iter().all(|&axis| axis < axes.len()) && self.rows().blocks().all(|block| has_lines(block.start)) {
            return Ok(stored.slices(axes)?.map(Reading::Lines));
        }
        Ok(if is_long() { Some(Reading::Tree) } else { self.slices(axes)?.map(Reading::Slices) })
    }

    pub(super) fn accumulate_by_group(
        &self,
        reading: &Reading,
        (axes, total): (&[usize], Total),
        grouping: Grouping,
        totals: &mut impl Totals,
    ) -> Result<()> {
        let reducer = total.reducer(self.dtype).0;
        if let Reading::Lines(slices) = reading
            && let Some(rows) = InOrder::new(&slices.tensors, grouping, totals)
        {
            return rows.add_to(totals.slab(), total, reducer);
        }
        let ((rows, ends), work) = (self.sorted_rows(grouping), unwidened(self).work(self.elements()));
        let share = rows.len().div_ceil(Window::shares(work));
        let apart = run_all(shares(&rows, &ends, share, totals), |runs| {
            let all: Vec<_> = runs.iter().map(|run| (run.rows, run.place.len() / reducer.width())).collect();
            let (mut adder, mut apart) = (GroupAdder::new(self, reading, (axes, total), &all)?, Vec::new());
            for Run { rows, place, totals } in runs {
                if let Some(totals) = totals {
                    adder.add(rows, totals)?;
                    continue;
                }
                let mut own = Tile::default();
                reducer.start(own.resized(place.len()));
                adder.add(rows, own.bytes_mut())?;
                apart.push((place, own));
            }
            Ok(apart)
        })?;
        apart.into_iter().flatten().for_each(|(place, own)| reducer.merge(&mut totals.slab()[place], own.bytes()));
        Ok(())
    }

    /// The rows that are not null, after a stable counting sort by group, and where those of each group end.
    fn sorted_rows(&self, grouping: Grouping) -> (Vec<usize>, Vec<usize>) {
        let mut places = vec![0; grouping.total];
        self.rows().blocks().flatten().for_each(|row| places[grouping.group(row)] += 1);
        let count = places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        let mut sorted = vec![0; count];
        for row in self.rows().blocks().flatten() {
            sorted[places[grouping.group(row)]] = row;
            places[grouping.group(row)] += 1;
        }
        (sorted, places)
    }
}

/// Cuts sorted rows into shares of about `most`. The cuts do not depend on the number of threads.
fn shares<'a>(rows: &'a [usize], ends: &[usize], most: usize, totals: &'a mut impl Totals) -> Vec<Vec<Run<'a>>> {
    let spans = std::iter::once(&0).chain(ends).zip(ends).enumerate().filter(|(_, (start, end))| start < end);
    let mut groups = Vec::from_iter(spans.map(|(group, (&start, &end))| (totals.place(group), &rows[start..end])));
    groups.retain(|(place, _)| !place.is_empty());
    groups.sort_unstable_by_key(|(place, _)| place.start);
    let (mut rest, mut done, mut filled, mut shares) = (totals.slab(), 0, most, Vec::<Vec<Run>>::new());
    for (place, rows) in groups {
        let with_gap = rest.split_off_mut(..place.end - done).expect("places lie in the slab, and apart");
        let mut totals = Some(&mut with_gap[place.start - done..]);
        done = place.end;
        for rows in rows.chunks(if place.len() <= SHARED_TOTALS { most } else { rows.len() }) {
            if filled >= most {
                shares.push(Vec::new());
                filled = 0;
            }
            filled += rows.len();
            shares.last_mut().expect("one was just added").push(Run {
                rows,
                place: place.clone(),
                totals: totals.take(),
            });
        }
    }
    shares
}

/// Adds the runs of one share, in order. It knows them all, so it fetches the next while it adds one.
enum GroupAdder<'a> {
    Lines {
        slices: &'a Slices,
        total: Total,
        reducer: &'static dyn Reducer,
        pacer: Pacer,
        starts: Vec<usize>,
        /// Where each run's lines end among those.
        ends: std::vec::IntoIter<usize>,
        done: usize,
    },
    Slices {
        slices: &'a Slices,
        reducer: &'static dyn Reducer,
        pacer: Pacer,
        rows: Vec<usize>,
        done: usize,
    },
    Tree(Box<Folder<'a>>, u32),
}

impl<'a> GroupAdder<'a> {
    /// Each run comes with the number of its totals.
    fn new(
        x: &'a Lazy,
        reading: &'a Reading,
        (axes, total): (&[usize], Total),
        runs: &[(&[usize], usize)],
    ) -> Result<Self> {
        let (reducer, pacer) = (total.reducer(x.dtype).0, Pacer::new(Isa::best()));
        Ok(match reading {
            Reading::Lines(slices) => {
                let (mut starts, mut ends) = (Vec::with_capacity(runs.iter().map(|run| run.0.len()).sum()), Vec::new());
                for &(rows, inner) in runs {
                    // Counting a row's lines would take a division.
                    for Range { mut start, end } in rows.iter().map(|&row| slices.tensors.dense_span(row)) {
                        while start < end {
                            starts.push(start);
                            start += inner;
                        }
                    }
                    ends.push(starts.len());
                }
                Self::Lines { slices, total, reducer, pacer, starts, ends: ends.into_iter(), done: 0 }
            }
            Reading::Slices(slices) => {
                let rows = runs.iter().flat_map(|run| run.0).copied().collect();
                Self::Slices { slices, reducer, pacer, rows, done: 0 }
            }
            Reading::Tree => Self::Tree(Box::new(Folder::new(x, total)?), bits(axes) | 1),
        })
    }

    fn add(&mut self, own: &[usize], totals: &mut [u8]) -> Result<()> {
        match self {
            Self::Lines { slices: Slices { tensors, .. }, total, reducer, pacer, starts, ends, done } => {
                let inner = totals.len() / reducer.width();
                let count = ends.next().expect("each run has an end") - *done;
                let weights = Weights::Picked(&starts[*done..]);
                if count > 0 {
                    Floats { dtype: tensors.dtype(), cells: tensors.bytes(), weights }.add(
                        pacer,
                        *total,
                        [1, count, inner],
                        totals,
                        0,
                    );
                }
                *done += count;
            }
            Self::Slices { slices, reducer, pacer, rows, done } => {
                for &row in own {
                    let terms = slices.tensors.dense_row(row);
                    pacer.begin();
                    if let Some(&later) = rows.get(*done + AHEAD.div_ceil(terms.len().max(1))) {
                        let later = slices.tensors.dense_row(later);
                        pacer.want(later.as_ptr(), later.len());
                    }
                    if !terms.is_empty() {
                        reducer.add(pacer, terms, slices.form(row), 0, totals, 0);
                    }
                    *done += 1;
                }
            }
            Self::Tree(folder, reduced) => {
                own.iter().try_for_each(|&row| folder.add(row..row + 1, *reduced, totals))?
            }
        }
        Ok(())
    }
}
