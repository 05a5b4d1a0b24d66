//! Picks and interpolates by coordinate.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Field};

use super::index::{indices_of, keep, plan_picks};
use super::operands::working;
use super::{Args, Bound};
use crate::column::Rewrite;
use crate::eval::{Chain, Finder, Method, Seek, Step};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, Coords, Cut, DType, Point, Scale, TensorType, describe};
use crate::{Result, bail, fault};

ops! {
    /// The coordinates of `dim`, which must be numbers, as a tensor along it.
    tensor_coord(x: Data, dim: Constant) = Scalar(coord),
    is [Describes],
    methods [coord(dim)],
    example "tensor_coord(tensor_label(tensor([7, 8], ['lat']), 'lat', [60, 30]), 'lat')" => "int64[lat=(60, 30)] [60, 30]";

    /// Picks by coordinate or label. One value removes `dim`, and a list keeps it. Either may be a column. A named tensor
    /// of values is matched as the indices of `tensor_gather` are, which gives points such as stations. A value that is
    /// absent is an error; with the method `'nearest'`, only one that is more than a step outside the range.
    tensor_sel(x: Data, dim: Constant, values: Data; method: Constant) = Scalar(sel),
    is [Picks, ReadsVectors],
    methods [sel(dim, values), sel_by(dim, values, method)],
    example "tensor_sel(tensor_label(tensor([7, 8], ['level']), 'level', [500, 850]), 'level', 850)" => "8";

    /// Keeps the coordinates from `low` to `high`, both included, in their stored order. NULL is an open end, and a date
    /// as text covers its whole period.
    tensor_between(x: Data, dim: Constant, low: Constant, high: Constant) = Scalar(between),
    is [Picks],
    methods [between(dim, low, high)],
    example "tensor_between(tensor_label(tensor([7, 8, 9], ['lat']), 'lat', [60, 30, 0]), 'lat', 20, 70)" => "int64[lat=(60, 30)] [7, 8]";

    /// Interpolates linearly at `values`, which are given as for `tensor_sel`. Outside the range it is NaN.
    tensor_interp(x: Data, dim: Constant, values: Data) = Scalar(interp),
    is [ReadsVectors],
    methods [interp(dim, values)],
    example "tensor_interp(tensor_label(tensor([7, 9], ['level']), 'level', [500, 700]), 'level', 650)" => "8.5";
}

fn coords_of(x: &TensorType, axis: usize) -> Result<&Coords> {
    let missing =
        || fault!("{} has no coordinates; set them with tensor_label, or in col_cfg", x.describe_in_full(axis));
    x.dims()[axis].coords.as_ref().ok_or_else(missing)
}

fn coord(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (whole, axis) = (x.tensor.clone(), x.tensor.axis(args.constant(1))?);
    let coords = coords_of(&whole, axis)?;
    let Scale::Number(dtype) = coords.scale() else {
        bail!("the coordinates of {} are no numbers; tensor_labels lists them", whole.describe_in_full(axis));
    };
    let step = Step::Replace(Box::new(Chain::vector(coords.to_array())?));
    Ok(Bound::from(x.compute(step, whole.keeping(&[axis]).with_dtype(dtype))).needing_only(&whole, axis))
}

/// The points that constants stand for.
fn points(x: &TensorType, axis: usize, values: &[Constant]) -> Result<Vec<Point>> {
    let scale = coords_of(x, axis)?.scale();
    values
        .iter()
        .map(|value| Ok(scale.span(value).map_err(|error| error.context(x.describe_in_full(axis)))?[0]))
        .collect()
}

/// A time that `int64` cannot count lies outside any range, as its last value does.
fn counted(point: Point) -> i64 {
    match point {
        Point::Int(count) => count.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        Point::Float(count) => count as i64,
    }
}

/// The third argument, whose values are text or times, as the integers that `convert` makes of them.
fn converted(args: &Args, convert: impl Fn(&Constant) -> Result<i64> + Send + Sync + 'static) -> Result<Chain> {
    let convert = Arc::new(convert);
    let integers = Rewrite::plan(args.field(2), &mut |field, _| {
        let convert = convert.clone();
        let each = move |array: &ArrayRef| {
            let one = |value: &Constant| (*value != Constant::Null).then(|| convert(value)).transpose();
            Ok(Arc::new(Constant::from_array(array)?.iter().map(one).collect::<Result<Int64Array>>()?) as ArrayRef)
        };
        Ok((!field.data_type().is_nested()).then(|| Rewrite::new(Field::new("", DataType::Int64, true), each)))
    })?;
    args.converted(2, integers)
}

