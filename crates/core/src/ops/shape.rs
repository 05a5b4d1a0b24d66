//! Reorders, indexes and pads dimensions.

use arrow::datatypes::DataType;

use super::args::integers;
use super::{Args, Bound};
use crate::column::Rewrite;
use crate::eval::{Chain, Pad, Step};
use crate::types::{ColumnType, Constant, DType, TensorType};
use crate::{Result, bail, fault, suggestion};

ops! {
    /// Exchanges two dimensions. No element moves until the result leaves the query.
    tensor_swap(x: Data, first: Constant, second: Constant) = Scalar(swap),
    methods [swap(first, second)],
    example "tensor_swap(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', 'y')" => "int64[x=3, y=2] [[1, 4], [2, 5], [3, 6]]";

    /// Puts all the dimensions in a new order. No element moves until the result leaves the query.
    tensor_permute(x: Data, dims: Constant) = Scalar(permute),
    methods [permute(dims)],
    example "tensor_permute(tensor([[[1, 2], [3, 4]]], ['h', 'w', 'c']), ['c', 'h', 'w'])" => "int64[c=2, h=1, w=2] [[[1, 3]], [[2, 4]]]";

    /// Exchanges dimensions 0 and `k`, in a tensor or in every tensor of a struct. A tensor whose rank is `k` or
    /// less is unchanged.
    dyn_dim(x: Data, k: Constant) = Scalar(dyn_dim),
    methods [dyn_dim(k)],
    example "dyn_dim([[1, 2, 3], [4, 5, 6]], 1)" => "int64[3, 2] [[1, 4], [2, 5], [3, 6]]";

    /// Takes one index or label of a dimension, and removes the dimension. The index may be a column.
    tensor_select(x: Data, dim: Constant, index: Data) = Scalar(select),
    methods [select(dim, index)],
    example "tensor_select(tensor([[1, 2, 3], [4, 5, 6]], ['y', 'x']), 'x', -1)" => "int64[y=2] [3, 6]";

    /// Pads or cuts to `lengths`: a list with one for each dimension, or a struct by name. A longer list first adds
    /// trailing dimensions. `side`, `'right'` or `'left'`, is the end that is padded or cut.
    tensor_pad(x: Data, lengths: Data; value: Data, side: Constant) = Scalar(pad),
    methods [pad(lengths), pad_with(lengths, value, side)],
    example "tensor_pad(tensor([7, 8], ['pos']), {pos: 4}, -1, 'left')" => "int64[pos=4] [-1, -1, 7, 8]";
}

fn swap(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (first, second) = (x.tensor.axis(args.constant(1))?, x.tensor.axis(args.constant(2))?);
    Ok(x.swap(first, second).into())
}

fn permute(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let order = x.tensor.axes(args.constant(1))?;
    if let Some(missing) = (0..x.tensor.rank()).find(|axis| !order.contains(axis)) {
        bail!("the new order leaves out dimension {} of {}", x.tensor.describe(missing), x.tensor);
    }
    Ok(x.permute(order).into())
}

/// The axis that `dyn_dim` exchanges with the first, if a tensor of this rank has it and it is another one.
pub fn dyn_dim_axis(rank: usize, k: i64) -> Option<usize> {
    usize::try_from(if k < 0 { k + rank as i64 } else { k }).ok().filter(|&axis| 0 < axis && axis < rank)
}

fn dyn_dim(args: &Args) -> Result<Bound> {
    let k = args.constant(1).as_int()?;
    let swapped = |x: Chain| match dyn_dim_axis(x.tensor.rank(), k) {
        Some(axis) => x.swap(0, axis),
        None => x,
    };
    if !matches!(args.field(0).data_type(), DataType::Struct(_) | DataType::Map(..)) {
        return Ok(swapped(args.tensor(0)?).into());
    }
    let rewrite = Rewrite::plan(args.field(0), &mut |field, _| {
        let chain = ColumnType::inferred(field)?
            .filter(|column| column.tensor.rank() > 0)
            .map(|column| swapped(Chain::input(0, column)));
        Ok(chain.map(|chain| chain.clone().into_rewrite(field.name(), chain.column())))
    })?;
    Ok(rewrite.into())
}

fn select(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.axis(args.constant(1))?;
    let index = match args.known(2) {
        Some(Constant::Null) | None => args.integer(2)?,
        Some(index) => Chain::scalar(&position(&x.tensor, axis, index)?.into(), DType::Int64)?,
    };
    Ok(x.select(axis, index).into())
}

