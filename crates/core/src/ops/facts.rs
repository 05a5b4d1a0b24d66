//! Reads a tensor's shape, type and values as plain SQL values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringArray, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::{Args, Bound};
use crate::Result;
use crate::column::{Stored, list_of, nest, nested_type};
use crate::types::{ColumnType, Dim, TensorType};

pub(super) const SPATIAL_DIMS: [&str; 3] = ["lat", "lon", "ngrid"];

ops! {
    /// The size of each dimension.
    tensor_shape(x: Data) = Scalar(shape),
    is [Infallible, Places],
    methods [shape()],
    example "tensor_shape([[1, 2, 3], [4, 5, 6]])" => "[2, 3]";

    /// The name of each dimension, or NULL for one that has none.
    tensor_dims(x: Data) = Scalar(dims),
    methods [dims()],
    example "tensor_dims(tensor([[1, 2]], ['y', 'x']))" => "[y, x]";

    /// The labels or coordinates of a dimension, or NULL if it has none.
    tensor_labels(x: Data, dim: Constant) = Scalar(labels),
    is [Describes],
    methods [labels(dim)],
    example "tensor_labels(tensor_label([3, 4], 0, ['u', 'v']), 0)" => "[u, v]";

    /// The number of dimensions.
    tensor_rank(x: Data) = Scalar(|args| of_type(args, |x| Ok(number(x.rank())))),
    is [Infallible, Places],
    methods [rank()],
    example "tensor_rank([[1, 2]])" => "2";

    /// The name of the dtype.
    tensor_dtype(x: Data) = Scalar(|args| of_type(args, |x| Ok(text(x.dtype().name())))),
    methods [dtype()],
    example "tensor_dtype([0.5])" => "float64";

    /// The whole type in its notation, with `?` for a size that may differ by row.
    tensor_type(x: Data) = Scalar(|args| of_type(args, |_| Ok(text(&format!("{:#}", args.column(0)?))))),
    methods [tensor_type()],
    example "tensor_type(tensor([[1, 2]], ['y', 'x']))" => "int64[y=1, x=2]";

    /// The number of elements, or the size of one dimension.
    tensor_size(x: Data; dim: Constant) = Scalar(size),
    is [Infallible, Places],
    methods [size(), size_of(dim)],
    example "tensor_size(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x')" => "3";

    /// The size of the first dimension, or 1 at rank 0.
    tensor_len(x: Data) = Scalar(len),
    is [Infallible, Places],
    methods [len()],
    example "tensor_len([[1, 2, 3], [4, 5, 6]])" => "2";

    /// The position of a dimension, from 0.
    tensor_dim_index(x: Data, dim: Constant) = Scalar(|args| of_type(args, |x| Ok(number(x.axis(args.constant(1))?)))),
    is [Places],
    methods [dim_index(dim)],
    example "tensor_dim_index(tensor([[1, 2]], ['y', 'x']), 'x')" => "1";

    /// The positions of the dimensions named `lat`, `lon` and `ngrid`.
    tensor_spatial_dims(x: Data) = Scalar(spatial_dims),
    is [Places],
    methods [spatial_dims()],
    example "tensor_spatial_dims(tensor([[[1]]], ['time', 'lat', 'lon']))" => "[1, 2]";

    /// The elements as one flat list, in row-major order.
    tensor_values(x: Data) = Scalar(values),
    is [Picks],
    methods [values()],
    example "tensor_values([[1, 2, 3], [4, 5, 6]])" => "[1, 2, 3, 4, 5, 6]";

    /// The elements as nested lists.
    tensor_to_list(x: Data) = Scalar(to_list),
    is [Picks],
    methods [to_list()],
    example "tensor_to_list(tensor_swap([[1, 2, 3], [4, 5, 6]], 0, 1))" => "[[1, 4], [2, 5], [3, 6]]";
}

fn number(value: usize) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value as i64]))
}

fn text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

fn one_list(items: impl Array) -> Result<ArrayRef> {
    list_of(&nested_type(items.data_type(), 1), [0, items.len()].into_iter(), make_array(items.into_data()), None)
}

