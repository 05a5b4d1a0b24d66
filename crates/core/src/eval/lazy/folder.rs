//! Folds the elements of a tree into totals.

use std::ops::Range;

use bytemuck::cast_slice;

use super::Lazy;
use super::direct::{Dense, Direct};
use super::leaf::Region;
use super::mapper::Writer;
use super::program::{Order, Program};
use crate::column::Target;
use crate::kernels::{Adder, Divisible, Isa, Reducer, Tile, Tiling, Total, View, Window, write_bytes};
use crate::threads::run_all;
use crate::types::DType;
use crate::{Error, Result, fault};

/// Totals of up to this many bytes stay in cache, so their terms can be read in the order in which they lie.
pub(super) const CACHED_TOTALS: usize = 256 << 10;

/// The totals that are computed from dense terms before they are finished.
const TOTALS_AT_ONCE: usize = 1024;

/// A share with totals of its own reads this many times their bytes, so that merging them costs little.
const TERMS_FOR_TOTALS: usize = 256;

/// A thread's share of a reduction takes at least this many neighbouring totals, so that it reads long runs.
const NARROWEST_SHARE: usize = 1024;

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

/// What a reduction makes of each row.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    pub total: Total,
    /// As [`bits`] gives them.
    pub axes: u32,
    pub finish: Finish,
}

/// A bit for each axis, in a view whose first axis is the rows.
pub(super) fn bits(axes: &[usize]) -> u32 {
    axes.iter().map(|axis| 2 << axis).sum()
}

pub(super) fn keep_cached(tiling: &mut Tiling, bytes: usize) {
    if bytes <= CACHED_TOTALS {
        tiling.in_one_sweep();
    }
}

fn all_finite(isa: Isa, floats: &[f32]) -> bool {
    let largest = isa.run(
        #[inline(always)]
        || floats.iter().fold(0, |largest, float| largest.max(float.abs().to_bits())),
    );
    largest < f32::INFINITY.to_bits()
}

pub(super) struct Folder<'a> {
    /// In the dtype that the total takes.
    source: &'a Lazy,
    total: Total,
    reducer: &'static dyn Reducer,
    direct: Option<Direct<'a>>,
    pub program: Program<'a>,
    adder: Adder,
    writer: Writer,
    totals: Tile,
    results: Tile,
}

impl<'a> Folder<'a> {
    pub fn new(source: &'a Lazy, total: Total) -> Result<Self> {
        let (reducer, adder) = (total.reducer(source.dtype).0, Adder::new(total, source.dtype));
        let (direct, program) = (Direct::of(source, total), Program::new(source)?);
        let (writer, totals, results) = Default::default();
        Ok(Self { source, total, reducer, direct, program, adder, writer, totals, results })
    }

    /// Where each element of a region goes among its row-major totals.
    fn places(&self, (rows, window): &Region, reduced: u32) -> View {
        let mut to = self.source.block_totals(rows, reduced);
        window.narrow(&mut to);
        to.offset = 0;
        to
    }

