//! Pads and cuts dimensions.

use arrow::datatypes::DataType;

use super::{Args, Bound};
use crate::eval::{Chain, Pad, Side, Step};
use crate::types::{ColumnType, Constant, DType, TensorType};
use crate::{Result, bail, fault};

ops! {
    /// Pads or cuts to `lengths`: a list with one for each dimension, or a struct by name. A longer list first adds
    /// trailing dimensions. `side`, `'right'` or `'left'`, is the end that is padded or cut.
    tensor_pad(x: Data, lengths: Data; value: Data, side: Constant) = Scalar(pad),
    methods [pad(lengths), pad_with(lengths, value, side)],
    example "tensor_pad(tensor([7, 8], ['pos']), {pos: 4}, -1, 'left')" => "int64[pos=4] [-1, -1, 7, 8]";

    /// A mask along `dim` that is true where `tensor_pad`, to this length and on this side, has data.
    tensor_pad_mask(x: Data, dim: Constant, length: Data; side: Constant) = Scalar(pad_mask),
    methods [pad_mask(dim, length), pad_mask_with(dim, length, side)],
    example "tensor_pad_mask(tensor([7, 8], ['pos']), 'pos', 3)" => "bool[pos=3] [true, true, false]";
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
                let length = args.integer_field(1, index, field)?;
                by_name[tensor.axis(&field.name().as_str().into())?] = Length::PerRow(Box::new(length));
            }
            Ok(by_name)
        }
        (None, number) if number.is_integer() => Ok(vec![Length::PerRow(Box::new(args.integer(1)?))]),
        (None, _) => {
            let count = args.integers(1, 1)?.tensor.dims()[0].size.unwrap_or(tensor.rank());
            Ok(args.integer_items(1, count)?.into_iter().map(|length| Length::PerRow(Box::new(length))).collect())
        }
    }
}

fn pad(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let (lengths, fill) = (lengths(args, &x.tensor)?, args.fill(2, &x)?);
    if lengths.len() < x.tensor.rank() {
        bail!(
            "{} lengths for the {} dimensions of {}; give a struct to pad some by name",
            lengths.len(),
            x.tensor.rank(),
            x.tensor
        );
    }
    let x = (x.tensor.rank()..lengths.len()).try_fold(x, |x, axis| x.insert(axis, None))?;
    Ok(padded(x, lengths, fill, args.side(3)?)?.into())
}

fn padded(x: Chain, lengths: Vec<Length>, fill: Chain, side: Side) -> Result<Chain> {
    let (mut dims, mut chains) = (x.tensor.dims().to_vec(), Vec::new());
    for (axis, (dim, length)) in dims.iter_mut().zip(lengths).enumerate() {
        let (size, chain) = match length {
            Length::Unchanged => (dim.size, None),
            Length::Fixed(size) => (Some(size), Some(Chain::int(size)?)),
            // A labelled dimension keeps its size, which is checked in each row.
            Length::PerRow(chain) => (dim.size.filter(|_| dim.labels.is_some()), Some(*chain)),
        };
        if dim.labels.is_some() && size != dim.size {
            bail!("{} has labels, so its size cannot change", x.tensor.describe_in_full(axis));
        }
        dim.coords.take_if(|_| size != dim.size);
        dim.size = size;
        chains.push(chain);
    }
    let tensor = TensorType::new(x.tensor.dtype(), dims)?;
    Ok(x.then(Step::Pad(Box::new(Pad { lengths: chains, fill, side })), tensor))
}

fn pad_mask(args: &Args) -> Result<Bound> {
    let x = args.tensor(0)?;
    let axis = x.tensor.axis(args.constant(1))?;
    let length = args
        .known(2)
        .map_or_else(|| args.integer(2).map(|length| Length::PerRow(Box::new(length))), Length::constant)?;
    let flag = |value| Chain::scalar(&Constant::Bool(value), DType::Bool);
    let data = flag(true)?.repeat(0, x.tensor.dims()[axis].clone(), x.size(axis))?;
    Ok(padded(data, vec![length], flag(false)?, args.side(3)?)?.into())
}
