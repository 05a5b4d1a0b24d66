//! Aggregates that add rows up, element by element.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::broadcast::{beside, mapped};
use super::reduce::{lacking, mask_for, reduced, sorted_axes, weights_for};
use super::{Args, BoundAggregate};
use crate::Result;
use crate::eval::{Aggregate, Chain, Folding, Formula, Paired, Pairing, Statistic};
use crate::kernels::{Function, Rounding, Total};
use crate::types::{ColumnType, DType, TensorType};

ops! {
    /// Sums element by element over rows, and over `dims` too, whose sizes may differ by row; `[]` is none of them.
    /// Only elements where `mask` is true, or not 0, count. Null rows are skipped.
    tensor_sum_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Sum)),
    methods [sum_agg(), sum_agg_over(dims), sum_agg_where(dims, mask)],
    example "tensor_sum_agg(x) FROM (VALUES ([1, 2]), ([10, 20])) t(x)" => "int64[2] [11, 22]";

    /// Averages element by element over rows, and over `dims` too, with every element weighing the same.
    /// Null rows are skipped.
    tensor_mean_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Mean)),
    methods [mean_agg(), mean_agg_over(dims), mean_agg_where(dims, mask)],
    example "tensor_mean_agg(x, 0) FROM (VALUES ([1, 2, 3]), ([10])) t(x)" => "4.0";

    /// The least, element by element over rows and over `dims` too, or NaN if any is. Null rows are skipped.
    tensor_min_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Min)),
    methods [min_agg(), min_agg_over(dims), min_agg_where(dims, mask)],
    example "tensor_min_agg(x) FROM (VALUES ([1, 20]), ([10, 2])) t(x)" => "int64[2] [1, 2]";

    /// The greatest, element by element over rows and over `dims` too, or NaN if any is. Null rows are skipped.
    tensor_max_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Max)),
    methods [max_agg(), max_agg_over(dims), max_agg_where(dims, mask)],
    example "tensor_max_agg(x) FROM (VALUES ([1, 20]), ([10, 2])) t(x)" => "int64[2] [10, 20]";

    /// The sample standard deviation, element by element over rows and over `dims` too. Null rows are skipped.
    tensor_std_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Std)),
    methods [std_agg(), std_agg_over(dims), std_agg_where(dims, mask)],
    example "tensor_std_agg(x, 0) FROM (VALUES ([2, 4]), ([6])) t(x)" => "2.0";

    /// The sample variance, element by element over rows and over `dims` too. Null rows are skipped.
    tensor_var_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::Var)),
    methods [var_agg(), var_agg_over(dims), var_agg_where(dims, mask)],
    example "tensor_var_agg(x) FROM (VALUES ([1, 5]), ([3, 5])) t(x)" => "float64[2] [2.0, 0.0]";

    /// As `tensor_std_agg`, of a population.
    tensor_std_pop_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::StdPop)),
    methods [std_pop_agg(), std_pop_agg_over(dims), std_pop_agg_where(dims, mask)],
    example "tensor_std_pop_agg(x) FROM (VALUES ([1, 5]), ([5, 5])) t(x)" => "float64[2] [2.0, 0.0]";

    /// As `tensor_var_agg`, of a population.
    tensor_var_pop_agg(x: Data; dims: Constant, mask: Data) = Aggregate(|args| fold(args, Statistic::VarPop)),
    methods [var_pop_agg(), var_pop_agg_over(dims), var_pop_agg_where(dims, mask)],
    example "tensor_var_pop_agg(x) FROM (VALUES ([1, 5]), ([5, 5])) t(x)" => "float64[2] [4.0, 0.0]";

    /// As `tensor_sum_agg`, of the elements that are not NaN. Of none it is 0.
    tensor_nansum_agg(x: Data; dims: Constant) = Aggregate(|args| fold_present(args, Statistic::Sum)),
    methods [nansum_agg(), nansum_agg_over(dims)],
    example "tensor_nansum_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)" => "float64[2] [6.0, 3.0]";

    /// As `tensor_mean_agg`, of the elements that are not NaN, and perhaps with `weights`. Of none it is NaN.
    tensor_nanmean_agg(x: Data; dims: Constant, weights: Data) = Aggregate(nanmean),
    methods [nanmean_agg(), nanmean_agg_over(dims), nanmean_agg_weighted(dims, weights)],
    example "tensor_nanmean_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)" => "float64[2] [3.0, 3.0]";

    /// As `tensor_min_agg`, of the elements that are not NaN. Of none it is NaN.
    tensor_nanmin_agg(x: Data; dims: Constant) = Aggregate(|args| fold_present(args, Statistic::Min)),
    methods [nanmin_agg(), nanmin_agg_over(dims)],
    example "tensor_nanmin_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)" => "float64[2] [2.0, 3.0]";

    /// As `tensor_max_agg`, of the elements that are not NaN. Of none it is NaN.
    tensor_nanmax_agg(x: Data; dims: Constant) = Aggregate(|args| fold_present(args, Statistic::Max)),
    methods [nanmax_agg(), nanmax_agg_over(dims)],
    example "tensor_nanmax_agg(tensor_sqrt(x)) FROM (VALUES ([4, -1]), ([16, 9])) t(x)" => "float64[2] [4.0, 3.0]";

    /// As `tensor_std_agg`, of the elements that are not NaN.
    tensor_nanstd_agg(x: Data; dims: Constant) = Aggregate(|args| fold_present(args, Statistic::Std)),
    methods [nanstd_agg(), nanstd_agg_over(dims)],
    example "tensor_nanstd_agg(tensor_sqrt(x), 0) FROM (VALUES ([4, -1]), ([16, 36])) t(x)" => "2.0";

    /// The sum of `weights * x` over that of the weights, over rows and `dims`. The weights stretch to `x` by name, and
    /// may be one number for each row. Null rows are skipped.
    tensor_weighted_mean_agg(x: Data, dims: Constant, weights: Data; mask: Data) = Aggregate(|args| weighted(args, false)),
    methods [weighted_mean_agg(dims, weights), weighted_mean_agg_where(dims, weights, mask)],
    example "tensor_weighted_mean_agg(x, [], days) FROM (VALUES ([2, 0], 3), ([6, 4], 1)) t(x, days)" => "float64[2] [3.0, 1.0]";
}

