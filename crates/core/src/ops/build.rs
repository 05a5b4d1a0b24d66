//! Makes tensors, and sets their names, labels and dtype.

use arrow::array::{Array, BooleanArray, UInt64Array};
use arrow::compute::{kernels::zip::zip, take};

use super::aggregates::BATCH;
use super::index::slice;
use super::{Args, Bound};
use crate::column::{Stored, flatten};
use crate::eval::{Chain, Step};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, Coords, DType, Dim, Labels, Scale, TensorType};
use crate::{Result, bail, fault};

ops! {
    /// Makes a tensor from lists of numbers, or gives a tensor's dimensions these names.
    tensor(values: Data; dims: Constant) = Scalar(tensor),
    is [Infallible, Picks],
    methods [of_lists(), named(dims)],
    example "tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x'])" => "int64[y=2, x=3] [[1, 2, 3], [4, 5, 6]]";

    /// Gives a dimension text labels, or coordinates: numbers, timestamps or durations. They fix its size, and must be
    /// distinct. NULL removes them.
    tensor_label(x: Data, dim: Constant, labels: Constant) = Scalar(label),
    is [ReadsVectors],
    methods [label(dim, labels)],
    example "tensor_label(tensor([3, 4], ['wind']), 'wind', ['u', 'v'])" => "int64[wind={u, v}] [3, 4]";

    /// Sets the name of one dimension.
    tensor_rename(x: Data, dim: Constant, name: Constant) = Scalar(rename),
    methods [rename(dim, name)],
    example "tensor_rename(tensor([3, 4], ['pos']), 'pos', 'time')" => "int64[time=2] [3, 4]";

    /// Converts to another dtype. Fractions are cut towards zero; a value out of range is an error.
    tensor_cast(x: Data, dtype: Constant) = Scalar(cast),
    methods [cast(dtype)],
    example "tensor_cast([1.9, -2.5], 'int8')" => "int8[2] [1, -2]";

    /// Gives `values` the names, labels and coordinates of `x`. Their other sizes may differ.
    tensor_like(values: Data, x: Data) = Scalar(|args| like(args, &[])),
    methods [like(x)],
    example "tensor_like([5, 6], tensor_label(tensor([3, 4], ['wind']), 0, ['u', 'v']))" => "int64[wind={u, v}] [5, 6]";

    /// Names the first dimension of `values` `batch`, and gives the rest the names and labels of `x`.
    tensor_batch_like(values: Data, x: Data) = Scalar(|args| like(args, &[Dim::new(Some(BATCH), None)])),
    methods [batch_like(x)],
    example "tensor_batch_like([[5, 6]], tensor([3, 4], ['wind']))" => "int64[batch=1, wind=2] [[5, 6]]";

    /// A tensor of this shape in which every element is `value`, and has its dtype. If the shape is a list column,
    /// `dims` says how many dimensions there are.
    tensor_full(shape: Data, value: Data; dims: Constant) = Scalar(full),
    is [Creates],
    methods [full(value, dims)],
    example "tensor_full([2, 2], 0.5, ['y', 'x'])" => "float64[y=2, x=2] [[0.5, 0.5], [0.5, 0.5]]";

    /// The integers from 0 up to `n`, without it, along a dimension `name`.
    tensor_arange(n: Data, name: Constant) = Scalar(arange),
    is [Creates, Places],
    methods [arange(name)],
    example "tensor_arange(x, 'step') FROM (VALUES (3)) t(x)" => "int64[step=3] [0, 1, 2]";

    /// A tensor with no elements and the dtype of `x`. It has the dimensions of `x`, with the first that has no
    /// labels cut to size 0. At rank 0 it has one dimension.
    tensor_empty_like(x: Data) = Scalar(empty_like),
    methods [empty_like()],
    example "tensor_empty_like(tensor([3, 4], ['pos']))" => "int64[pos=0] []";

    /// Replaces the null elements of a tensor, which other functions refuse.
    tensor_fill_null(x: Data, value: Data) = Scalar(fill_null),
    methods [fill_null(value)],
    example "tensor_fill_null([1, NULL, 3], 0)" => "int64[3] [1, 0, 3]";
}

fn tensor(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let named = if args.is_null(1) { x.tensor.clone() } else { x.tensor.named(args.constant(1).items())? };
    Ok(x.typed(named).into())
}

fn label(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, values) = (x.tensor.axis(args.constant(1))?, args.constant(2).items());
    let labelled = match (args.is_null(2), values.first()) {
        (true, _) => x.tensor.without_keys(axis),
        (_, None | Some(Constant::Text(_))) => {
            let labels = values.iter().map(|label| label.as_text().map(str::to_owned));
            x.tensor.labelled(axis, Labels::new(labels.collect::<Result<_>>()?)?)?
        }
        _ => {
            let dtype = ColumnType::inferred(args.field(2))?.map(|column| column.tensor.dtype().to_arrow());
            let coords = Coords::of_constants(dtype.as_ref().and_then(Scale::of), values)?;
            if let Some(repeated) = coords.first_repeated() {
                bail!("the coordinate {} is repeated", coords.text(repeated));
            }
            x.tensor.located(axis, coords)?
        }
    };
    Ok(x.typed(labelled).into())
}

fn rename(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (axis, name) = (x.tensor.axis(args.constant(1))?, args.constant(2).as_text()?);
    let renamed = x.tensor.edit(|dims| dims[axis].name = Some(name.to_owned()))?;
    Ok(x.typed(renamed).into())
}