/// A label's position, or an index once it is checked as far as the type allows.
fn position(tensor: &TensorType, axis: usize, index: &Constant) -> Result<i64> {
    let (dim, name) = (&tensor.dims()[axis], tensor.describe(axis));
    if let Constant::Text(label) = index {
        let labels =
            dim.labels.as_ref().ok_or_else(|| fault!("dimension {name} of {tensor} has no labels, so no '{label}'"))?;
        let unknown = || {
            fault!(
                "no label '{label}' in dimension {name} of {tensor}{}",
                suggestion(label, labels.iter().map(String::as_str))
            )
        };
        return labels.iter().position(|known| known == label).map(|position| position as i64).ok_or_else(unknown);
    }
    let index = index.as_int()?;
    if dim.size.is_some_and(|size| !(-(size as i64)..size as i64).contains(&index)) {
        bail!("index {index} is out of range for dimension {name} of {tensor}; indices start at 0");
    }
    Ok(index)
}

/// What one dimension is padded to.
#[derive(Clone)]
enum Length {
    Unchanged,
    Fixed(usize),
    PerRow(Box<Chain>),
}

impl Length {
    fn constant(length: &Constant) -> Result<Self> {
        if *length == Constant::Null {
            return Ok(Self::Unchanged);
        }
        usize::try_from(length.as_int()?).map(Self::Fixed).map_err(|_| fault!("the length {length} is negative"))
    }
}

fn lengths(args: &Args, tensor: &TensorType) -> Result<Vec<Length>> {
    let mut by_name = vec![Length::Unchanged; tensor.rank()];
    match (args.known(1), args.field(1).data_type()) {
        (Some(Constant::Struct(entries)), _) => {
            for (name, length) in entries {
                by_name[tensor.axis(&name.as_str().into())?] = Length::constant(length)?;
            }
            Ok(by_name)
        }
        (Some(Constant::Null), _) => bail!("the lengths cannot be NULL"),
        (Some(list), _) => list.items().iter().map(Length::constant).collect(),
        (None, DataType::Struct(fields)) if ColumnType::declared(args.field(1))?.is_none() => {
            for (index, field) in fields.iter().enumerate() {
                let length = integers(field, 0, field.name(), |column| Chain::field_of_input(1, Some(index), column))?;
                by_name[tensor.axis(&field.name().as_str().into())?] = Length::PerRow(Box::new(length));
            }
            Ok(by_name)
        }
        (None, number) if number.is_integer() => Ok(vec![Length::PerRow(Box::new(args.integer(1)?))]),
        (None, _) => {
            let list = integers(args.field(1), 1, "lengths", |column| Chain::input(1, column))?;
            let size = list.tensor.dims()[0].size.unwrap_or(tensor.rank()).min(crate::types::MAX_RANK + 1);
            let step = Step::Expect { axis: 0, size, what: format!("lengths for {tensor}") };
            let list = list.clone().then(step, list.tensor);
            (0..size)
                .map(|index| {
                    Ok(Length::PerRow(Box::new(list.clone().select(0, Chain::scalar(&index.into(), DType::Int64)?))))
                })
                .collect()
        }
    }
}

fn pad(args: &Args) -> Result<Bound> {
    let mut x = args.tensor(0)?;
    let lengths = lengths(args, &x.tensor)?;
    if lengths.len() < x.tensor.rank() {
        bail!(
            "{} lengths for the {} dimensions of {}; give a struct to pad some by name",
            lengths.len(),
            x.tensor.rank(),
            x.tensor
        );
    }
    for axis in x.tensor.rank()..lengths.len() {
        x = x.insert(axis, None)?;
    }
    let (mut dims, mut chains) = (x.tensor.dims().to_vec(), Vec::new());
    for (axis, (dim, length)) in dims.iter_mut().zip(lengths).enumerate() {
        let (size, chain) = match length {
            Length::Unchanged => (dim.size, None),
            Length::Fixed(size) => (Some(size), Some(Chain::scalar(&size.into(), DType::Int64)?)),
            // A labelled dimension keeps its size, which is checked in each row.
            Length::PerRow(chain) => (dim.size.filter(|_| dim.labels.is_some()), Some(*chain)),
        };
        if dim.labels.is_some() && size != dim.size {
            bail!("dimension {} of {} has labels, so its size cannot change", x.tensor.describe(axis), x.tensor);
        }
        dim.size = size;
        chains.push(chain);
    }
    let pad = Pad { lengths: chains, fill: args.fill(2, &x)?, side: args.side(3)? };
    let padded = TensorType::new(x.tensor.dtype(), dims)?;
    Ok(x.then(Step::Pad(Box::new(pad)), padded).into())
}
