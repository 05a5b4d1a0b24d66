//! What can be done to each row's tensor. The steps that only change views are checked and applied here.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::cast::cast;
use super::{Chain, Concat, Gather, Pad, Sum, Take};
use crate::column::{Move, OPEN_END, Tensors, flatten};
use crate::kernels::{Rounding, View};
use crate::types::{DType, MAX_ELEMENTS, TensorType, element_count};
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
    /// The one step here that may copy: where the strides do not allow the merge.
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
    Sum(Box<Sum>),
}

impl Step {
    pub(super) fn run(&self, tensors: Tensors, inputs: &[ArrayRef]) -> Result<Tensors> {
        match self {
            Self::Move(change) => Ok(tensors.moved(change.clone())),
            Self::Select { axis, index, dim } => select(tensors, *axis, index.run(inputs)?, dim),
            Self::Slice { axis, bounds } => slice(tensors, *axis, bounds, inputs),
            Self::Repeat { axis, size } => repeat(tensors, *axis, size.run(inputs)?),
            Self::Split { axis, sizes, dim } => {
                each_view(&tensors, |view| check_split(view.shape()[*axis], sizes, dim))?;
                within_limits(tensors.moved(Move::Split(*axis, sizes.clone())))
            }
            Self::Merge { axis, count } => {
                let in_place =
                    tensors.rows().blocks().all(|block| tensors.row_view(block.start).can_merge(*axis, *count));
                Ok(if in_place { tensors } else { tensors.dense()? }.moved(Move::Merge(*axis, *count)))
            }
            Self::Size(axis) => Ok(tensors.sizes(*axis)),
            Self::Expect { axis, size, dim } => {
                each_view(&tensors, |view| match view.shape()[*axis] {
                    found if found == *size => Ok(()),
                    found => bail!("{dim} has size {found}, not {size}"),
                })?;
                Ok(tensors)
            }
            Self::Conform(tensor) => {
                each_view(&tensors, |view| tensor.check_shape(view.shape()))?;
                Ok(tensors)
            }
            Self::Cast(dtype, rounding) => cast(tensors, *dtype, *rounding),
            Self::Take(take) => take.run(&tensors, inputs),
            Self::Gather(gather) => gather.run(&tensors, inputs),
            Self::Concat(concat) => concat.run(tensors, inputs),
            Self::Pad(pad) => pad.run(&tensors, inputs),
            Self::Sum(sum) => sum.run(tensors, inputs),
        }
    }
}

/// Checks one row of each block.
fn each_view(tensors: &Tensors, check: impl Fn(&View) -> Result<()>) -> Result<()> {
    tensors
        .rows()
        .blocks()
        .try_for_each(|block| check(&tensors.row_view(block.start)).map_err(|error| error.at_row(block.start)))
}

fn within_limits(tensors: Tensors) -> Result<Tensors> {
    each_view(&tensors, |view| match element_count(view.shape().iter().copied()) {
        Some(_) => Ok(()),
        None => bail!("the shape {:?} passes the limit of {MAX_ELEMENTS} elements in a row", view.shape()),
    })?;
    Ok(tensors)
}

/// The position that an index denotes, counting from the end if it is negative.
pub fn position_of(index: i64, size: usize, dim: &str) -> Result<usize> {
    usize::try_from(if index < 0 { index + size as i64 } else { index })
        .ok()
        .filter(|&position| position < size)
        .ok_or_else(|| out_of_range(index, size, dim))
}

pub(super) fn out_of_range(index: i64, size: usize, dim: &str) -> crate::Error {
    fault!("index {index} is out of range for {dim}, whose size is {size}; indices start at 0")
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

fn select(tensors: Tensors, axis: usize, index: Tensors, dim: &str) -> Result<Tensors> {
    for block in tensors.rows().and(&index.per_row()).blocks() {
        position_of(index.int(block.start), tensors.row_view(block.start).shape()[axis], dim)?;
    }
    Ok(tensors.moved(Move::Select(axis, Arc::new(index))))
}

fn slice(tensors: Tensors, axis: usize, bounds: &[Chain; 3], inputs: &[ArrayRef]) -> Result<Tensors> {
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

fn repeat(tensors: Tensors, axis: usize, size: Tensors) -> Result<Tensors> {
    if let Some(negative) = size.per_row().blocks().map(|block| size.int(block.start)).find(|&size| size < 0) {
        bail!("the size {negative} is negative");
    }
    within_limits(tensors.moved(Move::Repeat(axis, Arc::new(size))))
}