fn cast(args: &Args) -> Result<Bound> {
    Ok(args.tensor(0)?.cast(args.constant(1).as_text()?.parse()?, Rounding::Allowed).into())
}

fn like(args: &Args, leading: &[Dim]) -> Result<Bound> {
    let (values, x) = (args.tensor(0)?, args.column(1)?.tensor);
    let model = x.edit(|dims| _ = dims.splice(..0, leading.iter().cloned()))?;
    if values.tensor.rank() != model.rank() {
        bail!("the values are {}, but need {} dimensions to be like {model}", values.tensor, model.rank());
    }
    // Values that already have these names, in another order, would otherwise get the wrong ones.
    let values = match values.tensor.matching_axes(&model).filter(|_| values.tensor.has_names()) {
        Some(order) => values.permute(order),
        None => values,
    };
    if let Some(axis) = values.tensor.axis_moved_in(&model) {
        bail!(
            "{} stands elsewhere in {model}; reorder or rename the values first",
            values.tensor.describe_in_full(axis)
        );
    }
    let mut values = model
        .dims()
        .iter()
        .enumerate()
        .fold(values, |values, (axis, dim)| values.clone().align_keys(axis, dim, String::new).unwrap_or(values));
    let mut tensor = values.tensor.edit(|dims| {
        dims.iter_mut().zip(model.dims()).for_each(|(dim, like)| *dim = Dim::new(like.name.as_deref(), dim.size))
    })?;
    for (axis, labels) in model.dims().iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.labels.clone()?))) {
        tensor = tensor.labelled(axis, labels)?;
    }
    for (axis, coords) in model.dims().iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.coords.clone()?))) {
        tensor = tensor.located(axis, coords)?;
    }
    values = values.typed(tensor);
    Ok(values.into())
}

fn full(args: &Args) -> Result<Bound> {
    let names = (!args.is_null(2)).then(|| args.constant(2).items());
    let sizes: Vec<_> = match args.known(0) {
        Some(shape) => {
            let size =
                |size: &Constant| usize::try_from(size.as_int()?).map_err(|_| fault!("the size {size} is negative"));
            shape
                .items()
                .iter()
                .map(|given| Ok((Some(size(given)?), Chain::int(given.clone())?)))
                .collect::<Result<_>>()?
        }
        None if args.field(0).data_type().is_integer() => vec![(None, args.integer(0)?)],
        None => {
            let count = args.integers(0, 1)?.tensor.dims()[0].size.or(names.map(<[_]>::len));
            let count = count
                .ok_or_else(|| fault!("a shape that is a column needs dims, to say how many dimensions there are"))?;
            args.integer_items(0, count)?.into_iter().map(|size| (None, size)).collect()
        }
    };
    let value = args.tensor(1)?;
    if value.tensor.rank() > 0 {
        bail!("the value must be one number, not {}", value.tensor);
    }
    let x = sizes
        .into_iter()
        .enumerate()
        .try_fold(value, |x, (axis, (fixed, size))| x.repeat(axis, Dim::new(None, fixed), size))?;
    let named = names.map_or_else(|| Ok(x.tensor.clone()), |names| x.tensor.named(names))?;
    Ok(x.typed(named).into())
}

fn arange(args: &Args) -> Result<Bound> {
    let size = |size: &Constant| usize::try_from(size.as_int()?).map_err(|_| fault!("the size {size} is negative"));
    let dim = Dim::new(args.constant(1).as_name()?, args.known(0).map(size).transpose()?);
    Ok(args.integer(0)?.compute(Step::Count, TensorType::new(DType::Int64, vec![dim])?).into())
}

fn empty_like(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let x = if x.tensor.rank() == 0 { x.insert(0, None)? } else { x };
    let axis = x.tensor.dims().iter().position(|dim| dim.labels.is_none()).unwrap_or(0);
    let empty = x.tensor.edit(|dims| dims[axis] = Dim::new(dims[axis].name.as_deref(), Some(0)))?;
    Ok(slice(x, axis, [Chain::int(0)?, Chain::int(0)?, Chain::int(1)?], empty).into())
}

fn fill_null(args: &Args) -> Result<Bound> {
    let (column, fill) = (args.column(0)?, args.fill(1, &args.tensor(0)?)?);
    if args.known(1) == Some(&Constant::Null) {
        bail!("the value cannot be NULL");
    }
    let storage = column.tagged();
    Ok(Bound::new(storage.clone(), move |inputs| {
        let fills = fill.scalars(inputs)?;
        let rows = if inputs[0].len() == 1 { fills.len() } else { inputs[0].len() };
        let every_row = |array: &dyn Array| take(array, &UInt64Array::from_value(0, rows), None);
        let x = if inputs[0].len() == rows { inputs[0].clone() } else { every_row(&inputs[0])? };
        let stored = if column.tensor.rank() == 0 { flatten(&x, &[])? } else { Stored::read(&x, &column)? };
        let Some(present) = stored.values.nulls() else { return stored.to_array(&column, &storage) };
        let owner = |row| (stored.extents.start(row)..stored.extents.start(row + 1)).map(move |_| row as u64);
        let owners = UInt64Array::from_iter_values((0..rows).flat_map(owner).map(|row| row % fills.len() as u64));
        let values =
            zip(&BooleanArray::new(present.inner().clone(), None), &stored.values, &take(&fills, &owners, None)?)?;
        Stored { values, ..stored }.to_array(&column, &storage)
    }))
}
