//! What can be done to each row's tensor, as plain data. The steps that only change views are checked and applied here.

use std::sync::Arc;

use super::series::{counted, members};
use super::{
    Along, Bincount, Chain, Concat, Contract, CrossEntropy, Gather, Inputs, Lazy, Map, Pad, Reduce, Resize, Scatter,
    Seek, Series, Take, Value, Weighted,
};
use crate::column::{Move, OPEN_END, Rows, Tensors, checked_count};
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
    Map(Box<Map>),
    Reduce(Box<Reduce>),
    /// A function of each run along an axis, and the dtype of its result.
    Along(Along, usize, DType),
    Contract(Box<Contract>),
    CrossEntropy(Box<CrossEntropy>),
    Series(Box<Series>, usize),
    Seek(Box<Seek>),
    Weighted(Box<Weighted>),
    Bincount(Box<Bincount>),
    Scatter(Box<Scatter>),
    Resize(Resize),
    /// Gives the integers below a size.
    Count,
    /// Gives whether each element is among some others.
    Among(Box<Chain>),
    /// Gives a constant for each row that is not null.
    Replace(Box<Chain>),
}

impl Step {
    /// Whether it only moves, drops or converts elements, so that a sparse tensor's zeros stay zeros.
    pub(super) fn keeps_zeros(&self) -> bool {
        use Step::*;
        matches!(
            self,
            Move(_)
                | Select { .. }
                | Slice { .. }
                | Take(_)
                | Split { .. }
                | Merge { .. }
                | Expect { .. }
                | Conform(_)
                | Cast(..)
        )
    }

