//! Runs a tree over all its tiles: to store it, or to reduce each row.

use std::ops::Range;

use bytemuck::cast_slice;

use super::program::{Order, Program};
use super::{Lazy, Node};
use crate::column::{Target, Tensors, produce};
use crate::kernels::{Adder, Isa, Pacer, Pattern, Reducer, Tile, Tiling, Total, View, Writes, with_width};
use crate::types::DType;
use crate::{Error, Result, fault};

/// What is made of totals once they are complete.
#[derive(Clone, Copy)]
pub struct Finish {
    /// One of those that [`Reducer::finish`] takes.
    pub dtype: DType,
    pub mean: bool,
}

impl Finish {
    pub fn write(self, reducer: &dyn Reducer, totals: &[u8], terms: u64, results: &mut Tile) -> Result<()> {
        let out = results.resized(totals.len() / reducer.width() * self.dtype.width());
        if !reducer.finish(Isa::best(), totals, if self.mean { terms as f64 } else { 1.0 }, self.dtype, out) {
            return Err(sum_overflow(self.dtype));
        }
        Ok(())
    }
}

pub fn sum_overflow(dtype: DType) -> Error {
    fault!("the sum overflows {dtype}; convert the tensor to float64 with tensor_cast")
}

/// Writes each box's results to their place.
#[derive(Default)]
struct Writer {
    pattern: Pattern,
    /// The tiling's version that the pattern is for.
    version: Option<usize>,
}

impl Writer {
    /// # Safety
    /// The target's [`Writes::finish`] must follow.
    #[inline]
    unsafe fn write(&mut self, pacer: &Pacer, results: &[u8], tiling: &Tiling, to: &View, target: &mut Target) {
        if self.version.replace(tiling.version()) != Some(tiling.version()) {
            self.pattern.set(&tiling.tile(to, false), 0);
        }
        let (offset, writes) = (tiling.offset(to), target.writes);
        // SAFETY: as the caller promises.
        unsafe {
            with_width!(target.dtype, T => self.pattern.scatter::<T>(pacer, cast_slice(results), target.cells(), offset, writes))
        }
    }
}

/// A bit for each axis, in a view whose first axis is the rows.
pub(super) fn bits(axes: &[usize]) -> u32 {
    axes.iter().map(|axis| 2 << axis).sum()
}

/// Row-major totals, seen with the axes that are reduced into them.
fn totals_view(shape: &[usize], reduced: u32) -> View {
    let is_reduced = |axis: usize| reduced >> axis & 1 == 1;
    let mut view = View::dense(0, (0..shape.len()).map(|axis| if is_reduced(axis) { 1 } else { shape[axis] }));
    (0..shape.len()).filter(|&axis| is_reduced(axis)).for_each(|axis| view.stretch(axis, shape[axis]));
    view
}

impl Lazy {
    /// The sizes of a row's axes but `axes`, and the product of theirs.
    pub fn split_shape(&self, row: usize, axes: &[usize], kept: &mut [usize]) -> u64 {
        self.lead().with_shape(row, |shape| {
            let sizes = shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            kept.iter_mut().zip(sizes).for_each(|(kept, (_, &size))| *kept = size);
            axes.iter().map(|&axis| shape[axis] as u64).product()
        })
    }

    pub(super) fn block_totals(&self, rows: &Range<usize>, reduced: u32) -> View {
        let mut block = self.lead().with_shape(rows.start, |shape| View::dense(0, shape.iter().copied()));
        block.insert(0, rows.len());
        totals_view(block.shape(), reduced)
    }

