//! Arithmetic, element by element.

use super::broadcast::{apply, element_wise};
use super::operands::{Operand, meet, working};
use super::{Args, Bound};
use crate::eval::{Chain, Formula};
use crate::kernels::Function;
use crate::types::{Constant, DType};
use crate::{Result, bail};

ops! {
    /// `a + b`, with dimensions and labels matched by name. An integer that overflows is an error.
    tensor_add(a: Data, b: Data) = Scalar(|args| binary(args, Function::Add)),
    is [Broadcasts],
    methods [add(other)],
    example "tensor_add(tensor([[1, 2], [3, 4]], ['y', 'x']), tensor([10, 20], ['y']))" => "int64[y=2, x=2] [[11, 12], [23, 24]]";

    /// `a - b`.
    tensor_sub(a: Data, b: Data) = Scalar(|args| binary(args, Function::Sub)),
    is [Broadcasts],
    methods [sub(other)],
    example "tensor_sub(tensor([5, 7], ['x']), 2)" => "int64[x=2] [3, 5]";

    /// `a * b`.
    tensor_mul(a: Data, b: Data) = Scalar(|args| binary(args, Function::Mul)),
    is [Broadcasts],
    methods [mul(other)],
    example "tensor_mul(tensor([1, 2], ['y']), tensor([3, 4], ['x']))" => "int64[y=2, x=2] [[3, 4], [6, 8]]";

    /// `a / b`, always in floats. Dividing by 0 gives an infinity or NaN.
    tensor_div(a: Data, b: Data) = Scalar(|args| binary(args, Function::Div)),
    is [Broadcasts],
    methods [div(other)],
    example "tensor_div(tensor([1, 3], ['x']), 2)" => "float64[x=2] [0.5, 1.5]";

    /// `-x`.
    tensor_neg(x: Data) = Scalar(|args| unary(args, Function::Neg)),
    methods [neg()],
    example "tensor_neg([1, -2])" => "int64[2] [-1, 2]";

    /// `a` to the power `b`. Between integers, a negative exponent is an error.
    tensor_pow(a: Data, b: Data) = Scalar(|args| binary(args, Function::Pow)),
    methods [pow(exponent)],
    example "tensor_pow([2, 3], 3)" => "int64[2] [8, 27]";

    /// The lesser of two elements, or NaN if either is.
    tensor_minimum(a: Data, b: Data) = Scalar(|args| binary(args, Function::Min)),
    methods [minimum(other)],
    example "tensor_minimum([1, 5], [3, 4])" => "int64[2] [1, 4]";

    /// The greater of two elements, or NaN if either is.
    tensor_maximum(a: Data, b: Data) = Scalar(|args| binary(args, Function::Max)),
    methods [maximum(other)],
    example "tensor_maximum([1, 5], [3, 4])" => "int64[2] [3, 5]";

    /// The absolute value.
    tensor_abs(x: Data) = Scalar(|args| unary(args, Function::Abs)),
    methods [abs()],
    example "tensor_abs([-1, 2])" => "int64[2] [1, 2]";

    /// The exponential.
    tensor_exp(x: Data) = Scalar(|args| unary(args, Function::Exp)),
    methods [exp()],
    example "tensor_exp([0, -1000])" => "float64[2] [1.0, 0.0]";

    /// The natural logarithm.
    tensor_log(x: Data) = Scalar(|args| unary(args, Function::Log)),
    methods [log()],
    example "tensor_log([1, 0])" => "float64[2] [0.0, -inf]";

    /// The square root.
    tensor_sqrt(x: Data) = Scalar(|args| unary(args, Function::Sqrt)),
    methods [sqrt()],
    example "tensor_sqrt([4, 9])" => "float64[2] [2.0, 3.0]";

    /// The element, or 0 in place of a negative one.
    tensor_relu(x: Data) = Scalar(relu),
    methods [relu()],
    example "tensor_relu([-1, 2])" => "int64[2] [0, 2]";

    /// `1 / (1 + exp(-x))`.
    tensor_sigmoid(x: Data) = Scalar(|args| unary(args, Function::Sigmoid)),
    methods [sigmoid()],
    example "tensor_sigmoid([0, 100])" => "float64[2] [0.5, 1.0]";

    /// The hyperbolic tangent.
    tensor_tanh(x: Data) = Scalar(|args| unary(args, Function::Tanh)),
    methods [tanh()],
    example "tensor_tanh([0, -100])" => "float64[2] [0.0, -1.0]";

    /// The element, raised to `low` and then lowered to `high`. A literal NULL is an open bound.
    tensor_clip(x: Data, low: Data; high: Data) = Scalar(clip),
    methods [clip(low, high)],
    example "tensor_clip([-5, 3, 9], 0, 6)" => "int64[3] [0, 3, 6]";

    /// `value` in place of each NaN. The dtype stays.
    tensor_fill_nan(x: Data, value: Data) = Scalar(fill_nan),
    methods [fill_nan(value)],
    example "tensor_fill_nan(tensor_sqrt([4, -4]), 0)" => "float64[2] [2.0, 0.0]";
}

