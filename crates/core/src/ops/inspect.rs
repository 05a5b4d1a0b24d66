//! Shows what is in a tensor.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, LargeStringArray, StringArray, StructArray};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields};

use super::{Args, Bound};
use crate::column::{Tensors, describe_cell, list_of};
use crate::kernels::{Cell, Rounding, with_cell};
use crate::types::{Coords, DType, Dim, TensorType};
use crate::{Result, bail, first_repeated};

ops! {
    /// A list of structs for `unnest`, one for each element: its index or label in each dimension, any
    /// coordinate as `<name>_coord`, and its `value`. A dimension without a name is called `dim_0`, `dim_1` and so on.
    tensor_cells(x: Data) = Scalar(cells),
    is [Records],
    methods [cells()],
    example "tensor_cells(tensor_label(tensor([[3, 4]], ['t', 'wind']), 'wind', ['u', 'v']))" => "[{t: 0, wind: u, value: 3}, {t: 0, wind: v, value: 4}]";

    /// As `tensor_cells`, for the elements that are not 0. Those of a sparse tensor cost nothing else.
    tensor_nonzero(x: Data) = Scalar(nonzero),
    is [Records],
    methods [nonzero()],
    example "tensor_nonzero(tensor([[0, 5], [7, 0]], ['pos', 'latent']))" => "[{pos: 0, latent: 1, value: 5}, {pos: 1, latent: 0, value: 7}]";

    /// The shape, the mean and the sample deviation of the elements, and the dtype.
    tensor_summary(x: Data) = Scalar(summary),
    is [Records],
    methods [summary()],
    example "tensor_summary([1, 3, 5])" => "{shape: [3], element_mean: 3.0, element_std: 2.0, type: int64}";

    /// Text with the names and the shape, and the minimum and maximum at each label or index of `dim`. By default
    /// that is the first labelled dimension; without one, the text has those of the whole tensor.
    tensor_describe(x: Data; dim: Constant) = Scalar(describe),
    methods [describe(), describe_by(dim)],
    example "tensor_describe(tensor_label([[3, 9], [5, 4]], 1, ['u', 'v']))" => "int64[2, {u, v}]\nu: min 3, max 5\nv: min 4, max 9";
}

/// The structs of `tensor_cells`.
struct Cells {
    fields: Fields,
    /// For each axis, its labels and its coordinates.
    keys: Vec<(Option<StringArray>, Option<ArrayRef>)>,
}

impl Cells {
    fn of(tensor: &TensorType) -> Result<Self> {
        let mut fields = Vec::new();
        for (axis, dim) in tensor.dims().iter().enumerate() {
            let name = dim.name.clone().unwrap_or_else(|| format!("dim_{axis}"));
            fields.push(Field::new(&name, if dim.labels.is_some() { DataType::Utf8 } else { DataType::Int64 }, true));
            fields
                .extend(dim.coords.iter().map(|own| Field::new(format!("{name}_coord"), own.scale().to_arrow(), true)));
        }
        let fields: Fields = fields.into_iter().chain([Field::new("value", tensor.dtype().to_arrow(), true)]).collect();
        if let Some(name) = first_repeated(fields.iter().map(|field| field.name())) {
            bail!("two fields would be called '{name}' for {tensor}; use tensor_rename first");
        }
        let keys = |dim: &Dim| {
            (dim.labels.as_deref().map(StringArray::from_iter_values), dim.coords.as_ref().map(Coords::to_array))
        };
        Ok(Self { fields, keys: tensor.dims().iter().map(keys).collect() })
    }

    fn lists(&self) -> DataType {
        DataType::new_list(DataType::Struct(self.fields.clone()), true)
    }

    /// `indices` gives each value's position on an axis.
    fn array(&self, values: ArrayRef, indices: impl Fn(usize) -> Int64Array) -> Result<ArrayRef> {
        let mut columns = Vec::<ArrayRef>::new();
        for (axis, (labels, coords)) in self.keys.iter().enumerate() {
            let indices = indices(axis);
            let coords = coords.as_ref().map(|coords| take(coords, &indices, None)).transpose()?;
            columns.push(if let Some(labels) = labels { take(labels, &indices, None)? } else { Arc::new(indices) });
            columns.extend(coords);
        }
        columns.push(values);
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), columns, None)?))
    }
}

fn cells(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?.plain();
    let cells = Cells::of(&x.tensor)?;
    Ok(Bound::new(cells.lists(), move |inputs| {
        let stored = x.run(inputs)?.into_stored()?;
        let extents = &stored.extents;
        let along = |axis: usize, row| {
            let count = extents.start(row + 1) - extents.start(row);
            let (run, size) = if stored.is_valid(row) {
                (extents.shape(row).skip(axis + 1).product(), extents.size(row, axis))
            } else {
                (1, 1)
            };
            (0..count).map(move |cell| (cell / run % size) as i64)
        };
        let indices = |axis| Int64Array::from_iter_values((0..stored.len).flat_map(|row| along(axis, row)));
        let starts = (0..=stored.len).map(|row| extents.start(row));
        list_of(&cells.lists(), starts, cells.array(stored.values.clone(), indices)?, stored.nulls.clone())
    }))
}

