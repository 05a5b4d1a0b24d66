//! Comparisons and conditions, element by element.

use std::sync::Arc;

use arrow::array::UInt64Array;

use super::broadcast::{apply, as_mask, element_wise, mapped};
use super::operands::{Operand, comparable, meet, working};
use super::{Args, Bound};
use crate::Result;
use crate::eval::{Chain, Formula, Step};
use crate::kernels::{Function, Rounding};
use crate::types::{Constant, DType};

ops! {
    /// Whether elements are equal. SQL's `=` compares whole tensors instead.
    tensor_eq(a: Data, b: Data) = Scalar(|args| compare(args, Function::Eq, false)),
    methods [eq(other)],
    example "tensor_eq([1, 2, 3], 2)" => "bool[3] [false, true, false]";

    /// Whether elements differ. NaN differs from everything.
    tensor_ne(a: Data, b: Data) = Scalar(|args| compare(args, Function::Ne, false)),
    methods [ne(other)],
    example "tensor_ne([1, 2, 3], 2)" => "bool[3] [true, false, true]";

    /// `a < b`.
    tensor_lt(a: Data, b: Data) = Scalar(|args| compare(args, Function::Lt, false)),
    is [Broadcasts],
    methods [lt(other)],
    example "tensor_lt([1, 2, 3], 2)" => "bool[3] [true, false, false]";

    /// `a <= b`.
    tensor_le(a: Data, b: Data) = Scalar(|args| compare(args, Function::Le, false)),
    is [Broadcasts],
    methods [le(other)],
    example "tensor_le([1, 2, 3], 2)" => "bool[3] [true, true, false]";

    /// `a > b`.
    tensor_gt(a: Data, b: Data) = Scalar(|args| compare(args, Function::Lt, true)),
    is [Broadcasts],
    methods [gt(other)],
    example "tensor_gt([1, 2, 3], 2)" => "bool[3] [false, false, true]";

    /// `a >= b`.
    tensor_ge(a: Data, b: Data) = Scalar(|args| compare(args, Function::Le, true)),
    is [Broadcasts],
    methods [ge(other)],
    example "tensor_ge([1, 2, 3], 2)" => "bool[3] [false, true, true]";

    /// `a AND b`, of booleans.
    tensor_and(a: Data, b: Data) = Scalar(|args| connect(args, Function::Min)),
    is [Broadcasts],
    methods [and(other)],
    example "tensor_and([true, true], [true, false])" => "bool[2] [true, false]";

    /// `a OR b`, of booleans.
    tensor_or(a: Data, b: Data) = Scalar(|args| connect(args, Function::Max)),
    is [Broadcasts],
    methods [or(other)],
    example "tensor_or([true, false], [false, false])" => "bool[2] [true, false]";

    /// `NOT x`, of booleans.
    tensor_not(x: Data) = Scalar(not),
    methods [not()],
    example "tensor_not([true, false])" => "bool[2] [false, true]";

    /// `a` where `mask` is true or an integer other than 0, and else `b`. The mask's dimensions come first in the result.
    tensor_where(mask: Data, a: Data, b: Data) = Scalar(choose),
    methods [r#where(a, b)],
    example "tensor_where([true, false], [1, 2], 0)" => "int64[2] [1, 0]";

    /// Whether an element is NaN.
    tensor_isnan(x: Data) = Scalar(isnan),
    methods [isnan()],
    example "tensor_isnan(tensor_sqrt([4, -4]))" => "bool[2] [false, true]";

    /// Whether an element is neither NaN nor an infinity.
    tensor_isfinite(x: Data) = Scalar(isfinite),
    methods [isfinite()],
    example "tensor_isfinite(tensor_log([1, 0, -1]))" => "bool[3] [true, false, false]";

    /// Whether an element is among `values`: a number, a list or a tensor of any shape. NaN never is.
    tensor_isin(x: Data, values: Data) = Scalar(isin),
    methods [isin(values)],
    example "tensor_isin([1, 2, 3], [3, 1, 7])" => "bool[3] [true, false, true]";
}

fn compare(args: &Args, function: Function, swapped: bool) -> Result<Bound> {
    let operands = comparable([Operand::new(args, 0)?, Operand::new(args, 1)?])?;
    element_wise(Formula::Compare { function, swapped }, operands, DType::Bool)
}

fn connect(args: &Args, function: Function) -> Result<Bound> {
    let operands = vec![Operand::new(args, 0)?.booleans()?, Operand::new(args, 1)?.booleans()?];
    apply(function, operands, DType::Bool)
}

fn not(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?.booleans()?;
    element_wise(Formula::Not, vec![x], DType::Bool)
}

fn choose(args: &Args) -> Result<Bound> {
    let values = [Operand::new(args, 1)?, Operand::new(args, 2)?];
    let (dtype, [a, b]) = (meet(&values)?, values);
    let operands = vec![as_mask(Operand::new(args, 0)?.chain)?, a.to(working(dtype))?, b.to(working(dtype))?];
    apply(Function::Where, operands, dtype)
}

fn isnan(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype().of_mean();
    apply(Function::IsNan, vec![x.to(dtype)?], DType::Bool)
}

fn isfinite(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype().of_mean();
    let size = mapped(Formula::Apply(Function::Abs), vec![x.to(dtype)?], dtype)?;
    apply(Function::Lt, vec![size, Chain::scalar(&f64::INFINITY.into(), dtype)?], DType::Bool)
}

fn isin(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let values = match args.known(1) {
        // Whole numbers that the dtype cannot hold are never found.
        Some(known) if x.dtype().is_integer() && known.items().iter().all(|item| matches!(item, Constant::Int(_))) => {
            let held = known.items().iter().filter_map(|item| match item {
                Constant::Int(number) if x.dtype().range().contains(number) => Some(*number),
                _ => None,
            });
            let chain = match x.dtype() {
                DType::UInt64 => Chain::vector(Arc::new(UInt64Array::from_iter_values(held.map(|own| own as u64))))?,
                _ => Chain::indices(held.map(|own| own as i64))?,
            };
            Operand { chain: chain.cast(x.dtype(), Rounding::Refused), known: None }
        }
        Some(Constant::List(values)) if values.is_empty() => {
            Operand { chain: Chain::indices([].into_iter())?, known: None }
        }
        _ => Operand::new(args, 1)?,
    };
    // As in a comparison, floats meet constants in their own dtype, so that 0.1 is found where 0.1 was stored.
    let are_floats = args.known(1).is_some() && values.dtype().is_float();
    let values = match are_floats && x.dtype().is_float() {
        true => Operand { chain: values.chain.cast(x.dtype(), Rounding::Overflowing), known: None },
        false => values,
    };
    let mut both = comparable([x, values])?;
    let (tensor, dtype) = (both[0].tensor.with_dtype(DType::Bool), both[0].tensor.dtype().comparable());
    let values = both.remove(1).cast(dtype, Rounding::Refused);
    Ok(both.remove(0).cast(dtype, Rounding::Refused).compute(Step::Among(Box::new(values)), tensor).into())
}
