//! The largest values, histograms and covariances of each element over many rows, and counts within one.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::broadcast::stretch_to;
use super::series::length;
use super::{Args, Bound, BoundAggregate};
use crate::eval::{Bincount, Chain, Covariance, Histogram, Leaders, Part, Step, Tally, Tallying};
use crate::kernels::Rounding;
use crate::types::{Constant, DType, Dim, TensorType};
use crate::{Result, bail};

const BIN: &str = "bin";

ops! {
    /// For each element, its `k` largest values over all rows and over `dims` too, as `{values, ids, indices}`, each
    /// with a last dimension `top`. `id` is an integer for each row, and `indices` are flat positions in `dims`. NaN
    /// comes first, and ties go to the lowest id and then index. Places that no value fills have 0, and -1 twice.
    tensor_top_k_agg(x: Data, k: Constant, id: Data; dims: Constant) = Aggregate(top_k),
    is [Records],
    methods [top_k_agg(k, id), top_k_agg_over(k, id, dims)],
    example "tensor_top_k_agg(x, 2, id)['ids'] FROM (VALUES (7, [1, 9]), (8, [5, 2]), (9, [3, 4])) t(id, x)" => "int64[2, top=2] [[8, 9], [7, 9]]";

    /// For each element, how many of its values, over all rows and over `dims` too, lie between each two `edges`,
    /// along a last dimension `bin`. A bin holds its lower edge, and the last its upper one too. NaN is in none.
    tensor_histogram_agg(x: Data, edges: Constant; dims: Constant) = Aggregate(histogram),
    is [ReadsVectors],
    methods [histogram_agg(edges), histogram_agg_over(edges, dims)],
    example "tensor_histogram_agg(x, [0, 5, 10], 0) FROM (VALUES ([1, 5, 10]), ([4, 11])) t(x)" => "int64[bin=2] [2, 2]";

    /// The sample covariance of `dim` with itself, over all rows and over `dims` too. The result ends in `dim` and
    /// `<dim>_2`.
    tensor_cov_agg(x: Data, dim: Constant; dims: Constant) = Aggregate(covariance),
    methods [cov_agg(dim), cov_agg_over(dim, dims)],
    example "tensor_cov_agg(tensor(x, ['d']), 'd') FROM (VALUES ([1, 6]), ([3, 2])) t(x)" => "float64[d=2, d_2=2] [[2.0, -4.0], [-4.0, 8.0]]";

    /// How often each integer from 0 to `size - 1` is among a row's elements, along a dimension `bin`. Any other is an
    /// error. With `weights`, which stretch to `x` by name, it gives their sums.
    tensor_bincount(x: Data, size: Constant; weights: Data) = Scalar(bincount),
    is [Creates],
    methods [bincount(size), bincount_weighted(size, weights)],
    example "tensor_bincount([2, 0, 2], 4)" => "int64[bin=4] [1, 0, 2, 0]";
}

/// A tensor whose pooled dimensions come first, as they were given, and then the others, with `last` last.
struct Samples {
    chain: Chain,
    /// Of one sample.
    tensor: TensorType,
}

impl Samples {
    fn new(args: &Args, dims: usize, last: Option<usize>) -> Result<Self> {
        let x = args.tensor(0)?;
        let pooled = if args.has(dims) { x.tensor.axes(args.constant(dims))? } else { Vec::new() };
        let others = (0..x.tensor.rank()).filter(|axis| !pooled.contains(axis) && Some(*axis) != last);
        let kept: Vec<_> = others.chain(last).collect();
        if let Some(axis) = last.filter(|axis| pooled.contains(axis)) {
            bail!("{} cannot be both 'dim' and among 'dims'", x.tensor.describe_in_full(axis));
        }
        let tensor = x.tensor.keeping(&kept);
        Ok(Self { chain: x.permute([pooled, kept].concat()), tensor })
    }

    /// A part of the result, which has one more dimension than a sample.
    fn part(&self, name: &'static str, dim: &Dim, [dtype, wide]: [DType; 2]) -> Result<Part> {
        Ok(Part { name, tensor: self.tensor.with_dtype(dtype).edit(|dims| dims.push(dim.clone()))?, wide })
    }

    fn tallying(self, dtype: DType, ids: Option<Chain>, parts: Vec<Part>) -> Arc<Tallying> {
        Arc::new(Tallying { samples: self.chain.cast(dtype, Rounding::Allowed), sample: self.tensor, ids, parts })
    }
}

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

