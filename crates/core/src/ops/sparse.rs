//! Into the sparse encoding, and out of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};

use super::broadcast::stretch_to;
use super::latents::map_latents;
use super::series::length;
use super::{Args, Bound};
use crate::column::{Lists, Rows, Shapes, Sparse, cast_exactly, list_of};
use crate::eval::{Chain, Scatter, Step};
use crate::kernels::Rounding;
use crate::types::{ColumnType, DType, Dim, TensorType, children, describe};
use crate::{Result, bail, fault};

ops! {
    /// The same values, of which only those that are not 0 are stored. Every function takes such a tensor.
    tensor_sparse(x: Data) = Scalar(|args| encode(args, true)),
    is [Picks],
    methods [sparse()],
    example "tensor_sparse(tensor([0, 5, 0, 7], ['latent']))" => "sparse int64[latent=4] {1: 5, 3: 7}";

    /// The same values, with the zeros stored too.
    tensor_dense(x: Data) = Scalar(|args| encode(args, false)),
    is [Picks],
    methods [dense()],
    example "tensor_dense(tensor_sparse([0, 5, 0, 7]))" => "int64[4] [0, 5, 0, 7]";

    /// The inverse of `tensor_top_k`: a sparse tensor in which `dim` has become `name`, of this `size`, with each value at
    /// its index. The indices stretch to the values by name. Values at one index add up.
    tensor_scatter(values: Data, dim: Constant, indices: Data, name: Constant, size: Data) = Scalar(scatter),
    methods [scatter(dim, indices, name, size)],
    example "tensor_scatter(tensor([9, 4], ['top']), 'top', tensor([3, 0], ['top']), 'latent', 5)" => "sparse int64[latent=5] {0: 4, 3: 9}";

    /// A map from each index of `dim` that has an element other than 0 to its part of the tensor, which is dense.
    tensor_to_latents(x: Data, dim: Constant) = Scalar(to_latents),
    methods [to_latents(dim)],
    example "tensor_to_latents(tensor([[0, 5, 0], [0, 6, 7]], ['pos', 'latent']), 'latent')" => "{1: int64[pos=2] [5, 6], 2: int64[pos=2] [0, 7]}";

    /// A sparse tensor from a per-latent map, or from `{latents, per_latent}`. The latents are a last dimension `name`, of
    /// this `size`.
    tensor_from_latents(x: Data, name: Constant, size: Constant) = Scalar(from_latents),
    methods [from_latents(name, size)],
    example "tensor_from_latents({latents: [3, 1], per_latent: [7, 5]}, 'latent', 4)" => "sparse int64[latent=4] {1: 5, 3: 7}";
}

fn encode(args: &Args, is_sparse: bool) -> Result<Bound> {
    let x = args.tensor(0)?;
    TensorType::held(x.tensor.dtype(), x.tensor.dims().to_vec(), is_sparse)?;
    Ok(x.encoded(is_sparse).into())
}

fn scatter(args: &Args) -> Result<Bound> {
    let (mut x, indices) = (args.tensor(0)?, args.tensor(2)?);
    let (axis, name) = (x.tensor.axis(args.constant(1))?, args.constant(3).as_name()?);
    if !indices.tensor.dtype().is_integer() {
        bail!("the indices must be integers, not {}", indices.tensor);
    }
    let indices = stretch_to(indices.cast(DType::Int64, Rounding::Refused), "the indices", &mut x)?;
    let mut dims = x.tensor.dims().to_vec();
    dims[axis] = Dim::new(name, args.known(4).map(length).transpose()?);
    let tensor = TensorType::held(x.tensor.dtype(), dims, true)?;
    let step = Scatter { axis, indices, size: args.integer(4)?, dim: tensor.describe_in_full(axis) };
    Ok(x.compute(Step::Scatter(Box::new(step)), tensor).encoded(true).into())
}

