//! Adds a tree's rows to totals that outlast the batch.

use std::ops::Range;

use super::Lazy;
use super::program::{Order, Program};
use super::short_rows::Slices;
use super::sweep::bits;
use crate::Result;
use crate::eval::Grouping;
use crate::kernels::{Adder, Isa, Pacer, Reducer, Total};

/// Totals of up to this many bytes stay in cache, so their terms can be read in the order in which they lie.
const CACHED_TOTALS: usize = 256 << 10;

/// Rows of this many bytes can be read in any order at full speed.
const LONG_ROW: usize = 512;

/// How many rows ahead those are fetched.
const AHEAD: usize = 4;

/// Row-major totals for each group.
pub trait Totals {
    /// Makes the groups of a block of rows ready for them.
    fn prepare(&mut self, rows: Range<usize>) -> Result<()>;

    fn of(&mut self, group: usize) -> &mut [u8];
}

impl Lazy {
    /// Adds each row to the totals of its group, along `axes`. Our dtype is the one that `total` takes.
    pub fn accumulate(&self, axes: &[usize], total: Total, grouping: Grouping, totals: &mut impl Totals) -> Result<()> {
        self.rows().blocks().try_for_each(|block| totals.prepare(block))?;
        let Some(first) = self.rows().blocks().next().map(|block| block.start) else { return Ok(()) };
        let (reducer, bytes) = (total.reducer(self.dtype).0, totals.of(grouping.group(first)).len());
        let is_scattered = bytes * grouping.total > 2 * CACHED_TOTALS
            && (LONG_ROW..CACHED_TOTALS / 4).contains(&bytes)
            && grouping.total < self.rows().len;
        let slices = if is_scattered { self.slices(axes)? } else { self.short_rows(axes)? };
        let Some(slices) = slices else { return self.accumulate_tiles(axes, total, grouping, totals) };
        let mut rows: Vec<_> = self.rows().blocks().flatten().collect();
        if is_scattered {
            // The totals of all groups pass the cache, so each group's are brought into it once.
            rows = by_group(&rows, grouping);
        }
        add_slices(&slices, &rows, reducer, grouping, totals);
        Ok(())
    }

    fn accumulate_tiles(
        &self,
        axes: &[usize],
        total: Total,
        grouping: Grouping,
        totals: &mut impl Totals,
    ) -> Result<()> {
        let pacer = Pacer::new(Isa::best());
        let mut program = Program::new(self, &pacer)?;
        let (reducer, mut adder) = (total.reducer(self.dtype).0, Adder::new(total, self.dtype));
        let by_row = grouping.groups.is_some();
        for block in self.rows().blocks() {
            let (to, group) = (self.block_totals(&block, bits(axes) | 1), grouping.group(block.start));
            if to.shape().contains(&0) {
                continue;
            }
            let order = if by_row { Order::ByRow } else { Order::RowMajor };
            let mut tiling = program.start(block.clone(), &to, bits(axes) | u32::from(!by_row), order);
            if totals.of(group).len() <= CACHED_TOTALS {
                tiling.in_one_sweep();
            }
            loop {
                let (terms, form, at) = (program.run(&tiling)?, tiling.form(), tiling.offset(&to) as usize);
                if by_row {
                    for (terms, row) in terms.chunks(terms.len() / tiling.rows().len()).zip(tiling.rows()) {
                        reducer.add(&pacer, terms, form, 0, totals.of(grouping.group(block.start + row)), at);
                    }
                } else {
                    adder.add(&pacer, terms, form, 0, totals.of(group), at);
                }
                if !tiling.advance(true) {
                    adder.flush(&pacer, totals.of(group));
                    if !tiling.advance(false) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// A stable counting sort.
fn by_group(rows: &[usize], grouping: Grouping) -> Vec<usize> {
    let mut places = vec![0; grouping.total];
    rows.iter().for_each(|&row| places[grouping.group(row)] += 1);
    places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
    let mut sorted = vec![0; rows.len()];
    for &row in rows {
        sorted[places[grouping.group(row)]] = row;
        places[grouping.group(row)] += 1;
    }
    sorted
}

fn add_slices(slices: &Slices, rows: &[usize], reducer: &dyn Reducer, grouping: Grouping, totals: &mut impl Totals) {
    let pacer = Pacer::new(Isa::best());
    for (position, &row) in rows.iter().enumerate() {
        let (terms, form) = (slices.tensors.dense_row(row), slices.form(row));
        if let Some(&later) = rows.get(position + AHEAD).filter(|_| terms.len() >= LONG_ROW / 2) {
            let later = slices.tensors.dense_row(later);
            pacer.begin();
            pacer.want(later.as_ptr(), later.len());
        }
        if !terms.is_empty() {
            reducer.add(&pacer, terms, form, 0, totals.of(grouping.group(row)), 0);
        }
    }
}