/// The third argument as points on the scale of an axis.
fn sought(args: &Args, x: &TensorType, axis: usize) -> Result<Chain> {
    let (scale, field) = (coords_of(x, axis)?.scale(), args.field(2));
    let are_numbers = ColumnType::inferred(field)?.is_some_and(|column| column.tensor.dtype() != DType::Bool);
    match (scale, args.known(2)) {
        (_, Some(Constant::Null)) => Chain::int(()),
        (_, Some(values)) => {
            let points = points(x, axis, values.items())?;
            let vector = Chain::vector(match points.iter().any(|point| matches!(point, Point::Float(_))) {
                true => Arc::new(Float64Array::from_iter_values(points.into_iter().map(Point::float))),
                false => Arc::new(Int64Array::from_iter_values(points.into_iter().map(counted))),
            })?;
            vector.cut(0, if matches!(values, Constant::List(_)) { &Cut::All } else { &Cut::One(0) })
        }
        (Scale::Number(_), None) if are_numbers => {
            let values = args.tensor(2)?;
            let dtype = if values.tensor.dtype().is_float() { DType::Float64 } else { DType::Int64 };
            Ok(values.cast(dtype, Rounding::Refused))
        }
        (Scale::Time | Scale::Duration, None) if !are_numbers => {
            converted(args, move |value| Ok(counted(scale.span(value)?[0])))
        }
        _ => bail!("the coordinates of {} cannot be compared with {}", x.describe_in_full(axis), describe(field)),
    }
}

/// The axes of `x` that those of some values match. Values without names all take the place of `axis`.
fn matched(x: &TensorType, axis: usize, values: &TensorType) -> Vec<usize> {
    values.dims().iter().map(|dim| dim.name.as_deref().and_then(|name| x.position(name)).unwrap_or(axis)).collect()
}

fn finder(args: &Args, x: &TensorType, axis: usize) -> Result<Finder> {
    let mut finder = Finder::new(coords_of(x, axis)?, x.describe_in_full(axis));
    let sought = ColumnType::inferred(args.field(2)).ok().flatten();
    finder.seeks_singles = sought.is_some_and(|column| column.tensor.dtype() == DType::Float32);
    Ok(finder)
}

fn seek(args: &Args, x: Chain, axis: usize, method: Method) -> Result<Chain> {
    let (finder, values) = (Arc::new(finder(args, &x.tensor, axis)?), sought(args, &x.tensor, axis)?);
    let matched = matched(&x.tensor, axis, &values.tensor);
    let (gather, tensor) = plan_picks(&x.tensor, axis, values, &matched, false)?;
    Ok(x.then(Step::Seek(Box::new(Seek { gather, finder, method })), tensor))
}

fn cut_of(values: &Constant, positions: Vec<usize>) -> Cut {
    if matches!(values, Constant::List(_)) { Cut::of(positions) } else { Cut::One(positions[0]) }
}

fn sel(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (whole, axis) = (x.tensor.clone(), x.tensor.axis(args.constant(1))?);
    let method = match args.constant(3) {
        Constant::Null => Method::Exact,
        Constant::Text(method) if method.eq_ignore_ascii_case("nearest") => Method::Nearest,
        other => bail!("the only method is 'nearest', not {other}"),
    };
    match args.known(2).filter(|_| !args.is_null(2)) {
        _ if whole.dims()[axis].labels.is_some() => by_label(args, x, axis, method),
        Some(values) => {
            if method == Method::Exact {
                values.items().iter().try_for_each(|value| check_is_one(&whole, axis, value))?;
            }
            let finder = finder(args, &whole, axis)?;
            let positions =
                points(&whole, axis, values.items())?.into_iter().map(|point| finder.position(point, method));
            keep(x, axis, cut_of(values, positions.collect::<Result<_>>()?))
        }
        None => Ok(seek(args, x, axis, method)?.into()),
    }
}

/// In xarray a month or a day picks all of its times, so its first instant alone would be a surprise.
fn check_is_one(x: &TensorType, axis: usize, value: &Constant) -> Result<()> {
    let coords = coords_of(x, axis)?;
    if let (Constant::Text(_), Ok([first, last])) = (value, coords.scale().span(value))
        && first != last
        && let count @ 2.. = coords.points().filter(|own| own.above(first) >= 0.0 && own.above(last) <= 0.0).count()
    {
        let dim = x.describe_in_full(axis);
        bail!("{value} covers {count} coordinates of {dim}; give one in full, or keep them all with tensor_between");
    }
    Ok(())
}