fn to_latents(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.axis(args.constant(1))?;
    let part = ColumnType::from(x.tensor.without(&[axis]));
    let entry = Fields::from(vec![Field::new("key", DataType::Int64, false), Field::new("value", part.tagged(), true)]);
    let output = DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry.clone()), false)), false);
    let bound = Bound::new(output.clone(), move |inputs| {
        let (x, mut picks, mut starts, mut own) = (x.nonzero(inputs)?, Vec::new(), vec![0], Vec::new());
        for row in 0..x.rows().len {
            x.locate(row, |other| isize::from(other == axis), &mut own);
            own.sort_unstable();
            own.dedup();
            picks.extend(own.iter().map(|&latent| (row, latent as usize)));
            starts.push(picks.len());
        }
        let (nulls, rows) = (x.rows().nulls.clone(), Rows { uniform: x.rows().uniform, ..Rows::plain(picks.len()) });
        let keys = Arc::new(Int64Array::from_iter_values(picks.iter().map(|pick| pick.1 as i64)));
        let values = x.parts(axis, &picks, rows)?.to_array(&part, entry[1].data_type())?;
        list_of(
            &output,
            starts.into_iter(),
            Arc::new(StructArray::try_new(entry.clone(), vec![keys, values], None)?),
            nulls,
        )
    });
    Ok(bound.taking_calls())
}

fn from_latents(args: &Args) -> Result<Bound> {
    let (mapped, size) = (map_latents(args.field(0))?, length(args.constant(2))?);
    let part = match mapped.field.data_type() {
        DataType::Map(entries, _)
            if let [key, value] = children(entries.data_type())
                && key.data_type().is_integer() =>
        {
            ColumnType::inferred(value)?
        }
        _ => None,
    };
    let part = part
        .ok_or_else(|| fault!("expected a map from latents to tensors or numbers, not {}", describe(args.field(0))))?;
    let dims = [part.tensor.dims(), &[Dim::new(args.constant(1).as_name()?, Some(size))]].concat();
    let column = ColumnType { is_sparse: true, ..TensorType::held(part.tensor.dtype(), dims, true)?.into() };
    let (storage, parts) = (column.tagged(), Chain::input(0, part));
    Ok(Bound::new(storage.clone(), move |inputs| {
        let maps = Lists::expect(&mapped.apply(&inputs[0])?)?;
        let entries: ArrayRef = maps.used_values();
        let keys = cast_exactly(entries.as_struct().column(0), &DataType::Int64)?;
        let parts = parts.nonzero(&entries.as_struct().columns()[1..])?;
        joined(&maps, keys.as_primitive::<Int64Type>().values(), &parts, &column)?.to_array(&column, &storage)
    }))
}

/// `keys` and `parts` have a row for each entry of the maps.
fn joined(maps: &Lists, keys: &[i64], parts: &Sparse, column: &ColumnType) -> Result<Sparse> {
    let entries =
        |row| maps.range(row).map(|entry| entry - maps.start(0)).filter(|&entry| parts.rows().is_valid(entry));
    let (dims, last) = (column.tensor.dims(), column.tensor.rank() - 1);
    let shapes =
        Shapes::new(last + 1, Rows { len: maps.len, nulls: maps.nulls.clone(), uniform: false }, |row, shape| {
            shape.iter_mut().zip(dims).for_each(|(size, dim)| *size = dim.size.unwrap_or(0));
            entries(row).take(1).for_each(|entry| shape[..last].copy_from_slice(parts.shape(entry)));
            match entries(row).find(|&entry| *parts.shape(entry) != shape[..last]) {
                Some(other) => bail!("the latents have the shapes {:?} and {:?}", &shape[..last], parts.shape(other)),
                None => Ok(()),
            }
        })?;
    let size = dims[last].size.unwrap_or(0) as i64;
    let x = Sparse::listed(shapes.into(), &parts.values, |row, pairs| {
        for entry in entries(row) {
            if !(0..size).contains(&keys[entry]) {
                bail!("the latent {} is not from 0 to {}", keys[entry], size - 1);
            }
            pairs.extend(parts.indices_of(entry).iter().map(|index| index * size + keys[entry]).zip(parts.span(entry)));
        }
        Ok(())
    })?;
    match (0..maps.len).find_map(|row| Some((row, x.indices_of(row).windows(2).find(|pair| pair[0] == pair[1])?[0]))) {
        Some((row, index)) => Err(fault!("the latent {} is repeated", index % size).at_row(row)),
        None => Ok(x),
    }
}
