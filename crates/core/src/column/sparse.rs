//! A column of tensors that keeps only some elements. All others are 0.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{Buffer, ScalarBuffer};

use super::{Move, Rows, Shapes, Tensors, may_expand, produce};
use crate::kernels::sparse::{all_nonzero, find_nonzero, locate};
use crate::kernels::{View, with_width};
use crate::threads::check_room;
use crate::types::{DType, order_by_place};
use crate::{Result, bail};

/// A kept element may be 0 too, until the column is stored. A null row keeps none.
#[derive(Debug, Clone)]
pub struct Sparse {
    pub(crate) shapes: Arc<Shapes>,
    /// Where each row's elements start, and where the last one's end.
    pub(crate) starts: ScalarBuffer<i64>,
    /// Row-major positions, which ascend within a row.
    pub(crate) indices: ScalarBuffer<i64>,
    /// One dense row, with an element for each index.
    pub(crate) values: Tensors,
}

/// The bits that only a zero lacks.
fn magnitude(dtype: DType) -> u64 {
    u64::MAX >> (64 - 8 * dtype.width() + usize::from(dtype.is_float()))
}

/// Some cells of a buffer as one row. A place past its end gives 0.
pub fn gathered(source: &Tensors, places: impl Iterator<Item = usize>) -> Tensors {
    let cells = with_width!(source.dtype(), T => {
        let cells = source.cells::<T>();
        Buffer::from_vec(places.map(|place| cells.get(place).copied().unwrap_or(0)).collect())
    });
    Tensors::vector(source.dtype(), cells)
}

impl Sparse {
    #[allow(clippy::unnecessary_cast, reason = "one of the widths is the widest")]
    pub fn of(dense: Tensors) -> Result<Self> {
        let (x, mut starts, mut indices) = (dense.dense()?, vec![0], Vec::new());
        for row in 0..x.rows().len {
            if x.rows().is_valid(row) {
                with_width!(x.dtype(), T => {
                    find_nonzero(&x.cells::<T>()[x.dense_span(row)], magnitude(x.dtype()) as T, &mut indices)
                });
            }
            starts.push(indices.len() as i64);
        }
        let own = |row: usize| {
            let first = x.dense_span(row).start;
            indices[starts[row] as usize..starts[row + 1] as usize].iter().map(move |&index| first + index as usize)
        };
        let values = gathered(&x, (0..x.rows().len).flat_map(own));
        Ok(Self { shapes: Shapes::like(&x)?.into(), starts: starts.into(), indices: indices.into(), values })
    }

    /// For each row that is not null, `list` appends indices with their places in `source`, in any order.
    pub(crate) fn listed(
        shapes: Arc<Shapes>,
        source: &Tensors,
        mut list: impl FnMut(usize, &mut Vec<(i64, usize)>) -> Result<()>,
    ) -> Result<Self> {
        let (mut starts, mut pairs) = (vec![0], Vec::new());
        for row in 0..shapes.rows.len {
            if shapes.rows.is_valid(row) {
                list(row, &mut pairs).map_err(|error| error.at_row(row))?;
                pairs[starts[row] as usize..].sort_unstable();
                check_room(size_of_val(&pairs[..]))?;
            }
            starts.push(pairs.len() as i64);
        }
        let values = gathered(source, pairs.iter().map(|pair| pair.1));
        Ok(Self { shapes, starts: starts.into(), indices: pairs.iter().map(|pair| pair.0).collect(), values })
    }

    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    pub(crate) fn rows(&self) -> &Rows {
        &self.shapes.rows
    }

    /// The one row of a constant stands for all.
    fn own(&self, row: usize) -> usize {
        if self.rows().len == 1 { 0 } else { row }
    }

    pub fn shape(&self, row: usize) -> &[usize] {
        self.shapes.of(self.own(row))
    }

    /// Where a row's elements are among all.
    pub fn span(&self, row: usize) -> Range<usize> {
        self.starts[self.own(row)] as usize..self.starts[self.own(row) + 1] as usize
    }

    pub fn indices_of(&self, row: usize) -> &[i64] {
        &self.indices[self.span(row)]
    }

    pub(crate) fn bytes_of(&self, row: usize) -> &[u8] {
        let (span, width) = (self.span(row), self.dtype().width());
        &self.values.bytes()[span.start * width..span.end * width]
    }

    /// Sets `places` to where a row's elements would lie with these strides.
    pub(crate) fn locate(&self, row: usize, stride: impl Fn(usize) -> isize, places: &mut Vec<isize>) {
        places.clear();
        let view = View::strided(self.shape(row).iter().enumerate().map(|(axis, &size)| (size, stride(axis))));
        locate(&view, self.indices_of(row), places);
    }

