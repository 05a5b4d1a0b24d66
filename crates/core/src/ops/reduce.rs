//! Reduces dimensions of each row.

use super::align::align_mask;
use super::{Args, Bound};
use crate::eval::{Step, Sum};

use crate::Result;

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
