//! Sorts, shifts and smooths along a dimension.

use super::index::{resized, slice};
use super::operands::working;
use super::reduce::{reduced, sorted_axes};
use super::shape::{merge, split};
use super::{Args, Bound};
use crate::eval::{Chain, Series, Statistic, Step};
use crate::kernels::{Function, Rounding, Summary};
use crate::types::{Constant, Coords, Cut, DType, Dim, Scale};
use crate::{Result, bail, fault};

ops! {
    /// Sorts along `dim`, ascending, with NaN last. Equal elements keep their order. Labels and coordinates are dropped.
    tensor_sort(x: Data, dim: Constant) = Scalar(|args| sort(args, Series::Sort)),
    methods [sort(dim)],
    example "tensor_sort(tensor([3, 1, 2], ['member']), 'member')" => "int64[member=3] [1, 2, 3]";

    /// The indices that would sort it so.
    tensor_argsort(x: Data, dim: Constant) = Scalar(|args| sort(args, Series::ArgSort)),
    is [Places],
    methods [argsort(dim)],
    example "tensor_argsort(tensor([3, 1, 2], ['member']), 'member')" => "int64[member=3] [1, 2, 0]";

    /// The quantile `q`, from 0 to 1, over `dims`: linear between the two nearest elements, and NaN if any is, or if
    /// there are none. A list for `q` adds a last dimension `quantile`.
    tensor_quantile(x: Data, dims: Constant, q: Constant) = Scalar(|args| quantile(args, args.constant(2))),
    is [ReadsVectors],
    methods [quantile(dims, q)],
    example "tensor_quantile(tensor([1, 2, 5], ['member']), 'member', [0.25, 1])" => "float64[quantile=(0.25, 1.0)] [1.5, 5.0]";

    /// The quantile 0.5 over `dims`, by default all.
    tensor_median(x: Data; dims: Constant) = Scalar(|args| quantile(args, &0.5.into())),
    methods [median(dims)],
    example "tensor_median([1, 2, 4, 9])" => "3.0";

    /// Reverses `dim`. Its labels or coordinates are dropped, so that no later alignment turns it back.
    tensor_flip(x: Data, dim: Constant) = Scalar(flip),
    methods [flip(dim)],
    example "tensor_flip(tensor([1, 2, 3], ['x']), 'x')" => "int64[x=3] [3, 2, 1]";

    /// Each element less the one before it along `dim`, with its own label or coordinate. For booleans, whether they differ.
    tensor_diff(x: Data, dim: Constant) = Scalar(diff),
    methods [diff(dim)],
    example "tensor_diff(tensor([1, 4, 9], ['step']), 'step')" => "int64[step=2] [3, 5]";

    /// Moves the elements `n` positions on along `dim`, and those that leave come in at the other end. Labels and
    /// coordinates stay in place.
    tensor_roll(x: Data, dim: Constant, n: Data) = Scalar(|args| shift(args, false)),
    methods [roll(dim, n)],
    example "tensor_roll(tensor([1, 2, 3], ['lon']), 'lon', 1)" => "int64[lon=3] [3, 1, 2]";

    /// The same, but `fill` comes in: by default NaN for floats, and else the column's `pad_value` or 0.
    tensor_shift(x: Data, dim: Constant, n: Data; fill: Data) = Scalar(|args| shift(args, true)),
    methods [shift(dim, n), shift_with(dim, n, fill)],
    example "tensor_shift(tensor([1.0, 2.0, 3.0], ['step']), 'step', -1)" => "float64[step=3] [2.0, 3.0, NaN]";

    /// Makes one element of each block. `sizes` is a struct such as `{lat: 2, lon: 2}`, and must divide. `how` is
    /// `'mean'`, the default, `'sum'`, `'min'` or `'max'`, or `'nanmean'` and so on, which skip NaN. A block's
    /// coordinate is the mean of its own.
    tensor_coarsen(x: Data, sizes: Constant; how: Constant) = Scalar(coarsen),
    methods [coarsen(sizes), coarsen_by(sizes, how)],
    example "tensor_coarsen(tensor([1, 3, 5, 9], ['lon']), {lon: 2})" => "float64[lon=2] [2.0, 7.0]";

    /// The mean, or another `how`, of the `n` elements along `dim` that end at each. It is NaN until there are `n`.
    tensor_rolling(x: Data, dim: Constant, n: Constant; how: Constant) = Scalar(rolling),
    methods [rolling(dim, n), rolling_by(dim, n, how)],
    example "tensor_rolling(tensor([1, 3, 5, 9], ['step']), 'step', 2)" => "float64[step=4] [NaN, 2.0, 4.0, 7.0]";

    /// The elements that have the same position, label or coordinate on two dimensions, along a last one `name`.
    tensor_diagonal(x: Data, first: Constant, second: Constant, name: Constant) = Scalar(diagonal),
    methods [diagonal(first, second, name)],
    example "tensor_diagonal(tensor([[1, 2], [3, 4]], ['query', 'key']), 'query', 'key', 'pos')" => "int64[pos=2] [1, 4]";
}

