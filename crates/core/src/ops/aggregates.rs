//! Aggregates that join rows into one tensor.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

use super::facts::sizes_of;
use super::{Args, BoundAggregate};
use crate::column::{Move, Rewrite, Tensors};
use crate::eval::{Chain, Collate, Join, LargestSizes, Piece, Side, concat_rows};
use crate::kernels::Rounding;
use crate::types::{ColumnType, Constant, DType, Dim, TensorType};
use crate::{Result, bail};

pub(super) const BATCH: &str = "batch";

ops! {
    /// Stacks rows of one shape along a new first dimension, by default `batch`, in the order of `ORDER BY`.
    /// A null row is an error.
    tensor_stack_agg(x: Data; name: Constant) = Aggregate(stack),
    methods [stack_agg(name)],
    example "tensor_stack_agg(tensor(x, ['pos']), 'member' ORDER BY id) FROM (VALUES (1, [6, 7]), (2, [8, 9])) t(id, x)" => "int64[member=2, pos=2] [[6, 7], [8, 9]]";

    /// Joins rows along a dimension that they have, in the order of `ORDER BY`. A null row is an error.
    tensor_concat_agg(x: Data, dim: Constant) = Aggregate(concat),
    methods [concat_agg(dim)],
    example "tensor_concat_agg(tensor(x, ['pos']), 'pos' ORDER BY id) FROM (VALUES (1, [7]), (2, [8, 9])) t(id, x)" => "int64[pos=3] [7, 8, 9]";

    /// The largest size of each dimension, as a list that `tensor_pad` takes. Null rows are skipped.
    tensor_padding_lengths(x: Data) = Aggregate(padding_lengths),
    is [Places],
    methods [padding_lengths()],
    example "tensor_padding_lengths(x) FROM (VALUES ([[1, 2, 3]]), ([[4], [5]])) t(x)" => "[2, 3]";

    /// Pads rows to one shape and stacks them along a new first dimension, `batch`, in the order of `ORDER BY`.
    /// Only `pad_dims`, by default all, may differ in size. A null row is an error.
    tensor_collate(x: Data; pad_dims: Constant, pad_value: Data, side: Constant) = Aggregate(collate),
    methods [collate(), collate_with(pad_dims, pad_value, side)],
    example "tensor_collate(tensor(x, ['pos']) ORDER BY id) FROM (VALUES (1, [7]), (2, [8, 9])) t(id, x)" => "int64[batch=2, pos=2] [[7, 0], [8, 9]]";

    /// A mask over `batch` and `dim` that is true where `tensor_collate` has data. A null row is an error.
    tensor_collate_mask(x: Data, dim: Constant; side: Constant) = Aggregate(collate_mask),
    methods [collate_mask(dim), collate_mask_with(dim, side)],
    example "tensor_collate_mask(tensor(x, ['pos']), 'pos' ORDER BY id) FROM (VALUES (1, [7]), (2, [8, 9])) t(id, x)" => "bool[batch=2, pos=2] [[true, false], [true, true]]";
}

fn batched(tensor: &TensorType, name: Option<&str>) -> Result<TensorType> {
    if let Some(name) = name.filter(|name| tensor.position(name).is_some()) {
        bail!("{tensor} already has a dimension '{name}'; give it another name with tensor_rename");
    }
    tensor.edit(|dims| dims.insert(0, Dim::new(name, None)))
}

fn stack(args: &Args) -> Result<BoundAggregate> {
    let x = args.tensor(0)?;
    let collate = Collate { tensor: x.tensor.clone(), padded: Vec::new(), side: Side::Right };
    stacking(
        x,
        if args.has(1) { args.constant(1).as_name()? } else { Some(BATCH) },
        collate,
        Fill::Constant(Chain::scalar(&0.into(), args.column(0)?.tensor.dtype())?),
    )
}

fn collate(args: &Args) -> Result<BoundAggregate> {
    let x = args.tensor(0)?;
    let collate = Collate { tensor: x.tensor.clone(), padded: x.tensor.axes(args.constant(1))?, side: args.side(3)? };
    let constant = args.fill(2, &x)?;
    let fill = if args.known(2).is_some() { Fill::Constant(constant) } else { Fill::Column(2, args.column(2)?) };
    stacking(x, Some(BATCH), collate, fill)
}

enum Fill {
    Constant(Chain),
    Column(usize, ColumnType),
}

