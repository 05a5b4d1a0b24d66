//! Functions of each run of elements along one axis.

use std::mem::MaybeUninit;

use super::Lazy;
use super::lazy::sum_overflow;
use super::statistic::Over;
use crate::column::{Move, Tensors, produce};
use crate::kernels::{self, Function, Isa, Summand, Tile, Total, running_sums};
use crate::types::DType;
use crate::{Result, bail};

/// Floats less the largest of their run, so that no exponential overflows.
fn shifted(x: Lazy, over: &Over) -> Result<Lazy> {
    let x = x.clone().to(x.dtype().of_mean());
    x.clone().zip(Function::Sub, over.spread(over.extreme(x, Total::Max)?))
}

pub fn softmax(x: Lazy, axis: usize) -> Result<Lazy> {
    let over = Over { axes: &[axis], mask: None };
    // Reading the exponentials again costs less than computing them again.
    let terms = Lazy::from(shifted(x, &over)?.map(Function::Exp).computed()?);
    let sum = over.sum(terms.clone(), terms.dtype())?;
    terms.zip(Function::Div, over.spread(sum))
}

pub fn log_softmax(x: Lazy, axis: usize) -> Result<Lazy> {
    let over = Over { axes: &[axis], mask: None };
    let shifted = shifted(x, &over)?;
    let sum = over.sum(shifted.clone().map(Function::Exp), shifted.dtype())?;
    shifted.zip(Function::Sub, over.spread(sum.map(Function::Log)))
}

/// Divides by the norm over `axes`, which ascend.
pub fn normalize(x: Lazy, axes: &[usize]) -> Result<Lazy> {
    let (over, dtype) = (Over { axes, mask: None }, x.dtype().of_mean());
    let norm = over.spread(over.norm(x.clone())?.to(dtype));
    x.to(dtype).zip(Function::Div, norm)
}

pub fn cumsum(x: Lazy, axis: usize) -> Result<Lazy> {
    fn typed<T: Summand>(x: &Tensors, axis: usize) -> Result<Tensors> {
        let shape = |row, shape: &mut [usize]| {
            x.with_shape(row, |sizes| shape.copy_from_slice(sizes));
            Ok(())
        };
        // SAFETY: the kernel writes the whole target.
        unsafe {
            produce(x.dtype(), x.rank(), x.rows(), shape, |rows, target| {
                let view = x.view(rows);
                let sizes = [view.shape()[axis + 1], view.shape()[axis + 2..].iter().product()];
                let cells = x.dense_bytes(&view);
                if !cells.is_empty()
                    && !running_sums::<T>(Isa::best(), bytemuck::cast_slice(cells), sizes, target.cells())
                {
                    return Err(sum_overflow(x.dtype()));
                }
                Ok(())
            })
        }
    }
    let dtype = x.dtype().of_sum();
    let run = match dtype {
        DType::Float32 => typed::<f32>,
        DType::Float64 => typed::<f64>,
        DType::Int64 => typed::<i64>,
        _ => typed::<u64>,
    };
    Ok(run(&x.to(dtype).computed()?.dense()?, axis)?.into())
}

/// The `k` largest of each run and their positions. `dim` describes the axis for messages.
pub fn top_k(x: Lazy, axis: usize, k: usize, dim: &str) -> Result<[Lazy; 2]> {
    x.lead().check_shapes(|shape| match shape[axis] {
        size if size < k => bail!("k is {k}, but {dim} has size {size}"),
        _ => Ok(()),
    })?;
    let (last, dtype) = (x.rank() - 1, x.dtype());
    let to_last = (0..=last).filter(|&other| other != axis).chain([axis]).collect();
    let runs = x.moved(Move::Permute(to_last)).to(dtype.comparable()).computed()?.dense()?;
    let shape = |row, shape: &mut [usize]| {
        runs.with_shape(row, |sizes| shape.copy_from_slice(sizes));
        shape[last] = k;
        Ok(())
    };
    let (mut values, mut positions) = (Tile::default(), Vec::new());
    // SAFETY: the target is filled from a tile of its own size.
    let values = unsafe {
        produce(runs.dtype(), last + 1, runs.rows(), shape, |rows, target| {
            let (view, first) = (runs.view(rows), positions.len());
            let values = values.resized(target.bytes.len());
            positions.resize(first + target.view().count(), 0);
            if !values.is_empty() {
                let cells = (runs.dtype(), runs.dense_bytes(&view));
                kernels::top_k(Isa::best(), cells, [view.shape()[last + 1], k], values, &mut positions[first..]);
            }
            target.bytes.write_copy_of_slice(values);
            Ok(())
        })
    }?;
    let mut positions = &positions[..];
    // SAFETY: the blocks are those above, so each has a position for every element.
    let positions = unsafe {
        produce(DType::Int64, last + 1, runs.rows(), shape, |_, target| {
            let cells: &mut [MaybeUninit<i64>] = target.cells();
            cells.write_copy_of_slice(positions.split_off(..cells.len()).expect("a position for each value"));
            Ok(())
        })
    }?;
    let back = Move::Permute((0..axis).chain([last]).chain(axis..last).collect());
    Ok([Lazy::from(values).to(dtype).moved(back.clone()), Lazy::from(positions).moved(back)])
}