fn pooled(args: &Args, x: &Chain) -> Result<Vec<usize>> {
    if args.has(1) { sorted_axes(x, args.constant(1)) } else { Ok(Vec::new()) }
}

fn bound(output: &TensorType, start: impl Fn() -> Box<dyn Aggregate> + Send + Sync + 'static) -> BoundAggregate {
    BoundAggregate {
        output: ColumnType::from(output.clone()).tagged(),
        state: DataType::LargeBinary,
        ordered: false,
        takes_calls: true,
        shares_groups: false,
        start: Arc::new(start),
    }
}

fn single(folding: Arc<Folding>) -> BoundAggregate {
    BoundAggregate { shares_groups: folding.shares_groups(), ..bound(&folding.output.clone(), move || folding.start()) }
}

/// The terms and what counts, each with its statistic.
fn paired(parts: [(Chain, Statistic); 2], pooled: &[usize], pairing: Pairing, dtype: DType) -> BoundAggregate {
    let parts = parts.map(|(part, statistic)| Folding::of(part, pooled, statistic, true));
    let output = parts[0].output.with_dtype(dtype);
    let paired = Arc::new(Paired { parts, pairing, output: output.clone().into() });
    bound(&output, move || paired.start())
}

fn ratio(terms: Chain, counts: Chain, pooled: &[usize], dtype: DType) -> BoundAggregate {
    paired([terms, counts].map(|part| (part, Statistic::WideSum)), pooled, Pairing::Ratio, dtype)
}

/// What stands in for an element that does not count.
fn neutral(statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Sum | Statistic::Mean => 0.0,
        Statistic::Min => Total::Min.neutral(),
        Statistic::Max => Total::Max.neutral(),
        _ => f64::NAN,
    }
}

/// A function of floats in the dtype of their mean.
fn of_floats(x: Chain, formula: Formula) -> Result<Chain> {
    let dtype = x.tensor.dtype().of_mean();
    let result = if matches!(formula, Formula::Present) { DType::Bool } else { dtype };
    mapped(formula, vec![x.cast(dtype, Rounding::Allowed)], result)
}

