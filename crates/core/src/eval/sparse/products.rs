//! The product of a sparse tensor with a dense one, as a sum of the dense one's lines.

use std::sync::{Mutex, PoisonError};

use arrow::buffer::Buffer;

use super::super::{Contract, Lazy};
use super::Held;
use crate::Result;
use crate::column::{Move, Sparse, Tensors, produce};
use crate::kernels::sparse::{add_scaled, locate};
use crate::kernels::{Float, Isa, View, list_positions};
use crate::types::DType;

/// The last constant that was found finite, so that a large matrix is looked through once.
#[derive(Default)]
pub struct Finite(Mutex<Option<Buffer>>);

impl Finite {
    fn holds<T: Float>(&self, dense: &Tensors) -> bool {
        let (buffer, mut known) = (dense.clone().into_buffer(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let is_finite = known.as_ref().is_some_and(|known| known.ptr_eq(&buffer))
            || Isa::best().run(
                #[inline(always)]
                || dense.cells::<T>().iter().fold(true, |all, &cell| all & (cell.into().abs() < f64::INFINITY)),
            );
        *known = (is_finite && dense.is_constant()).then_some(buffer);
        is_finite
    }
}

/// `None` unless one side is sparse and the other finite floats: a zero times anything else would be NaN.
pub(super) fn run(contract: &Contract, operands: &[Held]) -> Result<Option<Held>> {
    let ([Held::Sparse(x), dense @ Held::Dense(_)] | [dense @ Held::Dense(_), Held::Sparse(x)]) = operands else {
        return Ok(None);
    };
    let leads = [operands[0].lead(), operands[1].lead()];
    match x.dtype() {
        DType::Float32 if !contract.cosine => product::<f32>(contract, x, dense.lead(), leads),
        DType::Float64 if !contract.cosine => product::<f64>(contract, x, dense.lead(), leads),
        _ => Ok(None),
    }
}

fn product<T: Float>(contract: &Contract, x: &Sparse, dense: Tensors, leads: [Tensors; 2]) -> Result<Option<Held>> {
    let (shapes, kept) = (contract.fit.shapes(&[&leads[0], &leads[1]])?, contract.kept);
    if !contract.finite.holds::<T>(&dense) {
        return Ok(None);
    }
    let (dense, mut sums) = (dense.moved(Move::Stretch(shapes.clone())), Vec::new());
    let shape = |row, shape: &mut [usize]| {
        shape.copy_from_slice(&shapes.of(row)[..kept]);
        Ok(())
    };
    // SAFETY: each row of the target gets one element for each of its sums.
    let result = unsafe {
        produce(x.dtype(), kept, &shapes.rows, shape, |rows, target| {
            let to = View::dense(0, shapes.of(rows.start)[..kept].iter().copied());
            for (out, row) in target.cells::<T>().chunks_mut(to.count().max(1)).zip(rows) {
                crate::threads::checkpoint()?;
                sums.clear();
                sums.resize(out.len(), 0.0);
                add_row::<T>(x, row, (dense.cells(), &dense.row_view(row)), &to, &mut sums);
                out.iter_mut().zip(&sums).for_each(|(out, &sum)| _ = out.write(T::nearest(sum)));
            }
            Ok(())
        })
    };
    Ok(Some(Lazy::from(result?).into()))
}

/// `from` has all the axes, and `to` those that are not summed.
fn add_row<T: Float>(x: &Sparse, row: usize, (cells, from): (&[T], &View), to: &View, sums: &mut [f64]) {
    let (own, mut firsts, mut targets) = (x.shape(row), Vec::new(), Vec::new());
    locate(&View::strided(own.iter().copied().zip(from.strides().iter().copied())), x.indices_of(row), &mut firsts);
    x.locate(row, |axis| to.strides().get(axis).copied().unwrap_or(0), &mut targets);
    // An element meets all the positions of the axes that the sparse side lacks. If the last is one, that makes lines.
    let mut free: Vec<_> = (0..to.shape().len()).filter(|&axis| own[axis] != to.shape()[axis]).collect();
    let line =
        free.pop_if(|axis| to.strides()[*axis] == 1).map_or((1, 0), |axis| (to.shape()[axis], from.strides()[axis]));
    let [from_starts, to_starts] = [from, to].map(|view| {
        let mut starts = Vec::new();
        list_positions(
            &View::strided(free.iter().map(|&axis| (view.shape()[axis], view.strides()[axis]))),
            free.len(),
            &mut starts,
        );
        starts
    });
    Isa::best().run(
        #[inline(always)]
        || {
            for ((&value, first), target) in x.values.cells::<T>()[x.span(row)].iter().zip(&firsts).zip(&targets) {
                for (from_start, to_start) in from_starts.iter().zip(&to_starts) {
                    let sums = &mut sums[(target + to_start) as usize..][..line.0];
                    add_scaled(sums, value.into(), cells, from.offset + first + from_start, line.1);
                }
            }
        },
    );
}
