//! Adds a tree's rows to totals that outlast the batch.

use std::ops::Range;

use super::Lazy;
use super::folder::{Folder, bits, keep_cached};
use super::program::Order;
use crate::Result;
use crate::eval::Grouping;
use crate::kernels::{Isa, Pacer, Reducer, Tile, Total, Window};

/// Rows of this many elements are worth planning one by one.
pub(super) const PLANNED_ROW: usize = 8192;

/// Rows with up to this many totals are folded together, and then added to their groups.
const FEW_TOTALS: usize = 64;

/// Row-major totals for each group, in one slab.
pub trait Totals {
    /// Makes the groups of a block of rows ready for them.
    fn prepare(&mut self, rows: Range<usize>) -> Result<()>;

    /// The bytes of a group's totals in the slab.
    fn place(&self, group: usize) -> Range<usize>;

    fn slab(&mut self) -> &mut [u8];

    #[inline]
    fn of(&mut self, group: usize) -> &mut [u8] {
        let place = self.place(group);
        &mut self.slab()[place]
    }
}

impl Lazy {
    /// Adds each row to the totals of its group, along `axes`. Our dtype is the one that `total` takes.
    pub fn accumulate(&self, axes: &[usize], total: Total, grouping: Grouping, totals: &mut impl Totals) -> Result<()> {
        self.rows().blocks().try_for_each(|block| totals.prepare(block))?;
        if self.rows().blocks().next().is_none() {
            return Ok(());
        }
        if let Some(reading) = self.reading_by_group((axes, total), grouping, totals)? {
            return self.accumulate_by_group(&reading, (axes, total), grouping, totals);
        }
        let reducer = total.reducer(self.dtype).0;
        if let Some(slices) = self.short_rows(axes)? {
            let pacer = Pacer::new(Isa::best());
            pacer.follow(slices.tensors.bytes(), 0);
            for row in self.rows().blocks().flatten() {
                let terms = slices.tensors.dense_row(row);
                if !terms.is_empty() {
                    reducer.add(&pacer, terms, slices.form(row), 0, totals.of(grouping.group(row)), 0);
                }
            }
            return Ok(());
        }
        let count = |row| self.lead().with_shape(row, |shape| shape.iter().product::<usize>());
        let mut folder = Folder::new(self, total)?;
        for block in self.rows().blocks() {
            if grouping.groups.is_none() || block.len() == 1 || count(block.start) >= PLANNED_ROW {
                let mut runs = grouping.runs(block);
                runs.try_for_each(|(group, rows)| folder.add(rows, bits(axes) | 1, totals.of(group)))?;
            } else if count(block.start) > 0 {
                self.add_by_row(&mut folder, (block, bits(axes)), reducer, grouping, totals)?;
            }
        }
        Ok(())
    }

    /// Adds a block of small rows, many of which share a tile.
    fn add_by_row(
        &self,
        folder: &mut Folder,
        (block, reduced): (Range<usize>, u32),
        reducer: &dyn Reducer,
        grouping: Grouping,
        totals: &mut impl Totals,
    ) -> Result<()> {
        let (to, bytes) = (self.block_totals(&block, reduced | 1), totals.place(grouping.group(block.start)).len());
        let mut tiling = folder.program.start(&(block.clone(), &Window::default()), &to, reduced, Order::ByRow)?;
        keep_cached(&mut tiling, bytes);
        let (mut own, mut places) = (Tile::default(), Vec::new());
        loop {
            let ((pacer, terms), form @ [outer, count, inner]) = (folder.program.run(&tiling)?, tiling.form());
            let (rows, size) = (tiling.rows(), outer * inner);
            let groups = rows.clone().map(|row| grouping.group(block.start + row));
            if size <= FEW_TOTALS && size * reducer.width() == bytes {
                reducer.start_with(pacer, terms, [rows.len() * outer, count, inner], own.resized(rows.len() * bytes));
                places.clear();
                places.extend(groups.map(|group| totals.place(group).start));
                reducer.merge_each(pacer.isa, totals.slab(), &places, own.bytes(), size);
            } else {
                for (terms, group) in terms.chunks(terms.len() / rows.len()).zip(groups) {
                    reducer.add(pacer, terms, form, 0, totals.of(group), tiling.offset(&to) as usize);
                }
            }
            if !tiling.advance_any() {
                return Ok(());
            }
        }
    }
}