fn fold(args: &Args, statistic: Statistic) -> Result<BoundAggregate> {
    let mut x = args.tensor(0)?;
    let (pooled, mask) = (pooled(args, &x)?, mask_for(args, 2, &mut x)?);
    let (dtype, is_population) =
        (statistic.dtype(x.tensor.dtype()), matches!(statistic, Statistic::StdPop | Statistic::VarPop));
    if neutral(statistic).is_nan() && (is_population || mask.is_some()) {
        // NaN marks what does not count there. An infinity takes its place, and makes the deviation NaN too.
        let terms = of_floats(x, Formula::Filled(f64::INFINITY))?;
        let terms = mask.iter().fold(terms, |terms, mask| beside(terms, Formula::Masked(f64::NAN), mask, dtype));
        return Ok(single(Folding::of(terms, &pooled, statistic, true)));
    }
    let Some(mask) = mask else { return Ok(single(Folding::new(x, &pooled, statistic))) };
    let (counts, own) = (beside(x.clone(), Formula::Second, &mask, DType::Bool), x.tensor.clone());
    let terms = |dtype| beside(x.cast(dtype, Rounding::Allowed), Formula::Masked(neutral(statistic)), &mask, dtype);
    Ok(match statistic {
        Statistic::Sum => single(Folding::new(terms(own.dtype()), &pooled, statistic)),
        Statistic::Mean => ratio(terms(own.dtype()), counts, &pooled, dtype),
        _ => {
            let message = format!("the mask leaves none of a group's elements for a position of {own}");
            paired(
                [(terms(dtype.comparable()), statistic), (counts, Statistic::Max)],
                &pooled,
                Pairing::OrError(message),
                dtype,
            )
        }
    })
}

fn fold_present(args: &Args, statistic: Statistic) -> Result<BoundAggregate> {
    let x = args.tensor(0)?;
    let (pooled, dtype) = (pooled(args, &x)?, statistic.dtype(x.tensor.dtype()));
    if !x.tensor.dtype().is_float() {
        return Ok(single(Folding::new(x, &pooled, statistic)));
    }
    let (terms, counts) =
        (of_floats(x.clone(), Formula::Filled(neutral(statistic)))?, of_floats(x.clone(), Formula::Present)?);
    Ok(match statistic {
        Statistic::Sum => single(Folding::new(terms, &pooled, statistic)),
        Statistic::Mean => ratio(terms, counts, &pooled, dtype),
        Statistic::Min | Statistic::Max => {
            paired([(terms, statistic), (counts, Statistic::Max)], &pooled, Pairing::OrNan, dtype)
        }
        _ => single(Folding::of(x, &pooled, statistic, true)),
    })
}

fn nanmean(args: &Args) -> Result<BoundAggregate> {
    if args.is_given(2) { weighted(args, true) } else { fold_present(args, Statistic::Mean) }
}

fn weighted(args: &Args, skips_nan: bool) -> Result<BoundAggregate> {
    let mut x = args.tensor(0)?;
    let (pooled, skips_nan) = (pooled(args, &x)?, skips_nan && x.tensor.dtype().is_float());
    let ((mut weights, dtype), mask) = (weights_for(args, &mut x)?, mask_for(args, 3, &mut x)?);
    // Along these, every row has as many elements and they weigh the same, so their plain mean can come first.
    let mut even = lacking(&pooled, mask.iter().chain([&weights]));
    even.retain(|&axis| x.tensor.dims()[axis].size.is_some_and(|size| size > 0) && !skips_nan);
    if !even.is_empty() {
        let means = reduced(x, even.clone(), Statistic::WideMean, None, false);
        x = even.iter().try_fold(means, |means, &axis| means.insert(axis, None))?;
        weights.0 = weights.0.cast(DType::Float64, Rounding::Allowed);
    }
    let products = weights.0.tensor.dtype();
    let weighed =
        |x: Chain| beside(x.cast(products, Rounding::Allowed), Formula::Apply(Function::Mul), &weights, products);
    let parts = match skips_nan {
        true => [weighed(of_floats(x.clone(), Formula::Filled(0.0))?), weighed(of_floats(x, Formula::Present)?)],
        false => [weighed(x.clone()), beside(x, Formula::Second, &weights, products)],
    };
    let [terms, counts] =
        parts.map(|part| mask.iter().fold(part, |part, mask| beside(part, Formula::Masked(0.0), mask, products)));
    Ok(ratio(terms, counts, &pooled, dtype))
}