    pub(super) fn store(self, writes: Option<Writes>) -> Result<Tensors> {
        if let Node::Stored(tensors) = self.node {
            return Ok(tensors);
        }
        if let Some(tensors) = self.store_flat(writes) {
            return Ok(tensors);
        }
        let pacer = Pacer::new(Isa::best());
        let (mut program, mut writer) = (Program::new(&self, &pacer)?, Writer::default());
        let write = |rows: Range<usize>, target: &mut Target| {
            let to = target.view();
            if to.count() == 0 {
                return Ok(());
            }
            target.writes = writes.unwrap_or(target.writes);
            let mut tiling = program.start(rows.clone(), &to, 0, Order::Any);
            writer.version = None;
            loop {
                let results = program.run(&tiling);
                let Ok(results) = results else { return results.map(drop).map_err(|error| self.locate(error, rows)) };
                // SAFETY: `produce` finishes the writes.
                unsafe { writer.write(&pacer, results, &tiling, &to, target) };
                if !tiling.advance(false) {
                    return Ok(());
                }
            }
        };
        let shape = |row, shape: &mut [usize]| {
            self.split_shape(row, &[], shape);
            Ok(())
        };
        // SAFETY: the boxes cover the block, and each is written.
        unsafe { produce(self.dtype, self.rank(), self.rows(), shape, write) }
    }

    /// The first fault among some rows, with its row. A box may span several, so each is run again on its own.
    #[cold]
    fn locate(&self, error: crate::Error, rows: Range<usize>) -> crate::Error {
        let pacer = Pacer::new(Isa::best());
        let Ok(mut program) = Program::new(self, &pacer) else { return error };
        for row in rows {
            let mut tiling = program.start(row..row + 1, &self.block_totals(&(row..row + 1), 0), 0, Order::Any);
            loop {
                if let Err(error) = program.run(&tiling) {
                    return error.at_row(row);
                }
                if !tiling.advance(false) {
                    break;
                }
            }
        }
        error
    }

    /// One total of each row along `axes`, which it removes. A total of positions takes one axis.
    pub fn reduce(self, axes: &[usize], total: Total, finish: Finish) -> Result<Self> {
        let (reducer, dtype) = total.reducer(self.dtype);
        let (this, reduced) = (self.to(dtype), bits(axes));
        let short = this.short_rows(axes)?;
        let pacer = Pacer::new(Isa::best());
        let (mut program, mut writer) = (Program::new(&this, &pacer)?, Writer::default());
        let (mut totals, mut results, mut adder) = (Tile::default(), Tile::default(), Adder::new(total, dtype));
        let write = |rows: Range<usize>, target: &mut Target| {
            if target.bytes.is_empty() {
                return Ok(());
            }
            if let Some(short) = &short {
                let form = short.form(rows.start);
                let running = totals.resized(form[0] * form[2] * reducer.width());
                reducer.start_with(&pacer, short.tensors.dense_row(rows.start), form, running);
                finish.write(reducer, running, form[1] as u64, &mut results)?;
                target.bytes.write_copy_of_slice(results.bytes());
                return Ok(());
            }
            let (to, terms) = (this.block_totals(&rows, reduced), this.split_shape(rows.start, axes, &mut []));
            if terms == 0 {
                reducer.start(totals.resized(reducer.width()));
                finish.write(reducer, totals.bytes(), 0, &mut results)?;
                target
                    .bytes
                    .iter_mut()
                    .zip(results.bytes().iter().cycle())
                    .for_each(|(byte, &same)| _ = byte.write(same));
                return Ok(());
            }
            let mut tiling = program.start(rows, &to, reduced, Order::Any);
            writer.version = None;
            loop {
                let [outer, _, inner] = tiling.form();
                let running = totals.resized(outer * inner * reducer.width());
                reducer.start_with(&pacer, program.run(&tiling)?, tiling.form(), running);
                while tiling.advance(true) {
                    adder.add(&pacer, program.run(&tiling)?, tiling.form(), tiling.reduced_start(), running, 0);
                }
                adder.flush(&pacer, running);
                finish.write(reducer, running, terms, &mut results)?;
                // SAFETY: `produce` finishes the writes.
                unsafe { writer.write(&pacer, results.bytes(), &tiling, &to, target) };
                if !tiling.advance(false) {
                    return Ok(());
                }
            }
        };
        let shape = |row, shape: &mut [usize]| {
            this.split_shape(row, axes, shape);
            Ok(())
        };
        // SAFETY: the boxes cover the kept axes, and the totals of each are written. Without terms, all are filled.
        Ok(unsafe { produce(finish.dtype, this.rank() - axes.len(), this.rows(), shape, write) }?.into())
    }
}
