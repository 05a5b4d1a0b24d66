//! Puts values at indices along one axis.

use super::super::lazy::Finish;
use super::super::{Chain, Fit, Inputs, Lazy, position_of};
use crate::column::{Shapes, Sparse, Tensors};
use crate::kernels::{Tile, Total, View, list_positions};
use crate::types::{MAX_ELEMENTS, MAX_SPARSE_ELEMENTS, count_within};
use crate::{Result, bail, fault};

#[derive(Clone)]
pub struct Scatter {
    pub axis: usize,
    /// `int64` of the values' rank.
    pub indices: (Chain, Fit),
    /// An `int64` for each row.
    pub size: Chain,
    /// The new dimension, for messages.
    pub dim: String,
}

impl Scatter {
    pub(in crate::eval) fn run(&self, values: Lazy, inputs: &Inputs) -> Result<Sparse> {
        let (size, axis) = (inputs.tensors(&self.size)?, self.axis);
        let both = self.indices.1.stretch(vec![values, inputs.tensors(&self.indices.0)?.into()])?;
        let rows = both[0].rows().and(&size.per_row());
        let dense = |part: &Lazy| part.clone().for_rows(&rows)?.computed()?.dense();
        let (values, indices) = (dense(&both[0])?, dense(&both[1])?);
        let shapes = Shapes::new(values.rank(), rows.clone(), |row, shape| {
            values.with_shape(row, |own| shape.copy_from_slice(own));
            let size = size.int(row);
            shape[axis] = usize::try_from(size).map_err(|_| fault!("the size {size} is negative"))?;
            if count_within(shape.iter().copied(), MAX_SPARSE_ELEMENTS).is_none() {
                bail!(
                    "the shape {shape:?} passes the limit of {MAX_ELEMENTS} for a size, or of {MAX_SPARSE_ELEMENTS} in all"
                );
            }
            Ok(())
        })?;
        let (shapes, mut others) = (std::sync::Arc::new(shapes), Vec::new());
        let listed = Sparse::listed(shapes.clone(), &values, |row, pairs| {
            let (to, from) = (View::dense(0, shapes.of(row).iter().copied()), values.row_view(row));
            if from.count() == 0 {
                return Ok(());
            }
            let strides = to.strides().iter().enumerate().map(|(at, &stride)| if at == axis { 0 } else { stride });
            list_positions(&View::strided(from.shape().iter().copied().zip(strides)), from.shape().len(), &mut others);
            for ((&index, &rest), place) in
                indices.cells::<i64>()[indices.dense_span(row)].iter().zip(&others).zip(values.dense_span(row))
            {
                let position = position_of(index, to.shape()[axis], &self.dim)? as isize;
                pairs.push(((rest + position * to.strides()[axis]) as i64, place));
            }
            Ok(())
        })?;
        with_repeats_added(listed)
    }
}

fn with_repeats_added(x: Sparse) -> Result<Sparse> {
    let (mut starts, mut indices, mut numbers) = (vec![0], Vec::new(), Vec::with_capacity(x.indices.len()));
    for row in 0..x.rows().len {
        for same in x.indices_of(row).chunk_by(|a, b| a == b) {
            numbers.extend(std::iter::repeat_n(indices.len() as isize, same.len()));
            indices.push(same[0]);
        }
        starts.push(indices.len() as i64);
    }
    if indices.len() == x.indices.len() {
        return Ok(x);
    }
    let ((reducer, terms), dtype) = (Total::Sum.reducer(x.dtype()), x.dtype().of_sum());
    let (terms, mut totals, mut sums) =
        (Lazy::from(x.values.clone()).to(terms).computed()?.dense()?, Tile::default(), Tile::default());
    reducer.start(totals.resized(indices.len() * reducer.width()));
    reducer.scatter(terms.bytes(), &numbers, totals.bytes_mut());
    Finish { dtype, mean: false }.write(reducer, totals.bytes(), 0, &mut sums)?;
    let values = Lazy::from(Tensors::vector(dtype, sums.bytes().into())).to(x.dtype()).computed()?.dense()?;
    Ok(Sparse { starts: starts.into(), indices: indices.into(), values, ..x })
}