/// NumPy makes these logical, which is rarely what a sum of masks is meant to be.
fn refuse_booleans(function: Function, dtype: DType) -> Result<()> {
    if dtype == DType::Bool && matches!(function, Function::Add | Function::Sub | Function::Neg | Function::Pow) {
        bail!("this does not apply to bool; use tensor_or, tensor_and or tensor_not, or convert with tensor_cast");
    }
    Ok(())
}

fn unary(args: &Args, function: Function) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = if matches!(function, Function::Neg | Function::Abs) { x.dtype() } else { x.dtype().as_float() };
    refuse_booleans(function, dtype)?;
    apply(function, vec![x.to(working(dtype))?], dtype)
}

fn binary(args: &Args, function: Function) -> Result<Bound> {
    let operands = [Operand::new(args, 0)?, Operand::new(args, 1)?];
    let dtype = if function == Function::Div { meet(&operands)?.as_float() } else { meet(&operands)? };
    refuse_booleans(function, dtype)?;
    let [a, b] = operands;
    let exponent = b.known.as_ref().and_then(|known| known.as_float().ok());
    let power = match exponent.filter(|_| function == Function::Pow && dtype.is_float()) {
        Some(0.5) => Function::Sqrt,
        Some(2.0) => Function::Square,
        Some(3.0) => Function::Cube,
        _ => return apply(function, vec![a.to(working(dtype))?, b.to(working(dtype))?], dtype),
    };
    apply(power, vec![a.to(working(dtype))?], dtype)
}

fn relu(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype();
    apply(Function::Max, vec![x.to(working(dtype))?, Chain::scalar(&Constant::Int(0), working(dtype))?], dtype)
}

fn clip(args: &Args) -> Result<Bound> {
    let (indices, functions): (Vec<_>, Vec<_>) =
        [(1, Function::Max), (2, Function::Min)].into_iter().filter(|&(index, _)| !args.is_null(index)).unzip();
    let operands =
        std::iter::once(0).chain(indices).map(|index| Operand::new(args, index)).collect::<Result<Vec<_>>>()?;
    let dtype = meet(&operands)?;
    let operands = operands.into_iter().map(|operand| operand.to(working(dtype))).collect::<Result<_>>()?;
    element_wise(Formula::Fold(functions), operands, dtype)
}

fn fill_nan(args: &Args) -> Result<Bound> {
    let (x, value) = (Operand::new(args, 0)?, Operand::new(args, 1)?);
    let dtype = x.dtype();
    if !dtype.is_float() {
        return Ok(x.chain.into());
    }
    apply(Function::FillNan, vec![x.to(working(dtype))?, value.to(working(dtype))?], dtype)
}