fn stacking(x: Chain, name: Option<&str>, collate: Collate, fill: Fill) -> Result<BoundAggregate> {
    let (column, dtype) = (x.column(), x.tensor.dtype());
    let output = ColumnType { fill: x.fill.clone(), ..batched(&x.tensor, name)?.into() };
    let mut kept = vec![(0, x.into_rewrite("x", column.clone()))];
    let fill = match fill {
        Fill::Constant(fill) => fill,
        Fill::Column(input, given) => {
            let scalar = ColumnType::from(TensorType::scalar(dtype));
            kept.push((
                input,
                Chain::input(0, given).cast(dtype, Rounding::Refused).into_rewrite("fill", scalar.clone()),
            ));
            Chain::input(1, scalar)
        }
    };
    let join = move |batches: &[&[ArrayRef]], groups: &[Vec<(usize, usize)>]| {
        let load = |columns: &&[ArrayRef]| Ok((Tensors::read(&columns[0], &column)?, fill.run(columns)?));
        let batches = batches.iter().map(load).collect::<Result<Vec<_>>>()?;
        let piece = |run: &[(usize, usize)]| {
            let (batch, row) = run[0];
            Piece { tensors: &batches[batch].0, fill: &batches[batch].1, rows: row..row + run.len() }
        };
        let pieces = |rows: &Vec<(usize, usize)>| rows.chunk_by(|a, b| (a.0, a.1 + 1) == *b).map(piece).collect();
        collate.run(&groups.iter().map(pieces).collect::<Vec<_>>())
    };
    Ok(Join { kept, output, join: Arc::new(join) }.into())
}

fn collate_mask(args: &Args) -> Result<BoundAggregate> {
    let column = args.column(0)?;
    let axis = column.tensor.axis(args.constant(1))?;
    let tensor = column.tensor.keeping(&[axis]).with_dtype(DType::Bool);
    let output = batched(&tensor, Some(BATCH))?.into();
    let collate = Collate { tensor, padded: vec![0], side: args.side(2)? };
    let flag = |value| Chain::scalar(&Constant::Bool(value), DType::Bool)?.run(&[]);
    let (data, padding) = (flag(true)?, flag(false)?);

    // Only the sizes are kept. Each row is then one `true`, repeated to its size.
    let sizes = Rewrite::new(Field::new("size", DataType::Int64, true), move |array| sizes_of(array, &column, &[axis]));
    let join = move |batches: &[&[ArrayRef]], groups: &[Vec<(usize, usize)>]| {
        let repeated = |columns: &&[ArrayRef]| {
            let sizes = Tensors::load(crate::column::flatten(&columns[0], &[])?)?;
            Ok(data.clone().moved(Move::Repeat(0, Arc::new(sizes))))
        };
        let batches = batches.iter().map(repeated).collect::<Result<Vec<_>>>()?;
        let piece =
            |&(batch, row): &(usize, usize)| Piece { tensors: &batches[batch], fill: &padding, rows: row..row + 1 };
        collate.run(&groups.iter().map(|rows| rows.iter().map(piece).collect()).collect::<Vec<_>>())
    };
    Ok(Join { kept: vec![(0, sizes)], output, join: Arc::new(join) }.into())
}

fn concat(args: &Args) -> Result<BoundAggregate> {
    let x = args.tensor(0)?;
    let (axis, column) = (x.tensor.axis(args.constant(1))?, x.column());
    if x.tensor.dims()[axis].labels.is_some() {
        bail!("{} has labels, which joining rows would repeat; use tensor_stack_agg", x.tensor.describe_in_full(axis));
    }
    let output = ColumnType {
        fill: x.fill.clone(),
        ..x.tensor.edit(|dims| dims[axis] = Dim::new(dims[axis].name.as_deref(), None))?.into()
    };
    let kept = vec![(0, x.into_rewrite("x", column.clone()))];
    let join = move |batches: &[&[ArrayRef]], groups: &[Vec<(usize, usize)>]| {
        let batches = batches.iter().map(|columns| Tensors::read(&columns[0], &column)).collect::<Result<Vec<_>>>()?;
        concat_rows(&column.tensor, axis, &batches, groups)
    };
    Ok(Join { kept, output, join: Arc::new(join) }.into())
}

fn padding_lengths(args: &Args) -> Result<BoundAggregate> {
    let (column, sizes) = (args.column(0)?, DataType::new_list(DataType::Int64, true));
    Ok(BoundAggregate {
        output: sizes.clone(),
        state: sizes,
        ordered: false,
        shares_groups: false,
        takes_calls: false,
        start: Arc::new(move || Box::new(LargestSizes::new(column.clone()))),
    })
}