    fn dense(&mut self, region: &Region, reduced: u32, afresh: bool) -> Result<Option<Dense<'a>>> {
        self.direct.as_mut().map_or(Ok(None), |direct| direct.read(&self.program.pacer, region, reduced, afresh))
    }

    /// Adds a block of rows to one set of row-major totals.
    pub fn add(&mut self, rows: Range<usize>, reduced: u32, totals: &mut [u8]) -> Result<()> {
        let region = (rows, &Window::default());
        let to = self.places(&region, reduced);
        if to.shape().contains(&0) {
            return Ok(());
        }
        match self.totals_in_shares(&region, &to, reduced)? {
            Some(own) => self.reducer.merge(totals, own.bytes()),
            None => self.add_alone(&region, &to, reduced, totals)?,
        }
        Ok(())
    }

    fn add_alone(&mut self, region: &Region, to: &View, reduced: u32, totals: &mut [u8]) -> Result<()> {
        let first = region.1.start(reduced);
        // Nothing here would notice that quick sums of products overflow.
        if self.total != Total::Products
            && let Some(dense) = self.dense(region, reduced, false)?
        {
            dense.add(&self.program.pacer, first, totals);
            return Ok(());
        }
        let mut tiling = self.program.start(region, to, reduced, Order::RowMajor)?;
        keep_cached(&mut tiling, totals.len());
        loop {
            let ((pacer, terms), at) = (self.program.run(&tiling)?, tiling.offset(to) as usize);
            self.adder.add(pacer, terms, tiling.form(), first + tiling.reduced_start(), totals, at);
            if !tiling.advance(true) {
                self.adder.flush(pacer, totals);
                if !tiling.advance(false) {
                    return Ok(());
                }
            }
        }
    }

    /// The totals of a large region, from shares of its leading axes. `None` unless those are `reduced`, and the totals
    /// are small.
    fn totals_in_shares(&self, (rows, window): &Region, to: &View, reduced: u32) -> Result<Option<Tile>> {
        let (source, total, reducer, work) = (self.source, self.total, self.reducer, self.source.work(to.count()));
        if !Window::pays(work) || to.span().len() * reducer.width() > CACHED_TOTALS {
            return Ok(None);
        }
        let axes = Divisible::each(to).take_while(|one| one.size == 1 || reduced >> one.axis & 1 == 1);
        let bytes = to.span().len() * reducer.width();
        let shares = Window::cut(axes, Window::shares(work).min((work / bytes / TERMS_FOR_TOTALS).max(2)));
        if shares.len() == 1 {
            return Ok(None);
        }
        let shares = run_all(shares, |share| {
            let (mut totals, mut to) = (Tile::default(), *to);
            share.narrow(&mut to);
            reducer.start(totals.resized(bytes));
            let region = (rows.clone(), &window.and(&share));
            Folder::new(source, total)?.add_alone(&region, &to, reduced, totals.resized(bytes))?;
            Ok(totals)
        });
        Ok(shares?.into_iter().reduce(|mut totals, share| {
            reducer.merge(totals.resized(bytes), share.bytes());
            totals
        }))
    }

    /// Writes all of a target that has elements, and whose writes its maker finishes.
    pub fn write(&mut self, region: Region, reduction: Reduction, target: &mut Target) -> Result<()> {
        let (to, Reduction { axes: reduced, finish, .. }) = (self.places(&region, reduction.axes), reduction);
        let sizes = to.shape().iter().enumerate().filter(|(axis, _)| reduced >> axis & 1 == 1);
        let (terms, work) = (sizes.map(|(_, &size)| size as u64).product(), self.source.work(to.count()));
        if terms == 0 {
            self.reducer.start(self.totals.resized(self.reducer.width()));
            finish.write(self.reducer, self.totals.bytes(), 0, &mut self.results)?;
            let same = self.results.bytes();
            target.bytes.chunks_mut(same.len()).for_each(|cell| _ = cell.write_copy_of_slice(same));
            return Ok(());
        }
        if !Window::pays(work) {
            return self.write_alone(&region, (&to, terms), reduction, target);
        }
        if let Some(totals) = self.totals_in_shares(&region, &to, reduced)? {
            finish.write(self.reducer, totals.bytes(), terms, &mut self.results)?;
            target.bytes.write_copy_of_slice(self.results.bytes());
            return Ok(());
        }
        let kept = Divisible::each(&to).filter(|one| reduced >> one.axis & 1 == 0).map(|one| {
            let inner: usize = to.shape()[one.axis + 1..].iter().product();
            Divisible { least: NARROWEST_SHARE.div_ceil(inner), ..one }
        });
        let source = self.source;
        target.in_parts(&to, Window::cut(kept, Window::shares(work)), &|share, part| {
            let region = (region.0.clone(), &region.1.and(share));
            Folder::new(source, reduction.total)?.write_alone(&region, (&part.view(), terms), reduction, part)
        })
    }

    /// `to` says where each element goes, and each total has `terms` of them.
    fn write_alone(
        &mut self,
        region: &Region,
        (to, terms): (&View, u64),
        Reduction { axes: reduced, finish, .. }: Reduction,
        target: &mut Target,
    ) -> Result<()> {
        if let Some(dense) = self.dense(region, reduced, true)?
            && self.write_dense(&dense, finish, target)?
        {
            return Ok(());
        }
        let mut tiling = self.program.start(region, to, reduced, Order::Totals)?;
        self.writer.start();
        loop {
            let [outer, _, inner] = tiling.form();
            let running = self.totals.resized(outer * inner * self.reducer.width());
            let (pacer, first) = self.program.run(&tiling)?;
            self.reducer.start_with(pacer, first, tiling.form(), running);
            while tiling.advance(true) {
                let (pacer, next) = self.program.run(&tiling)?;
                self.adder.add(pacer, next, tiling.form(), tiling.reduced_start(), running, 0);
            }
            self.adder.flush(&self.program.pacer, running);
            finish.write(self.reducer, running, terms, &mut self.results)?;
            // SAFETY: whoever made the target finishes its writes.
            unsafe { self.writer.write(&self.program.pacer, self.results.bytes(), &tiling, to, target) };
            if !tiling.advance(false) {
                return Ok(());
            }
        }
    }

    /// False if the totals would pass the cache, or a sum of products may have overflowed on the way.
    fn write_dense(&mut self, dense: &Dense, finish: Finish, target: &mut Target) -> Result<bool> {
        let ([outer, count, inner], pacer, width) = (dense.form, &self.program.pacer, self.reducer.width());
        if inner * width > CACHED_TOTALS {
            return Ok(false);
        }
        let (step, line) = ((TOTALS_AT_ONCE / inner).max(1), inner * finish.dtype.width());
        assert_eq!(target.bytes.len(), outer * line);
        let is_quick = (self.total, finish.dtype) == (Total::Products, DType::Float32);
        for (out, first) in target.bytes.chunks_mut(step * line).zip((0..outer).step_by(step)) {
            let part = first..outer.min(first + step);
            if !(is_quick && dense.set_products(pacer, part.clone(), self.results.resized(out.len()))) {
                let running = self.totals.resized(out.len() / finish.dtype.width() * width);
                dense.start(pacer, part, running);
                finish.write(self.reducer, running, count as u64, &mut self.results)?;
            }
            if is_quick && !all_finite(pacer.isa, cast_slice(self.results.bytes())) {
                return Ok(false);
            }
            // SAFETY: whoever made the target finishes its writes.
            unsafe { write_bytes(pacer.isa, self.results.bytes(), out, target.writes) };
        }
        Ok(true)
    }
}
