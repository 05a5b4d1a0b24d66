//! Functions of one to three elements, over whole tiles.

use bytemuck::{cast_slice, cast_slice_mut};

use super::math::{double, single};
use super::{Cell, Isa, with_width};
use crate::types::DType;

/// Reads a tile of each operand and writes one of results. It gives false if any result has no value in its dtype.
pub type Kernel = fn(Isa, [&[u8]; 3], &mut [u8]) -> bool;

/// The operands of a function have one dtype, but for the condition of `Where`, which comes first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    Where,
    Neg,
    Abs,
    Square,
    Cube,
    Sqrt,
    Exp,
    Log,
    Sigmoid,
    Tanh,
    IsNan,
    FillNan,
}

#[inline(always)]
fn unary<T: Cell, R: Cell>(isa: Isa, [a, ..]: [&[u8]; 3], out: &mut [u8], f: impl Fn(T) -> (R, bool)) -> bool {
    let (a, out) = (cast_slice::<_, T>(a), cast_slice_mut::<_, R>(out));
    isa.run(
        #[inline(always)]
        move || {
            let mut all_fit = true;
            for (out, &a) in out.iter_mut().zip(a) {
                let fits;
                (*out, fits) = f(a);
                all_fit &= fits;
            }
            all_fit
        },
    )
}

#[inline(always)]
fn binary<T: Cell, R: Cell>(isa: Isa, [a, b, _]: [&[u8]; 3], out: &mut [u8], f: impl Fn(T, T) -> (R, bool)) -> bool {
    let (a, b, out) = (cast_slice::<_, T>(a), cast_slice::<_, T>(b), cast_slice_mut::<_, R>(out));
    isa.run(
        #[inline(always)]
        move || {
            let mut all_fit = true;
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                let fits;
                (*out, fits) = f(a, b);
                all_fit &= fits;
            }
            all_fit
        },
    )
}

fn choose<T: Cell>(isa: Isa, [mask, a, b]: [&[u8]; 3], out: &mut [u8]) -> bool {
    let (a, b, out) = (cast_slice::<_, T>(a), cast_slice::<_, T>(b), cast_slice_mut::<_, T>(out));
    isa.run(
        #[inline(always)]
        move || {
            for (((out, &keep), &a), &b) in out.iter_mut().zip(mask).zip(a).zip(b) {
                *out = std::hint::select_unpredictable(keep != 0, a, b);
            }
        },
    );
    true
}

