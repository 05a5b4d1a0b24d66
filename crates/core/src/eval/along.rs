//! Functions of each run of elements along one axis.

use std::mem::MaybeUninit;

use super::directions::normalize;
use super::lazy::sum_overflow;
use super::statistic::Over;
use super::{Chain, Gather, Held, Inputs, Joint, Lazy, Value};
use crate::column::{Move, Tensors, produce};
use crate::kernels::{self, Function, Isa, Summand, Tile, Total, running_sums};
use crate::types::{DType, order_by_place};
use crate::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Along {
    Softmax,
    LogSoftmax,
    Normalize,
    Cumsum,
}

impl Along {
    pub fn dtype(self, elements: DType) -> DType {
        if self == Self::Cumsum { elements.of_sum() } else { elements.as_float() }
    }

    /// `joint` is there if rows are joined along this axis.
    pub(super) fn of(self, x: Lazy, axis: usize, joint: Option<&Joint>) -> Result<Lazy> {
        let axes = [axis];
        let over = Over::new(&axes, joint);
        match self {
            Self::Softmax => softmax(x, &over),
            Self::LogSoftmax => log_softmax(x, &over),
            Self::Normalize => normalize(x, &over),
            Self::Cumsum => {
                let Some(joint) = joint else { return cumsum(x, axis, None) };
                let order = joint.order(x.rank());
                let back = Move::Permute(order_by_place(&order));
                Ok(cumsum(x.moved(Move::Permute(order)), 0, Some(joint))?.moved(back))
            }
        }
    }
}

/// Floats less the largest of their run, so that no exponential overflows.
fn shifted(x: Lazy, over: &Over) -> Result<Lazy> {
    let x = x.clone().to(x.dtype().of_mean());
    x.clone().zip(Function::Sub, over.spread(over.extreme(x, Total::Max)?)?)
}

fn softmax(x: Lazy, over: &Over) -> Result<Lazy> {
    // Reading the exponentials again costs less than computing them again.
    let terms = shifted(x, over)?.map(Function::Exp).kept()?;
    let sum = over.sum(terms.clone(), terms.dtype())?;
    // The sum is at least 1, so its reciprocal costs no more than one rounding.
    let share = sum.number(1.0).zip(Function::Div, sum)?;
    terms.zip(Function::Mul, over.spread(share)?)
}

fn log_softmax(x: Lazy, over: &Over) -> Result<Lazy> {
    let shifted = shifted(x, over)?;
    let sum = over.sum(shifted.clone().map(Function::Exp), shifted.dtype())?;
    shifted.zip(Function::Sub, over.spread(sum.map(Function::Log))?)
}

/// Minus the log-softmax at each target.
#[derive(Clone)]
pub struct CrossEntropy {
    pub targets: Gather,
    /// The target that gives 0.
    pub ignore: Option<Chain>,
}

impl CrossEntropy {
    pub(super) fn run(&self, x: Lazy, inputs: &Inputs) -> Result<Lazy> {
        let Gather { indices, picks } = &self.targets;
        let (logs, targets) = (Along::LogSoftmax.of(x, picks.axis, None)?, Lazy::from(inputs.tensors(indices)?));
        let zero = logs.number(0.0);
        let loss = |targets: Lazy| zero.clone().zip(Function::Sub, logs.pick(picks, targets.computed()?)?);
        let Some(ignore) = &self.ignore else { return loss(targets) };
        let ignored = targets.clone().zip(Function::Eq, inputs.tensors(ignore)?.into())?;
        let losses = loss(ignored.clone().choose(targets.number(0.0), targets)?)?;
        ignored.choose(zero, losses)
    }
}

/// With a `joint`, the axis is the first.
fn cumsum(x: Lazy, axis: usize, joint: Option<&Joint>) -> Result<Lazy> {
    fn typed<T: Summand>(x: &Tensors, axis: usize, joint: Option<&Joint>) -> Result<Tensors> {
        let shape = |row, shape: &mut [usize]| {
            x.with_shape(row, |sizes| shape.copy_from_slice(sizes));
            Ok(())
        };
        // SAFETY: the kernel writes the whole target.
        unsafe {
            produce(x.dtype(), x.rank(), x.rows(), shape, |rows, target| {
                let view = x.view(rows);
                let counts: &mut dyn Iterator<Item = usize> = match joint {
                    Some(joint) => &mut joint.segments.ranges().map(|range| range.len()),
                    None => &mut std::iter::repeat(view.shape()[axis + 1]),
                };
                let (cells, inner) = (x.dense_bytes(&view), view.shape()[axis + 2..].iter().product());
                if !cells.is_empty()
                    && !running_sums::<T>(Isa::best(), bytemuck::cast_slice(cells), (counts, inner), target.cells())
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
    Ok(run(&x.to(dtype).computed()?.dense()?, axis, joint)?.into())
}

/// The `k` largest of each run and their positions. `dim` describes the axis for messages.
pub fn top_k(held: Held, axis: usize, k: usize, dim: &str) -> Result<[Lazy; 2]> {
    let value = match held {
        Held::Sparse(x) => return super::sparse::top_k(x, axis, k, dim),
        Held::Dense(value) => value,
    };
    let joint = value.joint.clone().filter(|joint| joint.axis != axis);
    let x = if joint.is_some() { value.x } else { value.apart()? };
    let [values, positions] =
        largest(x, axis, k, dim)?.map(|x| Value { x, joint: joint.clone() }.apart_by(Lazy::computed));
    Ok([values?, positions?])
}

pub(super) fn largest(x: Lazy, axis: usize, k: usize, dim: &str) -> Result<[Lazy; 2]> {
    x.lead().check_shapes(|shape| match shape[axis] {
        size if size < k => bail!("k is {k}, but {dim} has size {size}"),
        _ => Ok(()),
    })?;
    let (last, dtype) = (x.rank() - 1, x.dtype());
    let to_last = (0..=last).filter(|&other| other != axis).chain([axis]).collect();
    let runs = x.moved(Move::Permute(to_last)).computed()?.dense()?;
    let shape = |row, shape: &mut [usize]| {
        runs.with_shape(row, |sizes| shape.copy_from_slice(sizes));
        shape[last] = k;
        Ok(())
    };
    let (mut values, mut positions) = (Tile::default(), Vec::new());
    // SAFETY: the target is filled from a tile of its own size.
    let values = unsafe {
        produce(kernels::ranked(dtype), last + 1, runs.rows(), shape, |rows, target| {
            let (view, first) = (runs.view(rows), positions.len());
            let values = values.resized(target.bytes.len());
            positions.resize(first + target.view().count(), 0);
            if !values.is_empty() {
                let (cells, sizes) = ((dtype, runs.dense_bytes(&view)), [view.shape()[last + 1], k]);
                kernels::top_k(Isa::best(), cells, sizes, values, &mut positions[first..]);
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