/// A fact that the type alone gives, as an array of one row. It is repeated for each row that is not null.
fn of_type(args: &Args, fact: impl FnOnce(&TensorType) -> Result<ArrayRef>) -> Result<Bound> {
    let fact = fact(&args.column(0)?.tensor)?;
    Ok(Bound::new(fact.data_type().clone(), move |inputs| {
        Ok(take(&fact, &UInt32Array::new(vec![0; inputs[0].len()].into(), inputs[0].nulls().cloned()), None)?)
    }))
}

fn dims(args: &Args) -> Result<Bound> {
    of_type(args, |x| one_list(x.dims().iter().map(|dim| dim.name.as_deref()).collect::<StringArray>()))
}

fn labels(args: &Args) -> Result<Bound> {
    let x = args.column(0)?.tensor;
    let axis = x.axis(args.constant(1))?;
    let list = match &x.dims()[axis] {
        Dim { labels: Some(labels), .. } => one_list(StringArray::from_iter_values(labels.iter()))?,
        Dim { coords: Some(coords), .. } => one_list(coords.to_array())?,
        _ => arrow::array::new_null_array(&nested_type(&DataType::Utf8, 1), 1),
    };
    Ok(of_type(args, |_| Ok(list))?.needing_only(&x, axis))
}

fn spatial_dims(args: &Args) -> Result<Bound> {
    of_type(args, |x| {
        let spatial = x
            .dims()
            .iter()
            .zip(0..)
            .filter(|(dim, _)| dim.name.as_deref().is_some_and(|name| SPATIAL_DIMS.contains(&name)));
        one_list(Int64Array::from_iter_values(spatial.map(|(_, axis)| axis)))
    })
}

fn shape(args: &Args) -> Result<Bound> {
    let (column, output) = (args.column(0)?, nested_type(&DataType::Int64, 1));
    Ok(Bound::new(output.clone(), move |inputs| {
        let Stored { len, nulls, extents, .. } = Stored::outline(&inputs[0], &column)?;
        let sizes = (0..len).flat_map(|row| column.order.iter().map(move |&axis| (row, axis)));
        let sizes: Vec<_> = sizes.map(|(row, axis)| extents.size(row, axis) as i64).collect();
        list_of(&output, (0..=len).map(|row| row * column.order.len()), Arc::new(Int64Array::from(sizes)), nulls)
    }))
}

/// The product of the sizes of some axes.
pub(super) fn sizes_of(array: &ArrayRef, column: &ColumnType, axes: &[usize]) -> Result<ArrayRef> {
    let stored = Stored::outline(array, column)?;
    let size = |row| axes.iter().map(|&axis| stored.extents.size(row, column.order[axis]) as i64).product::<i64>();
    Ok(Arc::new((0..stored.len).map(|row| stored.is_valid(row).then(|| size(row))).collect::<Int64Array>()))
}

fn size(args: &Args) -> Result<Bound> {
    let column = args.column(0)?;
    let axes = column.tensor.axes(args.constant(1))?;
    Ok(Bound::new(DataType::Int64, move |inputs| sizes_of(&inputs[0], &column, &axes)))
}

fn len(args: &Args) -> Result<Bound> {
    let column = args.column(0)?;
    Ok(Bound::new(DataType::Int64, move |inputs| sizes_of(&inputs[0], &column, &[0][..column.order.len().min(1)])))
}

/// Lists of `depth` levels, which `lists` makes from the row-major elements.
fn as_lists(args: &Args, depth: usize, lists: fn(&Stored) -> Result<ArrayRef>) -> Result<Bound> {
    let x = args.tensor(0)?.plain();
    let row_major = x.column().row_major().order;
    Ok(Bound::new(nested_type(&x.tensor.dtype().to_arrow(), depth), move |inputs| {
        let stored = x.store(inputs, &row_major)?;
        stored.check_elements()?;
        lists(&stored)
    }))
}

fn values(args: &Args) -> Result<Bound> {
    as_lists(args, 1, |stored| stored.to_flat_lists(&nested_type(stored.values.data_type(), 1)))
}

fn to_list(args: &Args) -> Result<Bound> {
    as_lists(args, args.column(0)?.tensor.rank(), nest)
}