    /// Zeros of the same rows and shapes, which take no memory.
    pub(crate) fn zeros(&self) -> Tensors {
        let zero = with_width!(self.dtype(), T => Tensors::constant::<T>(self.dtype(), 0));
        (0..self.shapes.rank())
            .fold(zero, |zero, axis| zero.moved(Move::Insert(axis)))
            .moved(Move::Stretch(self.shapes.clone()))
    }

    pub fn dense(&self) -> Result<Tensors> {
        let count = |row| self.shape(row).iter().product::<usize>();
        let total = self
            .rows()
            .blocks()
            .fold(0usize, |sum, rows| sum.saturating_add(count(rows.start).saturating_mul(rows.len())));
        may_expand(self.rows().len, total.saturating_mul(self.dtype().width()))?;
        let shape = |row, shape: &mut [usize]| {
            shape.copy_from_slice(self.shape(row));
            Ok(())
        };
        // SAFETY: the whole target is zeroed first.
        unsafe {
            produce(self.dtype(), self.shapes.rank(), self.rows(), shape, |rows, target| {
                target.bytes.fill(MaybeUninit::new(0));
                with_width!(self.dtype(), T => {
                    for (out, row) in target.cells::<T>().chunks_mut(count(rows.start).max(1)).zip(rows) {
                        for (&index, &value) in self.indices_of(row).iter().zip(&self.values.cells::<T>()[self.span(row)]) {
                            out[index as usize].write(value);
                        }
                    }
                });
                Ok(())
            })
        }
    }

    /// The same tensors for `rows`: a constant for each of them, and null wherever they are.
    pub(crate) fn for_rows(self, rows: &Rows) -> Result<Self> {
        if self.rows().len == rows.len && !rows.has_nulls() {
            return Ok(self);
        }
        let rows = Rows { uniform: self.rows().uniform, ..self.rows().and(rows) };
        let shapes = Shapes::new(self.shapes.rank(), rows, |row, shape| {
            shape.copy_from_slice(self.shape(row));
            Ok(())
        })?;
        Self::listed(shapes.into(), &self.values, |row, pairs| {
            pairs.extend(self.indices_of(row).iter().copied().zip(self.span(row)));
            Ok(())
        })
    }

    #[allow(clippy::unnecessary_cast, reason = "one of the widths is the widest")]
    pub(crate) fn without_zeros(self) -> Result<Self> {
        with_width!(self.dtype(), T => {
            let (cells, bits) = (self.values.cells::<T>(), magnitude(self.dtype()) as T);
            if all_nonzero(cells, bits) {
                return Ok(self);
            }
            Self::listed(self.shapes.clone(), &self.values, |row, pairs| {
                pairs.extend(self.span(row).filter(|&at| cells[at] & bits != 0).map(|at| (self.indices[at], at)));
                Ok(())
            })
        })
    }

    pub(crate) fn permuted(self, order: &[usize]) -> Result<Self> {
        let shapes = Arc::new(Shapes::like(&self.zeros().moved(Move::Permute(order.to_vec())))?);
        let is_in_order = |row| order.iter().filter(|&&axis| self.shape(row)[axis] != 1).is_sorted();
        if self.rows().blocks().all(|rows| is_in_order(rows.start)) {
            return Ok(Self { shapes, ..self });
        }
        let (back, mut places) = (order_by_place(order), Vec::new());
        Self::listed(shapes.clone(), &self.values, |row, pairs| {
            let view = View::dense(0, shapes.of(row).iter().copied());
            self.locate(row, |axis| view.strides()[back[axis]], &mut places);
            pairs.extend(places.iter().map(|&place| place as i64).zip(self.span(row)));
            Ok(())
        })
    }

    /// One of `rows` for each pick, which is a row and a position of `axis`.
    pub(crate) fn parts(self, axis: usize, picks: &[(usize, usize)], rows: Rows) -> Result<Self> {
        let rank = self.shapes.rank();
        let x = self.permuted(&Vec::from_iter([axis].into_iter().chain((0..rank).filter(|&other| other != axis))))?;
        let shapes = Shapes::new(rank - 1, rows, |pick, shape| {
            let ((_, position), own) = (picks[pick], x.shape(picks[pick].0));
            if position >= own[0] {
                bail!("index {position} is out of range for a dimension of size {}", own[0]);
            }
            shape.copy_from_slice(&own[1..]);
            Ok(())
        })?;
        Self::listed(shapes.into(), &x.values, |pick, pairs| {
            let (row, position) = picks[pick];
            let (count, indices) = (x.shape(row)[1..].iter().product::<usize>() as i64, x.indices_of(row));
            let first = position as i64 * count;
            let [from, to] = [first, first + count].map(|bound| indices.partition_point(|&index| index < bound));
            pairs.extend((from..to).map(|at| (indices[at] - first, x.span(row).start + at)));
            Ok(())
        })
    }
}