fn nonzero(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?.plain();
    let cells = Cells::of(&x.tensor)?;
    let bound = Bound::new(cells.lists(), move |inputs| {
        let x = x.nonzero(inputs)?;
        let indices = |axis| {
            let (mut indices, mut own) = (Vec::new(), Vec::new());
            for row in x.rows().blocks().flatten() {
                x.locate(row, |other| isize::from(other == axis), &mut own);
                indices.extend(own.iter().map(|&index| index as i64));
            }
            indices.into()
        };
        let starts = x.starts.iter().map(|&start| start as usize);
        list_of(&cells.lists(), starts, cells.array(x.kept_values()?, indices)?, x.rows().nulls.clone())
    });
    Ok(bound.taking_calls())
}

/// The mean and the sample deviation. Deviations are taken from the mean, so that a large one costs no digits.
fn moments(values: &[f64]) -> (f64, f64) {
    fn pairwise(values: &[f64], term: &impl Fn(f64) -> f64) -> f64 {
        let (low, high) = values.split_at(values.len() / 2);
        if values.len() <= 64 {
            values.iter().fold(0.0, |sum, &value| sum + term(value))
        } else {
            pairwise(low, term) + pairwise(high, term)
        }
    }
    let mean = pairwise(values, &|value| value) / values.len() as f64;
    (mean, (pairwise(values, &|value| (value - mean).powi(2)) / values.len().saturating_sub(1) as f64).sqrt())
}

fn summary(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (dtype, x) = (x.tensor.dtype(), x.cast(DType::Float64, Rounding::Allowed));
    let sizes = DataType::new_list(DataType::Int64, true);
    let parts = [
        ("shape", sizes.clone()),
        ("element_mean", DataType::Float64),
        ("element_std", DataType::Float64),
        ("type", DataType::Utf8),
    ];
    let fields: Fields = parts.into_iter().map(|(name, part)| Field::new(name, part, true)).collect();
    Ok(Bound::new(DataType::Struct(fields.clone()), move |inputs| {
        let x = x.run(inputs)?.dense()?;
        let (rows, nulls) = (x.rows().len, x.rows().nulls.clone());
        let (mut shapes, mut means, mut deviations) = (vec![0; rows * x.rank()], vec![0.0; rows], vec![0.0; rows]);
        for row in x.rows().blocks().flatten() {
            let view = x.row_view(row);
            shapes[row * x.rank()..].iter_mut().zip(view.shape()).for_each(|(stored, &size)| *stored = size as i64);
            (means[row], deviations[row]) = moments(&x.cells()[view.offset as usize..][..view.count()]);
        }
        let columns: Vec<ArrayRef> = vec![
            list_of(&sizes, (0..=rows).map(|row| row * x.rank()), Arc::new(Int64Array::from(shapes)), nulls.clone())?,
            Arc::new(Float64Array::new(means.into(), nulls.clone())),
            Arc::new(Float64Array::new(deviations.into(), nulls.clone())),
            Arc::new((0..rows).map(|row| x.rows().is_valid(row).then_some(dtype.name())).collect::<StringArray>()),
        ];
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?))
    }))
}

fn describe(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let tensor = x.tensor.clone();
    let axis =
        if args.is_null(1) { tensor.labelled_axes().first().copied() } else { Some(tensor.axis(args.constant(1))?) };
    let x = match axis {
        Some(axis) => x.swap(0, axis),
        None => x,
    };
    Ok(Bound::new(DataType::LargeUtf8, move |inputs| {
        let x = x.run(inputs)?.dense()?;
        let text = |row| x.rows().is_valid(row).then(|| describe_row(&tensor, axis, &x, row)).transpose();
        Ok(Arc::new((0..x.rows().len).map(text).collect::<Result<LargeStringArray>>()?))
    }))
}

/// `x` is dense, and has `axis` swapped to the front.
fn describe_row(tensor: &TensorType, axis: Option<usize>, x: &Tensors, row: usize) -> Result<String> {
    let view = x.row_view(row);
    let mut shape = view.shape().to_vec();
    axis.inspect(|&axis| shape.swap(0, axis));
    let mut text =
        tensor.edit(|dims| dims.iter_mut().zip(&shape).for_each(|(dim, &size)| dim.size = Some(size)))?.to_string();
    let parts = axis.map_or(1, |axis| shape[axis]);
    let cell = |position: usize| describe_cell(x.dtype(), &x.bytes()[position * x.dtype().width()..]);
    for part in (0..parts).filter(|_| view.count() > 0) {
        let (start, count) = (view.offset as usize + part * (view.count() / parts), view.count() / parts);
        let [lowest, highest] = with_cell!(x.dtype(), T => extremes::<T>(&x.cells()[start..][..count]));
        let label = axis.map(|axis| tensor.dims()[axis].key(part).unwrap_or_else(|| part.to_string()));
        let label = label.map_or_else(String::new, |label| label + ": ");
        _ = write!(text, "\n{label}min {}, max {}", cell(start + lowest)?, cell(start + highest)?);
    }
    Ok(text)
}

/// The positions of the least and the greatest element, or twice that of a NaN.
fn extremes<T: Cell>(cells: &[T]) -> [usize; 2] {
    let (mut lowest, mut highest) = (0, 0);
    for (position, cell) in cells.iter().enumerate() {
        if cell.partial_cmp(cell).is_none() {
            return [position; 2];
        }
        lowest = if *cell < cells[lowest] { position } else { lowest };
        highest = if *cell > cells[highest] { position } else { highest };
    }
    [lowest, highest]
}
