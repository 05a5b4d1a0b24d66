//! Folds joined rows along their own axis, segment by segment.

use std::ops::Range;

use super::lazy::{Dense, Finish};
use super::{Joint, Lazy};
use crate::Result;
use crate::column::{Move, Rows, Segments, produce};
use crate::kernels::{Isa, Pacer, Reducer, Tile, Total, lead_of_segments, write_bytes};
use crate::types::DType;

/// The totals that a fold keeps in cache before it finishes them.
const TOTALS: usize = 2048;

impl Joint {
    /// Joined rows as terms to fold along `axes`, which include ours. Positions count along ours first.
    pub(super) fn terms(&self, x: Lazy, axes: &[usize], total: Total) -> Result<Terms<'_>> {
        let (reducer, dtype) = total.reducer(x.dtype());
        let mut order = self.order(x.rank());
        order.sort_by_key(|axis| !axes.contains(axis));
        let (x, axes) = (x.to(dtype).moved(Move::Permute(order)), axes.len());
        let (lines, kept) = x.lead().with_shape(0, |shape| (shape[1..axes].iter().product(), shape[axes..].to_vec()));
        let mut terms = Terms { segments: &self.segments, total, reducer, x, axes, lines, kept };
        if terms.stored_lines(&Pacer::new(Isa::best()))?.is_none() {
            terms.x = terms.x.computed()?.dense()?.into();
        }
        Ok(terms)
    }
}

pub(super) struct Terms<'a> {
    pub segments: &'a Segments,
    total: Total,
    reducer: &'static dyn Reducer,
    /// Either stored lines, or dense tensors. Its first `axes` axes are folded.
    x: Lazy,
    axes: usize,
    /// The terms that each position gives to a total.
    pub lines: usize,
    /// The shape of each row's totals.
    pub kept: Vec<usize>,
}

impl Terms<'_> {
    fn stored_lines(&self, pacer: &Pacer) -> Result<Option<Dense<'_>>> {
        let size = [self.segments.total() * self.lines, self.kept.iter().product()];
        self.x.stored_lines(pacer, self.total, self.axes, size)
    }

    /// Gives `take` the totals of a few rows at a time.
    pub fn fold(&self, mut take: impl FnMut(Range<usize>, &[u8]) -> Result<()>) -> Result<()> {
        let (inner, len) = (self.kept.iter().product::<usize>(), self.segments.rows().len);
        let (pacer, step, mut totals) = (Pacer::new(Isa::best()), TOTALS.div_ceil(inner), Tile::default());
        let (cells, stored) = (self.x.lead().bytes(), self.stored_lines(&pacer)?);
        if stored.is_none() {
            pacer.follow(cells, lead_of_segments(cells.len() / len.max(1), inner));
        }
        (0..len).step_by(step).map(|first| first..len.min(first + step)).try_for_each(|rows| {
            let running = totals.resized(rows.len() * inner * self.reducer.width());
            if let Some(stored) = &stored {
                self.reducer.start(running);
                for (number, Range { start, end }) in rows.clone().map(|row| self.segments.range(row)).enumerate() {
                    stored.add_lines(&pacer, start * self.lines..end * self.lines, running, number * inner);
                }
            } else {
                let starts = &self.segments.starts()[rows.start..=rows.end];
                self.reducer.start_with_segments(&pacer, cells, starts, [self.lines, inner], running);
            }
            take(rows, running)
        })
    }

    /// The totals of each row.
    pub fn finished(&self, dtype: DType) -> Result<Lazy> {
        let (rows, mut results) = (self.segments.rows(), Tile::default());
        let sizes = |_, sizes: &mut [usize]| {
            sizes.copy_from_slice(&[&[rows.len], &self.kept[..]].concat());
            Ok(())
        };
        // SAFETY: the results of all the rows are written one after another, and fill the target. `produce` finishes them.
        let all = unsafe {
            produce(dtype, 1 + self.kept.len(), &Rows::plain(1), sizes, |_, target| {
                let mut rest = &mut *target.bytes;
                self.fold(|_, totals| {
                    Finish { dtype, mean: false }.write(self.reducer, totals, 0, &mut results)?;
                    let out = rest.split_off_mut(..results.bytes().len()).expect("room for each row");
                    write_bytes(Isa::best(), results.bytes(), out, target.writes);
                    Ok(())
                })
            })
        };
        Ok(all?.into_rows(rows)?.into())
    }
}
