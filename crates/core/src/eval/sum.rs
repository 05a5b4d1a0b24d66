//! Sums and means over dimensions of each row.

use std::mem::MaybeUninit;
use std::ops::Range;

use arrow::array::ArrayRef;
use bytemuck::Zeroable;

use super::Chain;
use super::broadcast::broadcast;
use crate::column::{Target, Tensors, produce};
use crate::kernels::{Isa, Summand, Total, View, accumulate, keep_where, with_cell, with_width};
use crate::types::{DType, TensorType};
use crate::{Result, bail, fault};

/// Rows are summed in tiles of about this many totals, which stay in the first-level cache until they are stored.
const TILE: usize = 2048;

#[derive(Clone)]
pub struct Sum {
    /// The type of the input.
    pub tensor: TensorType,
    /// The axes to sum over, in ascending order.
    pub axes: Vec<usize>,
    pub mean: bool,
    /// Booleans of the input's rank. Its dimensions without a name may have size 1, and then stretch.
    pub mask: Option<Chain>,
}

impl Sum {
    pub fn output(&self) -> TensorType {
        let dtype = self.tensor.dtype();
        self.tensor.without(&self.axes).with_dtype(if self.mean { dtype.of_mean() } else { dtype.of_sum() })
    }

    /// The sizes of the axes that are kept, from a view whose first axis is the rows.
    pub(super) fn kept<'a>(&'a self, view: &'a View) -> impl Iterator<Item = usize> + 'a {
        view.shape()[1..].iter().enumerate().filter(|(axis, _)| !self.axes.contains(axis)).map(|(_, &size)| size)
    }

    /// How many elements of a row go into each total.
    pub(super) fn summed(&self, view: &View) -> usize {
        self.axes.iter().map(|axis| view.shape()[axis + 1]).product()
    }

    /// Where each element of `view` goes among row-major totals, with a set of totals for each row.
    pub(super) fn totals_view(&self, view: &View) -> View {
        let mut totals = View::dense(0, std::iter::once(view.shape()[0]).chain(self.kept(view)));
        for axis in &self.axes {
            totals.insert(axis + 1, view.shape()[axis + 1]);
        }
        totals
    }

    pub(super) fn run(&self, source: Tensors, inputs: &[ArrayRef]) -> Result<Tensors> {
        let Some(mask) = &self.mask else {
            return with_cell!(source.dtype(), T => self.reduce::<T>(&source, None));
        };
        let mask = self.expand_mask(&mask.run(inputs)?, &mask.tensor, &source)?;
        let source = masked(source, &mask)?;
        with_cell!(source.dtype(), T => self.reduce::<T>(&source, Some(&mask)))
    }

    fn reduce<T: Summand>(&self, source: &Tensors, mask: Option<&Tensors>) -> Result<Tensors> {
        let output = self.output();
        let (mut totals, mut counts) = (Vec::new(), Vec::new());
        let shape = |row, shape: &mut [usize]| {
            shape.iter_mut().zip(self.kept(&source.view(row..row + 1))).for_each(|(size, kept)| *size = kept);
            Ok(())
        };
        let write = |rows: Range<usize>, target: &mut Target| {
            let per_row = target.view().count() / rows.len();
            let step = (TILE / per_row.max(1)).max(1);
            for start in rows.clone().step_by(step) {
                let tile = start..rows.end.min(start + step);
                let from = source.view(tile.clone());
                let to = self.totals_view(&from);
                totals.clear();
                totals.resize(tile.len() * per_row, T::Total::zeroed());
                accumulate::<T>(Isa::best(), source.cells(), &from, &mut totals, &to);
                let first = (start - rows.start) * per_row;
                if let Some(mask) = mask.filter(|_| self.mean) {
                    counts.clear();
                    counts.resize(totals.len(), 0);
                    accumulate::<u8>(Isa::best(), mask.cells(), &mask.view(tile), &mut counts, &to);
                    store_floats(
                        target,
                        first,
                        totals.iter().zip(&counts).map(|(total, &count)| total.to_f64() / count as f64),
                    );
                } else {
                    store_totals(target, first, &totals, self.mean.then(|| self.summed(&from) as u64))?;
                }
            }
            Ok(())
        };
        // SAFETY: the tiles cover the block's rows, and each stores `per_row` results for each of its rows.
        unsafe { produce(output.dtype(), output.rank(), source.rows(), shape, write) }
    }

