//! Makes tensors, and sets their names, labels and dtype.

use arrow::array::{Array, BooleanArray, UInt64Array};
use arrow::compute::{kernels::zip::zip, take};

use super::{Args, Bound};
use crate::column::{Stored, flatten};
use crate::kernels::Rounding;
use crate::types::{Constant, Labels};
use crate::{Result, bail};

ops! {
    /// Makes a tensor from lists of numbers, or gives a tensor's dimensions these names.
    tensor(values: Data; dims: Constant) = Scalar(tensor),
    methods [of_lists(), named(dims)],
    example "tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x'])" => "int64[y=2, x=3] [[1, 2, 3], [4, 5, 6]]";

    /// Labels the positions of a dimension, which fixes its size. The labels must be distinct.
    tensor_label(x: Data, dim: Constant, labels: Constant) = Scalar(label),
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
    let labels = args.constant(2).items().iter().map(|label| label.as_text().map(str::to_owned));
    let labelled = x.tensor.labelled(x.tensor.axis(args.constant(1))?, Labels::new(labels.collect::<Result<_>>()?)?)?;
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

fn fill_null(args: &Args) -> Result<Bound> {
    let (column, fill) = (args.column(0)?, args.fill(1, &args.tensor(0)?)?);
    if args.known(1) == Some(&Constant::Null) {
        bail!("the value cannot be NULL");
    }
    let storage = column.tagged();
    Ok(Bound::new(storage.clone(), move |inputs| {
        let fills = fill.store(inputs, &[])?.to_array(&fill.column(), &fill.tensor.dtype().to_arrow())?;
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
