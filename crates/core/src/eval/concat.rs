//! Joins several tensors of each row along one axis.

use super::{Chain, Inputs, Lazy, Value};
use crate::column::{Rows, Target, Tensors, produce};
use crate::kernels::View;
use crate::types::TensorType;
use crate::{Result, bail};

#[derive(Clone)]
pub struct Concat {
    /// The type of the result.
    pub tensor: TensorType,
    pub axis: usize,
    /// What follows the first tensor, with its dtype and its order of dimensions.
    pub rest: Vec<Chain>,
}

impl Concat {
    pub(super) fn run(&self, first: Value, inputs: &Inputs) -> Result<Value> {
        let (parts, joint) =
            Value::together(inputs.operands(first, &self.rest)?, |axis| axis != self.axis, |_, _, _| false)?;
        let parts = parts.into_iter().map(Lazy::computed).collect::<Result<Vec<_>>>()?;
        Ok(Value { x: self.join(&parts)?.into(), joint })
    }

    pub(super) fn join(&self, parts: &[Tensors]) -> Result<Tensors> {
        let rows = parts[1..].iter().fold(parts[0].rows().clone(), |rows, part| rows.and(part.rows()));
        let shape = |row, shape: &mut [usize]| {
            joined_shape(&self.tensor, self.axis, parts.iter().map(|part| (part, row)), shape)
        };
        // SAFETY: the parts agree on all other axes and their sizes add up on this one, so they cover the target.
        unsafe {
            produce(self.tensor.dtype(), self.tensor.rank(), &rows, shape, |rows, target| {
                place_all(target, self.axis, parts.iter().map(|part| (part, part.view(rows.clone()))));
                Ok(())
            })
        }
    }
}

/// Sets `shape` to that of these rows, joined along `axis`.
fn joined_shape<'a>(
    tensor: &TensorType,
    axis: usize,
    parts: impl Iterator<Item = (&'a Tensors, usize)>,
    shape: &mut [usize],
) -> Result<()> {
    // An empty list does not tell the sizes below it, so such a row agrees with any shape.
    let tells_nothing = |shape: &[usize]| shape[axis] == 0 && shape.iter().filter(|&&size| size == 0).count() > 1;
    let mut count = 0;
    for (part, row) in parts {
        let view = part.row_view(row);
        if count > 0 && tells_nothing(view.shape()) {
            continue;
        }
        for (other, (known, &size)) in shape.iter_mut().zip(view.shape()).enumerate() {
            match count {
                0 => *known = size,
                _ if other == axis => *known += size,
                _ if *known != size => bail!(
                    "dimension {} of {tensor} has sizes {known} and {size}; pad them to one with tensor_pad",
                    tensor.describe(other)
                ),
                _ => {}
            }
        }
        count += usize::from(!tells_nothing(view.shape()));
    }
    Ok(())
}

/// Writes the parts one after another along `axis`. Each view's first axis is the rows.
fn place_all<'a>(target: &mut Target, axis: usize, parts: impl Iterator<Item = (&'a Tensors, View)>) {
    let mut done = 0;
    for (part, from) in parts.filter(|(_, from)| from.count() > 0) {
        let mut to = target.view();
        to.narrow(axis + 1, done, from.shape()[axis + 1]);
        done += from.shape()[axis + 1];
        target.copy(part, &from, &to);
    }
}

/// One tensor for each group of rows, given as (batch, row), joined along `axis`. An empty group gives null.
pub fn concat_rows(
    tensor: &TensorType,
    axis: usize,
    batches: &[Tensors],
    groups: &[Vec<(usize, usize)>],
) -> Result<Tensors> {
    let rows = Rows::one_by_one(groups.iter().map(|rows| !rows.is_empty()));
    let parts = |group: usize| groups[group].iter().map(|&(batch, row)| (&batches[batch], row));
    // SAFETY: as above.
    unsafe {
        produce(
            tensor.dtype(),
            tensor.rank(),
            &rows,
            |group, shape| joined_shape(tensor, axis, parts(group), shape),
            |group, target| {
                place_all(target, axis, parts(group.start).map(|(part, row)| (part, part.view(row..row + 1))));
                Ok(())
            },
        )
    }
}