    /// The mask, dense and with the shape of each row of `source`.
    fn expand_mask(&self, mask: &Tensors, mask_type: &TensorType, source: &Tensors) -> Result<Tensors> {
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(source.row_view(row).shape());
            for (axis, (&size, &masked)) in shape.iter().zip(mask.row_view(row).shape()).enumerate() {
                if masked != size && (masked != 1 || mask_type.dims()[axis].name.is_some()) {
                    bail!(
                        "dimension {} has size {size} in the tensor and {masked} in the mask",
                        self.tensor.describe(axis)
                    );
                }
            }
            Ok(())
        };
        broadcast(mask, &source.rows().and(mask.rows()), shape)
    }
}

/// `source` with zeros where the dense `mask` of the same shapes is false.
fn masked(source: Tensors, mask: &Tensors) -> Result<Tensors> {
    let source = source.dense()?;
    // A constant source is dense only one row at a time.
    let rows = crate::column::Rows { uniform: source.rows().len == mask.rows().len, ..source.rows().clone() }
        .and(source.rows())
        .and(mask.rows());
    let shape = |row, shape: &mut [usize]| {
        shape.copy_from_slice(mask.row_view(row).shape());
        Ok(())
    };
    // SAFETY: `keep_where` writes the whole target.
    unsafe {
        produce(source.dtype(), source.rank(), &rows, shape, |rows, target| {
            let (cells, keep) = (source.dense_bytes(&source.view(rows.clone())), mask.dense_bytes(&mask.view(rows)));
            if !keep.is_empty() {
                with_width!(source.dtype(), T => keep_where::<T>(Isa::best(), bytemuck::cast_slice(cells), keep, target.cells()));
            }
            Ok(())
        })
    }
}

/// Writes totals, or their means over `count` elements each, to the target from element `first` on.
pub(super) fn store_totals<A: Total>(
    target: &mut Target,
    first: usize,
    totals: &[A],
    count: Option<u64>,
) -> Result<()> {
    fn store_integers<A: Total, T: TryFrom<i128>>(
        cells: &mut [MaybeUninit<T>],
        totals: &[A],
        dtype: DType,
    ) -> Result<()> {
        for (cell, total) in cells.iter_mut().zip(totals) {
            let exact = total.to_integer().and_then(|total| T::try_from(total).ok());
            cell.write(
                exact.ok_or_else(|| {
                    fault!("the sum overflows {dtype}; convert the tensor to float64 with tensor_cast")
                })?,
            );
        }
        Ok(())
    }
    match (target.dtype, count) {
        (DType::Int64, _) => store_integers(&mut target.cells::<i64>()[first..], totals, DType::Int64)?,
        (DType::UInt64, _) => store_integers(&mut target.cells::<u64>()[first..], totals, DType::UInt64)?,
        (_, Some(count)) => store_floats(target, first, totals.iter().map(|total| total.to_f64() / count as f64)),
        (_, None) => store_floats(target, first, totals.iter().map(|total| total.to_f64())),
    }
    Ok(())
}

fn store_floats(target: &mut Target, first: usize, values: impl Iterator<Item = f64>) {
    if target.dtype == DType::Float32 {
        target.cells::<f32>()[first..].iter_mut().zip(values).for_each(|(cell, value)| _ = cell.write(value as f32));
    } else {
        target.cells::<f64>()[first..].iter_mut().zip(values).for_each(|(cell, value)| _ = cell.write(value));
    }
}
