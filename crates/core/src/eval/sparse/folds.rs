//! Sums and extremes of sparse tensors, within a row and over rows.

use std::ops::Range;

use super::super::lazy::Finish;
use super::super::{Lazy, Reduce, Statistic};
use crate::Result;
use crate::column::{Move, Sparse, Tensors, produce};
use crate::kernels::{Function, Reducer, Tile, Total, View};
use crate::types::DType;

/// Sparse tensors as the terms of a sum, a sum of squares or an extreme, along some axes.
pub struct Terms<'a> {
    pub x: Sparse,
    axes: &'a [usize],
    total: Total,
    reducer: &'static dyn Reducer,
    places: Vec<isize>,
}

impl<'a> Terms<'a> {
    pub fn take(total: Total) -> bool {
        matches!(total, Total::Sum | Total::Squares | Total::Min | Total::Max)
    }

    pub fn new(x: Sparse, axes: &'a [usize], total: Total) -> Result<Self> {
        let (reducer, dtype) = total.reducer(x.dtype());
        let values = Lazy::from(x.values.clone()).to(dtype).computed()?.dense()?;
        Ok(Self { x: Sparse { values, ..x }, axes, total, reducer, places: Vec::new() })
    }

    /// The shape of a row's totals, and the terms that it has for each, with its zeros.
    pub fn split_shape(&self, row: usize) -> (Vec<usize>, u64) {
        let shape = self.x.shape(row);
        let kept = (0..shape.len()).filter(|axis| !self.axes.contains(axis)).map(|axis| shape[axis]);
        (kept.collect(), self.axes.iter().map(|&axis| shape[axis] as u64).product())
    }

    /// Adds rows of one shape to one set of row-major totals.
    pub fn add(&mut self, rows: Range<usize>, totals: &mut [u8]) {
        let (shape, (_, terms)) = (self.x.shape(rows.start), self.split_shape(rows.start));
        let is_kept = |axis: usize| !self.axes.contains(&axis);
        let to = View::dense(0, shape.iter().enumerate().map(|(axis, &size)| if is_kept(axis) { size } else { 1 }));
        // Only an extreme needs to know which totals have met a zero.
        let mut zeros = vec![terms * rows.len() as u64; if self.total.neutral() == 0.0 { 0 } else { to.count() }];
        for row in rows {
            self.x.locate(row, |axis| if is_kept(axis) { to.strides()[axis] } else { 0 }, &mut self.places);
            self.reducer.scatter(self.x.bytes_of(row), &self.places, totals);
            self.places.iter().filter(|_| self.total.neutral() != 0.0).for_each(|&place| zeros[place as usize] -= 1);
        }
        self.places.clear();
        self.places.extend((0..).zip(zeros).filter(|&(_, zeros)| zeros > 0).map(|(place, _)| place));
        self.reducer.scatter(bytemuck::cast_slice(&vec![0u64; self.places.len()]), &self.places, totals);
    }

    /// One total of each row.
    fn finished(mut self, finish: Finish) -> Result<Lazy> {
        let (x, axes, reducer, mut totals, mut results) =
            (self.x.clone(), self.axes, self.reducer, Tile::default(), Tile::default());
        let shape = |row, shape: &mut [usize]| {
            let kept = x.shape(row).iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            shape.iter_mut().zip(kept).for_each(|(size, (_, &own))| *size = own);
            Ok(())
        };
        // SAFETY: each row of the target is filled from a tile of its own size.
        let result = unsafe {
            produce(finish.dtype, x.shapes.rank() - axes.len(), x.rows(), shape, |rows, target| {
                let (count, terms) = (target.view().count() / rows.len(), self.split_shape(rows.start).1);
                for (out, row) in target.bytes.chunks_mut((count * finish.dtype.width()).max(1)).zip(rows) {
                    reducer.start(totals.resized(count * reducer.width()));
                    self.add(row..row + 1, totals.bytes_mut());
                    finish.write(reducer, totals.bytes(), terms, &mut results)?;
                    out.write_copy_of_slice(results.bytes());
                }
                Ok(())
            })
        };
        result.map(Lazy::from)
    }
}

/// `None` if the statistic needs the dense tensor, be it only for its error.
pub(super) fn run(reduce: &Reduce, x: &Sparse) -> Result<Option<Lazy>> {
    use Statistic::*;
    let (axes, dtype) = (&reduce.axes[..], reduce.statistic.dtype(x.dtype()));
    let has_terms = x.rows().blocks().all(|rows| axes.iter().all(|&axis| x.shape(rows.start)[axis] > 0));
    let has_nan = || {
        Result::<_>::Ok(
            Lazy::from(x.values.clone())
                .to(DType::Float64)
                .map(Function::IsNan)
                .computed()?
                .dense()?
                .bytes()
                .contains(&1),
        )
    };
    if reduce.mask.is_some() || !has_terms || reduce.skips_nan && x.dtype().is_float() && has_nan()? {
        return Ok(None);
    }
    let fold = |x: Sparse, total: Total, dtype, mean| Terms::new(x, axes, total)?.finished(Finish { dtype, mean });
    let extreme = |x: Sparse, total: Total| fold(x.clone(), total, total.reducer(x.dtype()).1, false);
    let flags = || {
        Result::<_>::Ok(Sparse {
            values: Lazy::from(x.values.clone()).to(DType::Bool).computed()?.dense()?,
            ..x.clone()
        })
    };
    let result = match (reduce.statistic, axes) {
        (Sum | WideSum, _) => fold(x.clone(), Total::Sum, dtype, false)?,
        (Mean | WideMean, _) => fold(x.clone(), Total::Sum, dtype, true)?,
        (CountNonzero, _) => fold(flags()?, Total::Sum, dtype, false)?,
        (Min, _) => extreme(x.clone(), Total::Min)?,
        (Max, _) => extreme(x.clone(), Total::Max)?,
        (All, _) => extreme(flags()?, Total::Min)?,
        (Any, _) => extreme(flags()?, Total::Max)?,
        // The squares of `float64` may need scaling.
        (Norm, _) if x.dtype() != DType::Float64 => {
            fold(x.clone(), Total::Squares, DType::Float64, false)?.map(Function::Sqrt)
        }
        (ArgMax, &[axis]) => {
            let [_, positions] = super::top_k(x.clone(), axis, 1, &reduce.dims)?;
            positions.moved(Move::Select(axis, Tensors::constant(DType::Int64, 0i64).into()))
        }
        _ => return Ok(None),
    };
    Ok(Some(result.to(dtype)))
}
