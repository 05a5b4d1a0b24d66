//! Trigonometry, activations, rounding and remainders, element by element.

use std::f64::consts::PI;

use super::broadcast::{apply, mapped};
use super::operands::{Operand, meet, working};
use super::{Args, Bound};
use crate::eval::{Chain, Formula};
use crate::kernels::{Function, Special};
use crate::types::{Constant, DType};
use crate::{Result, bail};

ops! {
    /// The sine of an angle in radians.
    tensor_sin(x: Data) = Scalar(|args| of_floats(args, Special::Sin)),
    methods [sin()],
    example "tensor_sin([0, 1.5707963267948966])" => "float64[2] [0.0, 1.0]";

    /// The cosine of an angle in radians.
    tensor_cos(x: Data) = Scalar(|args| of_floats(args, Special::Cos)),
    methods [cos()],
    example "tensor_cos([0, 3.141592653589793])" => "float64[2] [1.0, -1.0]";

    /// The tangent of an angle in radians.
    tensor_tan(x: Data) = Scalar(|args| of_floats(args, Special::Tan)),
    methods [tan()],
    example "tensor_tan([0, 1e-20])" => "float64[2] [0.0, 1e-20]";

    /// The angle in radians that has this sine.
    tensor_asin(x: Data) = Scalar(|args| of_floats(args, Special::Asin)),
    methods [asin()],
    example "tensor_asin([0, 1])" => "float64[2] [0.0, 1.5707963267948966]";

    /// The angle in radians that has this cosine.
    tensor_acos(x: Data) = Scalar(|args| of_floats(args, Special::Acos)),
    methods [acos()],
    example "tensor_acos([1, -1])" => "float64[2] [0.0, 3.141592653589793]";

    /// The angle in radians that has this tangent.
    tensor_atan(x: Data) = Scalar(|args| of_floats(args, Special::Atan)),
    methods [atan()],
    example "tensor_atan([0.0, 1e100])" => "float64[2] [0.0, 1.5707963267948966]";

    /// The angle in radians of the point (`x`, `y`), from minus to plus pi.
    tensor_atan2(y: Data, x: Data) = Scalar(atan2),
    methods [atan2(x)],
    example "tensor_atan2([0, 1], [-1, 0])" => "float64[2] [3.141592653589793, 1.5707963267948966]";

    /// An angle in degrees, as radians.
    tensor_radians(x: Data) = Scalar(|args| times(args, PI / 180.0)),
    methods [radians()],
    example "tensor_radians([0, 180])" => "float64[2] [0.0, 3.141592653589793]";

    /// An angle in radians, as degrees.
    tensor_degrees(x: Data) = Scalar(|args| times(args, 180.0 / PI)),
    methods [degrees()],
    example "tensor_degrees([0, 3.141592653589793])" => "float64[2] [0.0, 180.0]";

    /// `log(1 + x)`, with all its digits near 0.
    tensor_log1p(x: Data) = Scalar(|args| of_floats(args, Special::Log1p)),
    methods [log1p()],
    example "tensor_log1p([1e-20, -1])" => "float64[2] [1e-20, -inf]";

    /// `exp(x) - 1`, with all its digits near 0.
    tensor_expm1(x: Data) = Scalar(|args| of_floats(args, Special::Expm1)),
    methods [expm1()],
    example "tensor_expm1([1e-20, -1000])" => "float64[2] [1e-20, -1.0]";

    /// The element times the normal distribution's share below it. This is the exact form, with `erf`.
    tensor_gelu(x: Data) = Scalar(|args| of_floats(args, Special::Gelu)),
    methods [gelu()],
    example "tensor_gelu([0, 10])" => "float64[2] [0.0, 10.0]";

    /// The element times its sigmoid.
    tensor_silu(x: Data) = Scalar(|args| of_floats(args, Special::Silu)),
    methods [silu()],
    example "tensor_silu([0, 100])" => "float64[2] [0.0, 100.0]";

    /// The greatest whole number that is not above the element. The dtype stays.
    tensor_floor(x: Data) = Scalar(|args| whole(args, Special::Floor)),
    methods [floor()],
    example "tensor_floor([1.5, -1.5])" => "float64[2] [1.0, -2.0]";

    /// The least whole number that is not below the element. The dtype stays.
    tensor_ceil(x: Data) = Scalar(|args| whole(args, Special::Ceil)),
    methods [ceil()],
    example "tensor_ceil([1.5, -1.5])" => "float64[2] [2.0, -1.0]";

    /// Rounds to `decimals` places, by default none, and a half to the even side. The dtype stays.
    tensor_round(x: Data; decimals: Constant) = Scalar(round),
    methods [round(), round_to(decimals)],
    example "tensor_round([0.5, 1.5, 2.6])" => "float64[3] [0.0, 2.0, 3.0]";

    /// -1, 0 or 1, or NaN for NaN. The dtype stays.
    tensor_sign(x: Data) = Scalar(sign),
    methods [sign()],
    example "tensor_sign([-7, 0, 2])" => "int64[3] [-1, 0, 1]";

    /// The remainder of `a / b`, with the sign of `b`. Between integers, a `b` of 0 is an error.
    tensor_mod(a: Data, b: Data) = Scalar(modulo),
    methods [modulo(other)],
    example "tensor_mod([-70, 370], 360)" => "int64[2] [290, 10]";
}