/// A [`Kernel`] from an expression of elements of type `$T`. After `checked`, it also says whether the result fits.
macro_rules! kernel {
    ($T:ty, checked |$a:ident| $body:expr) => {
        |isa, tiles, out| unary(isa, tiles, out, #[inline(always)] |$a: $T| $body)
    };
    ($T:ty, checked |$a:ident, $b:ident| $body:expr) => {
        |isa, tiles, out| binary(isa, tiles, out, #[inline(always)] |$a: $T, $b: $T| $body)
    };
    ($T:ty, |$($operand:ident),+| $body:expr) => {
        kernel!($T, checked |$($operand),+| ($body, true))
    };
    ($T:ty, $math:ident::$function:ident) => {
        |isa, tiles, out| {
            let kernel: Kernel = match isa.has_fma() {
                true => kernel!($T, |a| $math::$function::<true>(a)),
                false => kernel!($T, |a| $math::$function::<false>(a)),
            };
            kernel(isa, tiles, out)
        }
    };
}

macro_rules! comparisons {
    ($function:expr, $T:ty) => {
        match $function {
            Function::Eq => kernel!($T, |a, b| u8::from(a == b)),
            Function::Ne => kernel!($T, |a, b| u8::from(a != b)),
            Function::Lt => kernel!($T, |a, b| u8::from(a < b)),
            Function::Le => kernel!($T, |a, b| u8::from(a <= b)),
            _ => return None,
        }
    };
}

macro_rules! floats {
    ($function:expr, $T:ty, $math:ident) => {
        match $function {
            Function::Add => kernel!($T, |a, b| a + b),
            Function::Sub => kernel!($T, |a, b| a - b),
            Function::Mul => kernel!($T, |a, b| a * b),
            Function::Div => kernel!($T, |a, b| a / b),
            Function::Pow => kernel!($T, |a, b| a.powf(b)),
            Function::Min => kernel!($T, |a, b| if (a < b) | a.is_nan() { a } else { b }),
            Function::Max => kernel!($T, |a, b| if (a > b) | a.is_nan() { a } else { b }),
            Function::Neg => kernel!($T, |a| -a),
            Function::Abs => kernel!($T, |a| a.abs()),
            Function::Square => kernel!($T, |a| a * a),
            Function::Cube => kernel!($T, |a| a * a * a),
            Function::Sqrt => kernel!($T, |a| a.sqrt()),
            Function::Exp => kernel!($T, $math::exp),
            Function::Log => kernel!($T, $math::log),
            Function::Sigmoid => kernel!($T, $math::sigmoid),
            Function::Tanh => kernel!($T, $math::tanh),
            Function::IsNan => kernel!($T, |a| u8::from(a.is_nan())),
            Function::FillNan => kernel!($T, |a, b| if a.is_nan() { b } else { a }),
            other => comparisons!(other, $T),
        }
    };
}

/// `$Wide` holds any product. Overflow is found by comparisons, because the processor's flags do not vectorise.
macro_rules! integers {
    ($function:expr, $T:ty, $Wide:ty) => {{
        const ZERO: $T = 0;
        match $function {
            Function::Add => kernel!($T, checked | a, b | (a.wrapping_add(b), (a.wrapping_add(b) < a) == (b < ZERO))),
            Function::Sub => kernel!($T, checked | a, b | (a.wrapping_sub(b), (a.wrapping_sub(b) > a) == (b < ZERO))),
            Function::Mul => kernel!(
                $T,
                checked | a,
                b | {
                    let product = <$Wide>::from(a) * <$Wide>::from(b);
                    (product as $T, <$Wide>::from(product as $T) == product)
                }
            ),
            Function::Pow => kernel!(
                $T,
                checked | a,
                b | {
                    // Any base but -1, 0 and 1 overflows by the 64th power, and for those only the parity counts.
                    let exponent = if b > 65 { 64 + b % 2 } else { b };
                    a.checked_pow(exponent as u32).filter(|_| b >= ZERO).map_or((0, false), |power| (power, true))
                }
            ),
            Function::Min => kernel!($T, |a, b| a.min(b)),
            Function::Max => kernel!($T, |a, b| a.max(b)),
            Function::Neg => kernel!($T, checked | a | (a.wrapping_neg(), a.checked_neg().is_some())),
            Function::Abs => kernel!(
                $T,
                checked | a | if a < ZERO { (a.wrapping_neg(), a.checked_neg().is_some()) } else { (a, true) }
            ),
            other => comparisons!(other, $T),
        }
    }};
}

impl Function {
    pub fn result(self, operands: DType) -> DType {
        if matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::IsNan) { DType::Bool } else { operands }
    }

    /// `None` for a float function of integers, and for arithmetic in `float16`.
    #[allow(clippy::absurd_extreme_comparisons, reason = "signed and unsigned integers share their code")]
    pub fn kernel(self, operands: DType) -> Option<Kernel> {
        Some(match operands {
            _ if self == Self::Where => with_width!(operands, T => choose::<T>),
            DType::Float16 => return None,
            DType::Float32 => floats!(self, f32, single),
            DType::Float64 => floats!(self, f64, double),
            DType::Bool | DType::UInt8 => integers!(self, u8, u16),
            DType::UInt16 => integers!(self, u16, u32),
            DType::UInt32 => integers!(self, u32, u64),
            DType::UInt64 => integers!(self, u64, u128),
            DType::Int8 => integers!(self, i8, i16),
            DType::Int16 => integers!(self, i16, i32),
            DType::Int32 => integers!(self, i32, i64),
            DType::Int64 => integers!(self, i64, i128),
        })
    }
}
