//! What can be done to each row's tensor. The steps that only change views are checked and applied here.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::{Chain, Concat, Gather, Lazy, Pad, Take};
use crate::column::{Move, OPEN_END, Tensors, checked_count, flatten};
use crate::kernels::Rounding;
use crate::types::{DType, TensorType};
use crate::{Result, bail, fault};

/// Each `dim` describes a dimension for messages. Chains among the operands give an `int64` for each row.
#[derive(Clone)]
pub enum Step {
    /// A move that needs no check.
    Move(Move),
    Select {
        axis: usize,
        index: Box<Chain>,
        dim: String,
    },
    /// Start, stop and step, of which a null one is left open.
    Slice {
        axis: usize,
        bounds: Box<[Chain; 3]>,
    },
    Repeat {
        axis: usize,
        size: Box<Chain>,
    },
    Split {
        axis: usize,
        sizes: Vec<Option<usize>>,
        dim: String,
    },
    /// It copies where the strides do not allow the merge.
    Merge {
        axis: usize,
        count: usize,
    },
    /// Gives the size of an axis.
    Size(usize),
    /// Fails unless an axis has this size.
    Expect {
        axis: usize,
        size: usize,
        dim: String,
    },
    /// Fails unless each row has the sizes that the type fixes.
    Conform(TensorType),
    Cast(DType, Rounding),
    Take(Box<Take>),
    Gather(Box<Gather>),
    Concat(Box<Concat>),
    Pad(Box<Pad>),
    /// Arithmetic, which may read more of the call's inputs.
    Compute(Arc<Compute>),
}

type Compute = dyn Fn(Lazy, &[ArrayRef]) -> Result<Lazy> + Send + Sync;

impl Step {
    pub(super) fn run(&self, x: Lazy, inputs: &[ArrayRef]) -> Result<Lazy> {
        match self {
            Self::Move(change) => Ok(x.moved(change.clone())),
            Self::Select { axis, index, dim } => select(x, *axis, index.run(inputs)?, dim),
            Self::Slice { axis, bounds } => slice(x, *axis, bounds, inputs),
            Self::Repeat { axis, size } => repeat(x, *axis, size.run(inputs)?),
            Self::Split { axis, sizes, dim } => {
                x.lead().check_shapes(|shape| check_split(shape[*axis], sizes, dim))?;
                within_limits(x.moved(Move::Split(*axis, sizes.clone())))
            }
            Self::Merge { axis, count } => x.merged(*axis, *count),
            Self::Size(axis) => Ok(x.lead().sizes(&[*axis]).into()),
            Self::Expect { axis, size, dim } => {
                x.lead().check_shapes(|shape| match shape[*axis] {
                    found if found == *size => Ok(()),
                    found => bail!("{dim} has size {found}, not {size}"),
                })?;
                Ok(x)
            }
            Self::Conform(tensor) => {
                x.lead().check_shapes(|shape| tensor.check_shape(shape).and_then(|()| check_limit(shape)))?;
                Ok(x)
            }
            Self::Cast(dtype, rounding) => Ok(x.cast(*dtype, *rounding)),
            Self::Take(take) => take.run(x, inputs),
            Self::Gather(gather) => gather.run(x, inputs),
            Self::Concat(concat) => concat.run(x.computed()?, inputs).map(Lazy::from),
            Self::Pad(pad) => pad.run(&x.computed()?, inputs).map(Lazy::from),
            Self::Compute(compute) => compute(x, inputs),
        }
    }
}

fn check_limit(shape: &[usize]) -> Result<()> {
    checked_count(shape).map(drop)
}

fn within_limits(x: Lazy) -> Result<Lazy> {
    x.lead().check_shapes(check_limit)?;
    Ok(x)
}

/// The position that an index denotes, counting from the end if it is negative.
pub fn position_of(index: i64, size: usize, dim: &str) -> Result<usize> {
    usize::try_from(if index < 0 { index + size as i64 } else { index })
        .ok()
        .filter(|&position| position < size)
        .ok_or_else(|| fault!("index {index} is out of range for {dim}, whose size is {size}; indices start at 0"))
}

/// Whether an axis of `size` splits into `sizes`, of which one may be left to follow from the rest.
pub fn check_split(size: usize, sizes: &[Option<usize>], dim: &str) -> Result<()> {
    let known = sizes.iter().flatten().try_fold(1usize, |product, &size| product.checked_mul(size));
    if known.is_some_and(
        |known| if sizes.contains(&None) { known > 0 && size.is_multiple_of(known) } else { known == size },
    ) {
        return Ok(());
    }
    let sizes: Vec<_> = sizes.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string())).collect();
    bail!("{dim} has size {size}, which does not split into {}", sizes.join(" x "))
}

fn select(tensors: Lazy, axis: usize, index: Tensors, dim: &str) -> Result<Lazy> {
    for block in tensors.rows().and(&index.per_row()).blocks() {
        position_of(index.int(block.start), tensors.lead().with_shape(block.start, |shape| shape[axis]), dim)?;
    }
    Ok(tensors.moved(Move::Select(axis, Arc::new(index))))
}

fn slice(tensors: Lazy, axis: usize, bounds: &[Chain; 3], inputs: &[ArrayRef]) -> Result<Lazy> {
    let with_open_ends = |bound: &Chain| {
        let bounds = bound.scalars(inputs)?;
        let bounds = bounds
            .as_primitive::<Int64Type>()
            .iter()
            .map(|bound| bound.map_or(OPEN_END, |bound| bound.max(OPEN_END + 1)));
        Tensors::load(flatten(&(Arc::new(Int64Array::from_iter_values(bounds)) as ArrayRef), &[])?)
    };
    let bounds = [with_open_ends(&bounds[0])?, with_open_ends(&bounds[1])?, with_open_ends(&bounds[2])?];
    if tensors.rows().and(&bounds[2].per_row()).blocks().any(|block| bounds[2].int(block.start) == 0) {
        bail!("the step cannot be 0");
    }
    Ok(tensors.moved(Move::Slice(axis, Arc::new(bounds))))
}

fn repeat(tensors: Lazy, axis: usize, size: Tensors) -> Result<Lazy> {
    if let Some(negative) = size.per_row().blocks().map(|block| size.int(block.start)).find(|&size| size < 0) {
        bail!("the size {negative} is negative");
    }
    within_limits(tensors.moved(Move::Repeat(axis, Arc::new(size))))
}
