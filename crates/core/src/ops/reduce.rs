//! Reduces dimensions of each row.

use super::broadcast::{as_mask, stretch_to};
use super::{Args, Bound};
use crate::eval::{Chain, Fit, Reduce, Statistic, Step, Weighted};
use crate::kernels::Rounding;
use crate::types::{Constant, DType, Dim};
use crate::{Result, bail};

ops! {
    /// Sums over `dims`, by default all, and removes them. Only elements where `mask` is true, or not 0, count.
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

    /// The standard deviation of a population, which divides by n, as NumPy's and xarray's `std` do.
    tensor_std_pop(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::StdPop)),
    methods [std_pop(dims), std_pop_where(dims, mask)],
    example "tensor_std_pop([1, 5])" => "2.0";

    /// The variance of a population.
    tensor_var_pop(x: Data; dims: Constant, mask: Data) = Scalar(|args| reduce(args, Statistic::VarPop)),
    methods [var_pop(dims), var_pop_where(dims, mask)],
    example "tensor_var_pop([1, 5])" => "4.0";

    /// The sum of the elements that are not NaN. Of none it is 0.
    tensor_nansum(x: Data; dims: Constant) = Scalar(|args| of_present(args, Statistic::Sum)),
    methods [nansum(dims)],
    example "tensor_nansum(tensor_sqrt([4, -1, 16]))" => "6.0";

    /// The mean of the elements that are not NaN. Of none it is NaN. With `weights`, it is xarray's `weighted().mean()`.
    tensor_nanmean(x: Data; dims: Constant, weights: Data) = Scalar(nanmean),
    methods [nanmean(dims), nanmean_weighted(dims, weights)],
    example "tensor_nanmean(tensor_sqrt([4, -1, 16]))" => "3.0";

    /// The least element that is not NaN. Of none it is NaN.
    tensor_nanmin(x: Data; dims: Constant) = Scalar(|args| of_present(args, Statistic::Min)),
    methods [nanmin(dims)],
    example "tensor_nanmin(tensor_sqrt([4, -1, 16]))" => "2.0";

    /// The greatest element that is not NaN. Of none it is NaN.
    tensor_nanmax(x: Data; dims: Constant) = Scalar(|args| of_present(args, Statistic::Max)),
    methods [nanmax(dims)],
    example "tensor_nanmax(tensor_sqrt([4, -1, 16]))" => "4.0";

    /// The sample standard deviation of the elements that are not NaN.
    tensor_nanstd(x: Data; dims: Constant) = Scalar(|args| of_present(args, Statistic::Std)),
    methods [nanstd(dims)],
    example "tensor_nanstd(tensor_sqrt([4, -1, 16, 36]))" => "2.0";

    /// The sum of `weights * x` over that of the weights, which stretch to `x` by name. It is NaN if an element is.
    tensor_weighted_mean(x: Data, dims: Constant, weights: Data; mask: Data) = Scalar(|args| weighted(args, false)),
    methods [weighted_mean(dims, weights), weighted_mean_where(dims, weights, mask)],
    example "tensor_weighted_mean(tensor([2, 6], ['lat']), 'lat', tensor([3, 1], ['lat']))" => "3.0";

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

/// The mask at this index, if one is given.
pub(super) fn mask_for(args: &Args, index: usize, x: &mut Chain) -> Result<Option<(Chain, Fit)>> {
    args.is_given(index).then(|| stretch_to(as_mask(args.tensor(index)?)?, "the mask", x)).transpose()
}

/// The weights, which are the third argument, and the dtype of the mean.
pub(super) fn weights_for(args: &Args, x: &mut Chain) -> Result<((Chain, Fit), DType)> {
    if !args.is_given(2) {
        bail!("the weights cannot be NULL");
    }
    let (weights, own) = (args.tensor(2)?, x.tensor.dtype().of_mean());
    let dtype = if weights.tensor.rank() == 0 { own } else { own.promote(weights.tensor.dtype())? };
    // A row's weight, such as a likelihood, may lie outside the range of that dtype.
    let products = if weights.tensor.dtype() == DType::Float64 { DType::Float64 } else { dtype };
    Ok((stretch_to(weights.cast(products, Rounding::Allowed), "the weights", x)?, dtype))
}

/// Those of `axes` that some stretched operands all lack.
pub(super) fn lacking<'a>(axes: &[usize], operands: impl Iterator<Item = &'a (Chain, Fit)> + Clone) -> Vec<usize> {
    let lacks = |operand: &Chain, axis: usize| operand.tensor.dims()[axis] == Dim::new(None, Some(1));
    axes.iter().copied().filter(|&axis| operands.clone().all(|(operand, _)| lacks(operand, axis))).collect()
}

pub(super) fn sorted_axes(x: &Chain, dims: &Constant) -> Result<Vec<usize>> {
    let mut axes = x.tensor.axes(dims)?;
    axes.sort_unstable();
    Ok(axes)
}

/// `axes` ascend.
pub(super) fn reduced(
    x: Chain,
    axes: Vec<usize>,
    statistic: Statistic,
    mask: Option<(Chain, Fit)>,
    skips_nan: bool,
) -> Chain {
    let names: Vec<_> = axes.iter().map(|&axis| x.tensor.describe(axis)).collect();
    let dims = format!("dimension {} of {}", names.join(", "), x.tensor);
    let output = x.tensor.without(&axes).with_dtype(statistic.dtype(x.tensor.dtype()));
    x.compute(Step::Reduce(Box::new(Reduce { statistic, axes, mask, skips_nan, dims })), output)
}

fn reduce(args: &Args, statistic: Statistic) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let (axes, mask) = (sorted_axes(&x, args.constant(1))?, mask_for(args, 2, &mut x)?);
    Ok(reduced(x, axes, statistic, mask, false).into())
}

fn of_present(args: &Args, statistic: Statistic) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axes, skips_nan) = (sorted_axes(&x, args.constant(1))?, x.tensor.dtype().is_float());
    Ok(reduced(x, axes, statistic, None, skips_nan).into())
}

fn nanmean(args: &Args) -> Result<Bound> {
    if args.is_given(2) { weighted(args, true) } else { of_present(args, Statistic::Mean) }
}

fn weighted(args: &Args, skips_nan: bool) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let (axes, skips_nan) = (sorted_axes(&x, args.constant(1))?, skips_nan && x.tensor.dtype().is_float());
    let ((weights, dtype), mask) = (weights_for(args, &mut x)?, mask_for(args, 3, &mut x)?);
    let even = if skips_nan { Vec::new() } else { lacking(&axes, mask.iter().chain([&weights])) };
    let wide = x.tensor.without(&axes).with_dtype(DType::Float64);
    let products = if even.is_empty() { weights.0.tensor.dtype() } else { DType::Float64 };
    let weights = (weights.0.cast(products, Rounding::Allowed), weights.1);
    let x = x.clone().cast(if skips_nan { products } else { x.tensor.dtype() }, Rounding::Allowed);
    let step = Step::Weighted(Box::new(Weighted { axes, even, weights, mask, skips_nan }));
    Ok(x.compute(step, wide).cast(dtype, Rounding::Overflowing).into())
}