fn bound<T: Tally>(tallying: Arc<Tallying>, start: impl Fn(&[usize]) -> T + Send + Sync + 'static) -> BoundAggregate {
    let start = Arc::new(start);
    BoundAggregate {
        output: tallying.output(),
        state: DataType::LargeBinary,
        ordered: false,
        takes_calls: true,
        shares_groups: false,
        start: Arc::new(move || tallying.start(start.clone())),
    }
}

fn top_k(args: &Args) -> Result<BoundAggregate> {
    let (samples, k) = (Samples::new(args, 3, None)?, length(args.constant(1)).map_err(|error| error.context("'k'"))?);
    let (dtype, top) = (samples.tensor.dtype(), Dim::new(Some("top"), Some(k)));
    let parts = [("values", [dtype, dtype.comparable()]), ("ids", [DType::Int64; 2]), ("indices", [DType::Int64; 2])];
    let parts = parts.into_iter().map(|(name, dtypes)| samples.part(name, &top, dtypes)).collect::<Result<_>>()?;
    let tallying = samples.tallying(dtype.comparable(), Some(args.integer(2)?), parts);
    Ok(match dtype.comparable() {
        DType::Float32 => bound(tallying, move |shape| Leaders::<f32>::new(count(shape), k)),
        DType::Float64 => bound(tallying, move |shape| Leaders::<f64>::new(count(shape), k)),
        DType::Int64 => bound(tallying, move |shape| Leaders::<i64>::new(count(shape), k)),
        _ => bound(tallying, move |shape| Leaders::<u64>::new(count(shape), k)),
    })
}

fn histogram(args: &Args) -> Result<BoundAggregate> {
    let (samples, given) = (Samples::new(args, 2, None)?, args.constant(1));
    let edges: Arc<[_]> = given
        .items()
        .iter()
        .map(Constant::as_float)
        .collect::<Result<_>>()
        .map_err(|error| error.context("'edges'"))?;
    if edges.len() < 2 || !edges.is_sorted() {
        bail!("'edges' is a list of two or more numbers that ascend, not {given}");
    }
    let part = samples.part("", &Dim::new(Some(BIN), Some(edges.len() - 1)), [DType::Int64; 2])?;
    let dtype = samples.tensor.dtype().of_mean();
    let tallying = samples.tallying(dtype, None, vec![part]);
    Ok(match dtype {
        DType::Float32 => bound(tallying, move |shape| Histogram::<f32>::new(edges.clone(), count(shape))),
        _ => bound(tallying, move |shape| Histogram::<f64>::new(edges.clone(), count(shape))),
    })
}

fn covariance(args: &Args) -> Result<BoundAggregate> {
    let samples = Samples::new(args, 2, Some(args.column(0)?.tensor.axis(args.constant(1))?))?;
    let (dtype, mut second) =
        (samples.tensor.dtype().of_mean(), samples.tensor.dims()[samples.tensor.rank() - 1].clone());
    second.name = second.name.map(|name| format!("{name}_2"));
    let part = samples.part("", &second, [dtype, DType::Float64])?;
    let tallying = samples.tallying(dtype, None, vec![part]);
    Ok(match dtype {
        DType::Float32 => bound(tallying, Covariance::<f32>::new),
        _ => bound(tallying, Covariance::<f64>::new),
    })
}

fn bincount(args: &Args) -> Result<Bound> {
    let (mut x, size) = (args.tensor(0)?, length(args.constant(1))?);
    if x.tensor.dtype().is_float() {
        bail!("it counts integers, not {}; tensor_histogram_agg counts floats", x.tensor);
    }
    let weights = args.is_given(2).then(|| args.tensor(2)).transpose()?;
    let dtype = weights.as_ref().map_or(DType::Int64, |weights| weights.tensor.dtype().of_mean());
    let wide = if weights.is_some() { DType::Float64 } else { dtype };
    let weights =
        weights.map(|own| stretch_to(own.cast(wide, Rounding::Allowed), "the weights", &mut x)).transpose()?;
    let (step, tensor) = (
        Step::Bincount(Box::new(Bincount { size, weights })),
        TensorType::new(wide, vec![Dim::new(Some(BIN), Some(size))])?,
    );
    Ok(x.cast(DType::Int64, Rounding::Refused).compute(step, tensor).cast(dtype, Rounding::Overflowing).into())
}