/// The tensor, and the axis that the second argument names.
fn along(args: &Args) -> Result<(Chain, usize)> {
    let x = args.tensor(0)?;
    x.tensor.axis(args.constant(1)).map(|axis| (x, axis))
}

fn step(series: Series, axis: usize) -> Step {
    Step::Series(Box::new(series), axis)
}

fn sort(args: &Args, series: Series) -> Result<Bound> {
    let (x, axis) = along(args)?;
    let dtype = if matches!(series, Series::Sort) { x.tensor.dtype() } else { DType::Int64 };
    let tensor = x.tensor.without_keys(axis).with_dtype(dtype);
    Ok(x.compute(step(series, axis), tensor).into())
}

fn quantile(args: &Args, q: &Constant) -> Result<Bound> {
    let x = args.tensor(0)?;
    let shares = q.items().iter().map(|share| share.as_float().map_err(|error| error.context("'q'")));
    let shares = shares.collect::<Result<Vec<_>>>()?;
    if let Some(share) = shares.iter().find(|share| !(0.0..=1.0).contains(*share)) {
        bail!("'q' is from 0 to 1, not {share}");
    }
    let (axes, dtype) = (sorted_axes(&x, args.constant(1))?, x.tensor.dtype().of_mean());
    let last = x.tensor.rank() - axes.len();
    let order = (0..x.tensor.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let runs = merge(x.permute(order).cast(dtype, Rounding::Allowed), last, axes.len(), None)?;
    let is_list = matches!(q, Constant::List(_));
    let mut dim = Dim::new(is_list.then_some("quantile"), Some(shares.len()));
    dim.coords = Some(Coords::of_constants(Some(Scale::Number(DType::Float64)), q.items())?);
    dim.coords.take_if(|coords| coords.first_repeated().is_some());
    let tensor = runs.tensor.edit(|dims| dims[last] = dim)?.with_dtype(DType::Float64);
    let results = runs.compute(step(Series::Quantiles(shares), last), tensor).cast(dtype, Rounding::Overflowing);
    Ok(results.cut(last, if is_list { &Cut::All } else { &Cut::One(0) })?.into())
}

fn flip(args: &Args) -> Result<Bound> {
    let (x, axis) = along(args)?;
    let tensor = x.tensor.without_keys(axis);
    Ok(slice(x, axis, [Chain::int(())?, Chain::int(())?, Chain::int(-1)?], tensor).into())
}

fn diff(args: &Args) -> Result<Bound> {
    let (x, axis) = along(args)?;
    let (dtype, dim) = (x.tensor.dtype().plain(), &x.tensor.dims()[axis]);
    let later = dim
        .size
        .map_or(Ok(dim.clone()), |size| dim.cut(&Cut::Even { start: 1, size: size.saturating_sub(1), step: 1 }))?;
    let tensor = x.tensor.edit(|dims| dims[axis] = later)?.with_dtype(working(dtype));
    let series = Series::Differences(if dtype == DType::Bool { Function::Ne } else { Function::Sub });
    Ok(x.cast(working(dtype), Rounding::Allowed)
        .compute(step(series, axis), tensor)
        .cast(dtype, Rounding::Overflowing)
        .into())
}

fn shift(args: &Args, fills: bool) -> Result<Bound> {
    let (x, axis) = along(args)?;
    let (tensor, dtype) = (x.tensor.clone(), x.tensor.dtype());
    let fill =
        || if args.is_null(3) && dtype.is_float() { Chain::scalar(&f64::NAN.into(), dtype) } else { args.fill(3, &x) };
    let series = Series::Shift {
        by: Box::new(args.integer(2)?),
        fill: fills.then(fill).transpose()?.map(Box::new),
        tensor: tensor.clone(),
    };
    Ok(x.then(step(series, axis), tensor).into())
}

fn summary(args: &Args, index: usize) -> Result<Summary> {
    if args.is_null(index) { Ok(Summary::Mean) } else { args.constant(index).as_text()?.parse() }
}

pub(super) fn length(value: &Constant) -> Result<usize> {
    usize::try_from(value.as_int()?)
        .ok()
        .filter(|&length| length > 0)
        .ok_or_else(|| fault!("a size is at least 1, not {value}"))
}

fn coarsen(args: &Args) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let Constant::Struct(sizes) = args.constant(1) else {
        bail!("the sizes are a struct such as {{lat: 2, lon: 2}}, not {}", args.constant(1));
    };
    let axes = x.tensor.axes(&Constant::List(sizes.iter().map(|(name, _)| name.as_str().into()).collect()))?;
    let mut blocks: Vec<_> = axes.into_iter().zip(sizes).collect();
    blocks.sort_by_key(|(axis, _)| *axis);
    let mut inner = Vec::new();
    for (axis, (_, size)) in blocks {
        let (axis, size) = (axis + inner.len(), length(size)?);
        let dim = x.tensor.dims()[axis].clone();
        x = split(x, axis, vec![Dim::new(dim.name.as_deref(), None), Dim::new(None, Some(size))])?;
        if let Some(coords) = dim.coords {
            x.tensor = x.tensor.located(axis, coords.means(size)?)?;
        }
        inner.push(axis + 1);
    }
    let how = if args.is_null(2) { None } else { args.constant(2).as_text()?.strip_prefix("nan") };
    let skips_nan = how.is_some() && x.tensor.dtype().is_float();
    let statistic = match how.map_or_else(|| summary(args, 2), str::parse)? {
        Summary::Mean => Statistic::Mean,
        Summary::Sum => Statistic::Sum,
        Summary::Min => Statistic::Min,
        Summary::Max => Statistic::Max,
    };
    Ok(reduced(x, inner, statistic, None, skips_nan).into())
}

