//! Picks elements by position.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::take;

use super::broadcast::broadcast;
use super::{Chain, position_of};
use crate::column::{Move, Stored, Tensors, flatten, nest, produce};
use crate::kernels::{self, with_width};
use crate::types::{DType, TensorType};
use crate::{Result, bail};

/// Keeps some positions of an axis.
#[derive(Clone)]
pub struct Take {
    pub axis: usize,
    /// For each row, a list of `int64` or a mask.
    pub indices: Chain,
    pub dim: String,
}

impl Take {
    fn positions(&self, source: &Tensors, indices: &Tensors, row: usize) -> Result<Vec<usize>> {
        let (size, list) = (source.row_view(row).shape()[self.axis], indices.row_view(row));
        let cells = (0..list.count() as isize).map(|item| (list.offset + item * list.strides()[0]) as usize);
        if indices.dtype() != DType::Bool {
            return cells.map(|cell| position_of(indices.cells()[cell], size, &self.dim)).collect();
        }
        if list.count() != size {
            bail!("the mask has {} entries, but {} has size {size}", list.count(), self.dim);
        }
        Ok(cells
            .enumerate()
            .filter(|&(_, cell)| indices.cells::<u8>()[cell] != 0)
            .map(|(position, _)| position)
            .collect())
    }

    pub(super) fn run(&self, source: &Tensors, inputs: &[ArrayRef]) -> Result<Tensors> {
        let (indices, axis) = (self.indices.run(inputs)?, self.axis + 1);
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(source.row_view(row).shape());
            shape[self.axis] = self.positions(source, &indices, row)?.len();
            Ok(())
        };
        // SAFETY: both branches write the target's whole slice at each position of the axis.
        unsafe {
            produce(source.dtype(), source.rank(), &source.rows().and(&indices.per_row()), shape, |rows, target| {
                let positions = self.positions(source, &indices, rows.start)?;
                let (mut from, mut to) = (source.view(rows), target.view());
                let (stride, slot) = (from.strides()[axis], to.strides()[axis]);
                from.select(axis, 0);
                to.select(axis, 0);
                let offsets = positions.iter().map(|&position| position as isize * stride);
                if slot == 1 {
                    let offsets: Vec<_> = offsets.collect();
                    with_width!(source.dtype(), T => kernels::take_runs::<T>(source.cells(), &from, &offsets, target.cells(), &to));
                    return Ok(());
                }
                for offset in offsets {
                    let mut slice = from;
                    slice.offset += offset;
                    target.copy(source, &slice, &to);
                    to.offset += slot;
                }
                Ok(())
            })
        }
    }
}

/// Replaces an axis by the element that each index picks.
#[derive(Clone)]
pub struct Gather {
    pub axis: usize,
    /// The number of axes that take its place.
    pub added: usize,
    /// `int64` of the result's rank.
    pub indices: Chain,
    /// The axes of the result that the indices lack, and have with size 1.
    pub stretched: Vec<usize>,
    pub output: TensorType,
    pub dim: String,
}

impl Gather {
    pub(super) fn run(&self, source: &Tensors, inputs: &[ArrayRef]) -> Result<Tensors> {
        let given = self.indices.run(inputs)?;
        let indices = broadcast(&given, &source.rows().and(given.rows()), |row, shape| {
            shape.copy_from_slice(given.row_view(row).shape());
            for (axis, &size) in source.row_view(row).shape().iter().enumerate().filter(|(axis, _)| *axis != self.axis)
            {
                let axis = if axis > self.axis { axis + self.added - 1 } else { axis };
                if shape[axis] != size && !self.stretched.contains(&axis) {
                    bail!(
                        "dimension {} has size {size} in the tensor and {} in the indices",
                        self.output.describe(axis),
                        shape[axis]
                    );
                }
                shape[axis] = size;
            }
            Ok(())
        })?;
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(indices.row_view(row).shape());
            Ok(())
        };
        // SAFETY: the kernel writes the whole target unless it fails.
        unsafe {
            produce(source.dtype(), indices.rank(), &source.rows().and(indices.rows()), shape, |rows, target| {
                let (mut from, axis) = (source.view(rows.clone()), self.axis + 1);
                let (size, stride) = (from.shape()[axis] as i64, from.strides()[axis]);
                from.select(axis, 0);
                (axis..axis + self.added).for_each(|axis| from.insert(axis, target.view().shape()[axis]));
                let picks = &indices.cells()[indices.view(rows).offset as usize..];
                let offset = |index| {
                    (-size..size)
                        .contains(&index)
                        .then(|| if index < 0 { index + size } else { index } as isize * stride)
                };
                match with_width!(source.dtype(), T => kernels::gather::<T>(source.cells(), &from, picks, offset, target.cells()))
                {
                    Ok(()) => Ok(()),
                    Err(index) => Err(super::step::out_of_range(index, size as usize, &self.dim)),
                }
            })
        }
    }
}

/// Swaps the first of `rank` levels of nested lists with another. The items may be of any type, and may be null.
pub fn swap_list_axes(lists: &ArrayRef, rank: usize, axis: usize) -> Result<ArrayRef> {
    let items = flatten(lists, &vec![None; rank])?;
    let positions = Arc::new(UInt64Array::from_iter_values(0..items.values.len() as u64));
    let mut order: Vec<_> = (0..rank).collect();
    order.swap(0, axis);
    let swapped =
        Tensors::load(Stored { values: positions, ..items.clone() })?.moved(Move::Permute(order)).into_stored()?;
    nest(&Stored { values: take(&items.values, &swapped.values, None)?, ..swapped })
}
