//! Reduces dimensions of each row.

use super::{Args, Bound};
use crate::eval::{Chain, Step, Sum};
use crate::types::{DType, TensorType};
use crate::{Result, bail};

ops! {
    /// Sums over `dims`, by default all, and removes them. Only elements where `mask` is true count.
    tensor_sum(x: Data; dims: Constant, mask: Data) = Scalar(|args| sum(args, false)),
    methods [sum(dims), sum_where(dims, mask)],
    example "tensor_sum(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "int64[y=2] [9, 21]";

    /// Averages over `dims`, by default all, and removes them. Only elements where `mask` is true count.
    tensor_mean(x: Data; dims: Constant, mask: Data) = Scalar(|args| sum(args, true)),
    methods [mean(dims), mean_where(dims, mask)],
    example "tensor_mean(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "float64[y=2] [3.0, 7.0]";
}

fn sum(args: &Args, mean: bool) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let mut axes = x.tensor.axes(args.constant(1))?;
    axes.sort_unstable();
    let mask = (args.has(2) && !args.field(2).data_type().is_null())
        .then(|| align_mask(args.tensor(2)?, &x.tensor))
        .transpose()?;
    let sum = Sum { tensor: x.tensor.clone(), axes, mean, mask };
    let output = sum.output();
    x.fill = None;
    Ok(x.then(Step::Sum(Box::new(sum)), output).into())
}

/// Gives the mask the rank of `x` and its order of dimensions and labels, by the rules of broadcasting.
fn align_mask(mut mask: Chain, x: &TensorType) -> Result<Chain> {
    let given = mask.tensor.clone();
    if given.dtype() != DType::Bool {
        bail!("the mask must be bool, not {given}");
    }
    let by_name = given.has_names() && x.has_names();
    let lines_up = given.rank() == x.rank()
        || given.rank() == 0
        || (given.rank() < x.rank() && !given.has_names() && !x.has_names());
    let mut unnamed = (0..x.rank()).filter(|&axis| x.dims()[axis].name.is_none());
    let axis_in_x = |(axis, dim): (usize, &crate::types::Dim)| match &dim.name {
        _ if !by_name => lines_up.then(|| axis + x.rank() - given.rank()),
        Some(name) => x.position(name),
        None => unnamed.next(),
    };
    let Some(axes) = given.dims().iter().enumerate().map(axis_in_x).collect::<Option<Vec<_>>>() else {
        bail!("the mask {given} does not match {x}; name its dimensions after some of the tensor's");
    };
    let mut order: Vec<_> = (0..axes.len()).collect();
    order.sort_by_key(|&axis| axes[axis]);
    mask = mask.permute(order);
    for (axis, dim) in x.dims().iter().enumerate() {
        if !axes.contains(&axis) {
            mask = mask.insert(axis, None)?;
            continue;
        }
        // Only a dimension that has a name on neither side may stretch.
        let named = mask.tensor.edit(|dims| dims[axis].name = dims[axis].name.take().or(dim.name.clone()))?;
        let own = &named.dims()[axis];
        if own.size.zip(dim.size).is_some_and(|(masked, size)| masked != size && (masked != 1 || own.name.is_some())) {
            bail!("dimension {} has different sizes in {x} and in the mask {given}", x.describe(axis));
        }
        mask = mask.typed(named).align_labels(axis, dim)?;
    }
    Ok(mask)
}