    pub(super) fn run(&self, value: Value, inputs: &Inputs) -> Result<Value> {
        // The axis along which rows stay joined, if the step's operands are constants and it leaves that axis alone.
        let constant = |chain: &Chain| chain.is_constant(inputs);
        let beside = |ours: usize, added: isize| {
            move |axis: usize| (axis != ours).then(|| axis.wrapping_add_signed(if axis > ours { added } else { 0 }))
        };
        let behind = |ours: usize| move |axis: usize| Some(axis + usize::from(axis >= ours));
        let along = |axis: usize| value.joint.clone().filter(|joint| joint.axis == axis);
        match self {
            Self::Move(change) => {
                let axis = |axis| match change {
                    Move::Permute(order) => order.iter().position(|&old| old == axis),
                    Move::Insert(ours) => behind(*ours)(axis),
                    _ => None,
                };
                by_row(value, axis, |x| Ok(x.moved(change.clone())))
            }
            Self::Select { axis, index, dim } => {
                let index = inputs.tensors(index)?;
                let is_constant = index.is_constant();
                if let Some(joint) = along(*axis).filter(|_| is_constant) {
                    return joint.select(value.x, index.int(0)).map(Value::from);
                }
                by_row(value, |at| beside(*axis, -1)(at).filter(|_| is_constant), |x| select(x, *axis, index, dim))
            }
            Self::Slice { axis, bounds } => {
                let bound = |bound: usize| with_open_ends(&bounds[bound], inputs);
                let bounds = [bound(0)?, bound(1)?, bound(2)?];
                let is_constant = bounds.iter().all(Tensors::is_constant);
                if let Some(joint) =
                    along(*axis).filter(|_| is_constant && bounds[2].int(0) != 0 && !value.has_long_rows())
                {
                    return joint.slice(value.x, bounds.map(|bound| bound.int(0)));
                }
                by_row(value, |at| beside(*axis, 0)(at).filter(|_| is_constant), |x| slice(x, *axis, bounds))
            }
            Self::Repeat { axis, size } => by_row(
                value,
                |at| behind(*axis)(at).filter(|_| constant(size)),
                |x| repeat(x, *axis, inputs.tensors(size)?),
            ),
            Self::Split { axis, sizes, dim } => by_row(value, beside(*axis, sizes.len() as isize - 1), |x| {
                x.lead().check_shapes(|shape| check_split(shape[*axis], sizes, dim))?;
                within_limits(x.moved(Move::Split(*axis, sizes.clone())))
            }),
            Self::Merge { axis, count } => {
                let moved =
                    |at: usize| if at < *axis { Some(at) } else { (at >= axis + count).then(|| at + 1 - count) };
                by_row(value, moved, |x| x.merged(*axis, *count))
            }
            Self::Size(axis) => match &value.joint {
                Some(joint) => joint.sizes(&value.x, &[*axis]).map(Value::from),
                None => Ok(Lazy::from(value.x.lead().sizes(&[*axis])).into()),
            },
            Self::Expect { axis, size, dim } => by_row(value, beside(*axis, 0), |x| {
                x.lead().check_shapes(|shape| match shape[*axis] {
                    found if found == *size => Ok(()),
                    found => bail!("{dim} has size {found}, not {size}"),
                })?;
                Ok(x)
            }),
            Self::Conform(tensor) => by_row(
                value,
                |at| tensor.dims()[at].size.is_none().then_some(at),
                |x| {
                    x.lead().check_shapes(|shape| tensor.check_shape(shape).and_then(|()| check_limit(shape)))?;
                    Ok(x)
                },
            ),
            Self::Cast(dtype, rounding) => by_row(value, Some, |x| Ok(x.cast(*dtype, *rounding))),
            Self::Take(take) => by_row(
                value,
                |at| beside(take.axis(), 0)(at).filter(|_| constant(&take.indices)),
                |x| take.run(x, inputs),
            ),
            Self::Gather(gather) => gather.run(value.apart()?, inputs).map(Value::from),
            Self::Concat(concat) => concat.run(value, inputs),
            Self::Pad(pad) => pad.run(value, inputs),
            Self::Map(map) => map.run(inputs.operands(value, &map.others)?),
            Self::Reduce(reduce) => reduce.run(value, inputs),
            Self::Along(function, axis, dtype) => {
                let is_cut = along(*axis).is_some() && value.has_long_rows();
                let value = if is_cut { value.apart()?.into() } else { value };
                let x = function.of(value.x, *axis, value.joint.as_ref().filter(|joint| joint.axis == *axis))?;
                Ok(Value { x: x.to(*dtype), joint: value.joint })
            }
            Self::Series(series, axis) => by_row(
                value,
                |at| beside(*axis, 0)(at).filter(|_| series.is_alike_for_all_rows()),
                |x| series.run(x, *axis, inputs),
            ),
            Self::Seek(seek) => seek.run(value.apart()?, inputs).map(Value::from),
            Self::Weighted(weighted) => weighted.run(value.apart()?, inputs).map(Value::from),
            Self::Bincount(counts) => counts.run(value.apart()?, inputs).map(|counts| Lazy::from(counts).into()),
            Self::Count => by_row(value, |_| None, |sizes| counted(sizes.computed()?).map(Lazy::from)),
            Self::Among(values) => {
                by_row(value, |at| constant(values).then_some(at), |x| members(x, inputs.tensors(values)?))
            }
            Self::Replace(tensor) => {
                let rows = value.joint.as_ref().map_or_else(|| value.x.rows().clone(), |joint| joint.segments.rows());
                let tensor = Lazy::from(inputs.tensors(tensor)?);
                Ok(if rows.has_nulls() { tensor.for_rows(&rows)? } else { tensor }.into())
            }
            Self::Contract(contract) => contract.run(inputs.operands(value, [&contract.other])?),
            Self::Scatter(scatter) => Ok(Lazy::from(scatter.run(value.apart()?, inputs)?.dense()?).into()),
            Self::Resize(resize) => resize.run(value.apart()?).map(Value::from),
            Self::CrossEntropy(entropy) => entropy.run(value.apart()?, inputs).map(Value::from),
        }
    }
}

/// Runs what takes each row on its own. Joined rows stay so if `axis` tells where their axis goes.
fn by_row(
    value: Value,
    axis: impl Fn(usize) -> Option<usize>,
    run: impl FnOnce(Lazy) -> Result<Lazy>,
) -> Result<Value> {
    let joint = value.joint.as_ref().and_then(|joint| Some(joint.at(axis(joint.axis)?)));
    Ok(Value { x: run(if joint.is_some() { value.x } else { value.apart()? })?, joint })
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

/// The bound of a slice for each row, in which a null is an open end.
pub(super) fn with_open_ends(bound: &Chain, inputs: &Inputs) -> Result<Tensors> {
    let bounds = inputs.tensors(bound)?;
    let end = |row| if bounds.rows().is_valid(row) { bounds.int(row).max(OPEN_END + 1) } else { OPEN_END };
    Tensors::list((0..bounds.rows().len).map(end).collect()).into_rows(Rows::plain(bounds.rows().len))
}

fn slice(tensors: Lazy, axis: usize, bounds: [Tensors; 3]) -> Result<Lazy> {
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