fn of_floats(args: &Args, function: Special) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype().as_float();
    apply(Function::Special(function), vec![x.to(working(dtype))?], dtype)
}

fn atan2(args: &Args) -> Result<Bound> {
    let operands = [Operand::new(args, 0)?, Operand::new(args, 1)?];
    let (dtype, [y, x]) = (meet(&operands)?.as_float(), operands);
    apply(Function::Special(Special::Atan2), vec![y.to(working(dtype))?, x.to(working(dtype))?], dtype)
}

fn times(args: &Args, factor: f64) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype().as_float();
    apply(Function::Mul, vec![x.to(working(dtype))?, Chain::scalar(&Constant::Float(factor), working(dtype))?], dtype)
}

fn whole(args: &Args, function: Special) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    if x.dtype().is_float() { of_floats(args, function) } else { Ok(x.chain.into()) }
}

/// As NumPy does it: scaled, rounded and scaled back.
fn round(args: &Args) -> Result<Bound> {
    let (x, decimals) = (Operand::new(args, 0)?, if args.is_null(1) { 0 } else { args.constant(1).as_int()? });
    let (dtype, working) = (x.dtype(), working(x.dtype()));
    match decimals {
        _ if !(-22..=22).contains(&decimals) => bail!("'decimals' is from -22 to 22, not {decimals}"),
        ..0 if !dtype.is_float() => bail!("to round integers to tens or more, convert them to floats with tensor_cast"),
        _ if decimals == 0 || !dtype.is_float() => return whole(args, Special::Round),
        _ => {}
    }
    let power = Chain::scalar(&Constant::Float(10f64.powi(decimals.abs() as i32)), working)?;
    if decimals > 0 {
        return apply(Function::Special(Special::RoundFiner), vec![x.to(working)?, power], dtype);
    }
    let scaled = mapped(Formula::Apply(Function::Div), vec![x.to(working)?, power.clone()], working)?;
    let rounded = mapped(Formula::Apply(Function::Special(Special::Round)), vec![scaled], working)?;
    apply(Function::Mul, vec![rounded, power], dtype)
}

fn sign(args: &Args) -> Result<Bound> {
    let x = Operand::new(args, 0)?;
    let dtype = x.dtype();
    apply(Function::Sign, vec![x.to(working(dtype))?], dtype)
}

fn modulo(args: &Args) -> Result<Bound> {
    let operands = [Operand::new(args, 0)?, Operand::new(args, 1)?];
    let (dtype, [a, b]) = (meet(&operands)?, operands);
    if dtype == DType::Bool {
        bail!("this does not apply to bool; convert with tensor_cast");
    }
    apply(Function::Mod, vec![a.to(working(dtype))?, b.to(working(dtype))?], dtype)
}
