//! Reduces dimensions of each row.

use super::broadcast::align_mask;
use super::{Args, Bound};
use crate::Result;
use crate::eval::{Reduce, Statistic, Step};

ops! {
    /// Sums over `dims`, by default all, and removes them. Only elements where `mask` is true count.
    tensor_sum(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Sum)),
    methods [sum(dims), sum_where(dims, mask)],
    example "tensor_sum(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "int64[y=2] [9, 21]";

    /// The mean. Over no elements it is NaN.
    tensor_mean(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Mean)),
    methods [mean(dims), mean_where(dims, mask)],
    example "tensor_mean(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "float64[y=2] [3.0, 7.0]";

    /// The least element, or NaN if any is. Over no elements it is an error.
    tensor_min(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Min)),
    methods [min(dims), min_where(dims, mask)],
    example "tensor_min(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "int64[y=2] [1, 4]";

    /// The greatest element, or NaN if any is. Over no elements it is an error.
    tensor_max(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Max)),
    methods [max(dims), max_where(dims, mask)],
    example "tensor_max(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "int64[y=2] [6, 9]";

    /// The sample standard deviation, as in SQL and torch. Over fewer than two elements it is NaN.
    tensor_std(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Std)),
    methods [std(dims), std_where(dims, mask)],
    example "tensor_std([2, 4, 6])" => "2.0";

    /// The sample variance.
    tensor_var(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Var)),
    methods [var(dims), var_where(dims, mask)],
    example "tensor_var(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "float64[y=2] [7.0, 7.0]";

    /// The square root of the sum of squares.
    tensor_norm(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Norm)),
    methods [norm(dims), norm_where(dims, mask)],
    example "tensor_norm([3, -4])" => "5.0";

    /// How many elements are not 0 or false.
    tensor_count_nonzero(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::CountNonzero)),
    methods [count_nonzero(dims), count_nonzero_where(dims, mask)],
    example "tensor_count_nonzero([3, 0, -4])" => "2";

    /// The logarithm of the sum of exponentials, without overflow.
    tensor_logsumexp(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::LogSumExp)),
    methods [logsumexp(dims), logsumexp_where(dims, mask)],
    example "tensor_logsumexp([1000, 0])" => "1000.0";

    /// Whether any element is not 0 or false.
    tensor_any(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::Any)),
    methods [any(dims), any_where(dims, mask)],
    example "tensor_any([0, 2])" => "true";

    /// Whether no element is 0 or false.
    tensor_all(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::All)),
    methods [all(dims), all_where(dims, mask)],
    example "tensor_all([0, 2])" => "false";

    /// The index of the first NaN, or else of the first greatest element. Over several dimensions it is a flat
    /// index, row-major in the tensor's own order.
    tensor_argmax(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::ArgMax)),
    is [Places],
    methods [argmax(dims), argmax_where(dims, mask)],
    example "tensor_argmax(tensor([[1, 2, 6], [4, 8, 9]], ['y', 'x']), 'x')" => "int64[y=2] [2, 2]";

    /// As `tensor_argmax`, of the least element.
    tensor_argmin(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::ArgMin)),
    is [Places],
    methods [argmin(dims), argmin_where(dims, mask)],
    example "tensor_argmin([[5, 2], [2, 7]])" => "1";
}

fn reduce(args: &Args, statistic: Statistic) -> Result<Bound> {
    let x = args.tensor(0)?;
    let mut axes = x.tensor.axes(args.constant(1))?;
    axes.sort_unstable();
    let mask = (args.has(2) && !args.field(2).data_type().is_null())
        .then(|| align_mask(args.tensor(2)?, &x.tensor))
        .transpose()?;
    let names: Vec<_> = axes.iter().map(|&axis| x.tensor.describe(axis)).collect();
    let dims = format!("dimension {} of {}", names.join(", "), x.tensor);
    let output = x.tensor.without(&axes).with_dtype(statistic.dtype(x.tensor.dtype()));
    Ok(x.compute(Step::Reduce(Box::new(Reduce { statistic, axes, mask, dims })), output).into())
}