fn rolling(args: &Args) -> Result<Bound> {
    let (x, axis) = along(args)?;
    let (series, tensor) = (
        Series::Rolling(summary(args, 3)?, length(args.constant(2))?),
        x.tensor.with_dtype(x.tensor.dtype().of_mean()),
    );
    Ok(x.cast(tensor.dtype(), Rounding::Allowed).compute(step(series, axis), tensor).into())
}

fn diagonal(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axes = x.tensor.axes(&Constant::List(vec![args.constant(1).clone(), args.constant(2).clone()]))?;
    let (whole, first, second) = (x.tensor.clone(), axes[0], axes[1]);
    let [ours, theirs] = [first, second].map(|axis| &whole.dims()[axis]);
    let x = x.align_keys(second, ours, || format!("{whole}, beside its dimension {}", whole.describe(second)))?;
    let mut dim =
        Dim::new(args.constant(3).as_name()?, ours.size.zip(theirs.size).map(|(ours, theirs)| ours.min(theirs)));
    if ours.size == theirs.size {
        [ours, theirs].into_iter().for_each(|side| dim.adopt_keys(side));
    }
    let (kept, at) = (resized(&whole, first, dim.size)?.without(&[second]), first - usize::from(second < first));
    let order = (0..kept.rank()).filter(|&axis| axis != at).chain([at]).collect();
    let x = x.then(step(Series::Diagonal(second), first), kept).permute(order);
    let tensor = x.tensor.edit(|dims| dims[whole.rank() - 2] = dim)?;
    Ok(x.typed(tensor).into())
}