fn by_label(args: &Args, x: Chain, axis: usize, method: Method) -> Result<Bound> {
    let (whole, dim) = (x.tensor.clone(), x.tensor.describe_in_full(axis));
    let is_text = |value: &Constant| matches!(value, Constant::Text(_));
    match args.known(2) {
        _ if method == Method::Nearest => bail!("{dim} has text labels, of which none is nearest"),
        Some(Constant::Null) => Ok(x.select(axis, Chain::int(())?).into()),
        Some(values) if values.items().iter().all(is_text) => {
            let positions = indices_of(&whole, axis, values.items())?;
            keep(x, axis, cut_of(values, positions.into_iter().map(|position| position as usize).collect()))
        }
        None if ColumnType::inferred(args.field(2))?.is_none() => {
            let places: HashMap<_, _> =
                whole.dims()[axis].labels.iter().flat_map(|labels| labels.to_vec()).zip(0..).collect();
            let find = move |label: &Constant| {
                places.get(label.as_text()?).copied().ok_or_else(|| fault!("no label {label} in {dim}"))
            };
            let positions = converted(args, find)?;
            let matched = matched(&whole, axis, &positions.tensor);
            let (gather, tensor) = plan_picks(&whole, axis, positions, &matched, false)?;
            Ok(x.then(Step::Gather(Box::new(gather)), tensor).into())
        }
        _ => bail!("{dim} has text labels, so the values must be text; tensor_select takes positions"),
    }
}

fn between(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.axis(args.constant(1))?;
    let [low, high] = [2, 3].map(|index| Some(args.constant(index)).filter(|_| !args.is_null(index)));
    let backwards =
        || fault!("'low' is above 'high'; the lesser comes first, whichever way {} runs", x.tensor.describe(axis));
    let is_date =
        |label: &String| label.find('-') == Some(4) && label.starts_with(|digit: char| digit.is_ascii_digit());
    let kept: Vec<bool> = match &x.tensor.dims()[axis].labels {
        // The dates of other calendars are text, which sorts as they do.
        Some(dates) if dates.iter().all(is_date) => {
            let [low, high] =
                [low, high].map(|bound| bound.map(|bound| Result::<_>::Ok(bound.as_text()?.replace(' ', "T"))));
            let (low, high) = (low.transpose()?, high.transpose()?);
            let is_up_to_high = |date: &String| high.as_ref().is_none_or(|high| date <= high || date.starts_with(high));
            if !low.as_ref().is_none_or(is_up_to_high) {
                return Err(backwards());
            }
            dates.iter().map(|date| low.as_ref().is_none_or(|low| date >= low) && is_up_to_high(date)).collect()
        }
        _ => {
            let coords = coords_of(&x.tensor, axis)?;
            let end = |bound: Option<&Constant>, side: usize, open: f64| match bound
                .map(|bound| coords.scale().span(bound))
            {
                Some(Ok(span)) if span[side].float().is_nan() => bail!("a bound cannot be NaN"),
                Some(Ok(span)) => Ok(coords.scale().rounded(span[side])),
                Some(Err(error)) => Err(error.context(x.tensor.describe_in_full(axis))),
                None => Ok(Point::Float(open)),
            };
            let (low, high) = (end(low, 0, f64::NEG_INFINITY)?, end(high, 1, f64::INFINITY)?);
            if low.above(high) > 0.0 {
                return Err(backwards());
            }
            coords.points().map(|point| point.above(low) >= 0.0 && point.above(high) <= 0.0).collect()
        }
    };
    keep(x, axis, Cut::of((0..kept.len()).filter(|&position| kept[position]).collect()))
}

fn interp(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (whole, axis, dtype) = (x.tensor.clone(), x.tensor.axis(args.constant(1))?, x.tensor.dtype().as_float());
    let floats = x.cast(working(dtype), Rounding::Allowed);
    let mut result = seek(args, floats, axis, Method::Linear)?.cast(dtype, Rounding::Overflowing);
    if let Some(Constant::List(values)) = args.known(2) {
        let scale = Some(coords_of(&whole, axis)?.scale()).filter(|scale| !matches!(scale, Scale::Number(_)));
        if let Some(coords) =
            Coords::of_constants(scale, values).ok().filter(|coords| coords.first_repeated().is_none())
        {
            result.tensor = result.tensor.located(axis, coords)?;
        }
    }
    result.fill = None;
    Ok(result.into())
}
