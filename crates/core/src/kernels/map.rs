//! Functions of one to three elements, over whole tiles. The [`Machine`](super::Machine) has the arithmetic of floats.

use std::ops::BitOr;

use bytemuck::{cast_slice, cast_slice_mut};

use super::pacer::CHUNK;
use super::special::modulo;
use super::{Cell, Pacer, Special, with_width};
use crate::types::DType;

/// Reads a tile of each operand and writes one of results. It gives false if any result has no value in its dtype.
///
/// An operand that is the same throughout may be just [`CHUNK`] elements.
pub type Kernel = fn(&Pacer, [&[u8]; 3], &mut [u8]) -> bool;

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
    Sign,
    /// With the sign of the divisor.
    Mod,
    Special(Special),
}

/// Whether a result has no value in its dtype. The default says that it has one.
pub(super) trait Flaw: Copy + Default + PartialEq + BitOr<Output = Self> {}

impl<T: Copy + Default + PartialEq + BitOr<Output = T>> Flaw for T {}

/// Writes what `f` gives for each element of `out`. `f` gets a chunk's first position, and a position in the chunk.
#[inline(always)]
fn fill<R: Cell, K: Flaw>(pacer: &Pacer, out: &mut [u8], width: usize, f: impl Fn(usize, usize) -> (R, K)) -> bool {
    let out = cast_slice_mut::<_, R>(out);
    let (len, cells) = (out.len(), out.as_mut_ptr());
    pacer.isa.run(
        #[inline(always)]
        move || {
            let mut flaws = K::default();
            pacer.chunks(
                len,
                [CHUNK, width.max(size_of::<R>())],
                #[inline(always)]
                |chunk| {
                    for at in 0..chunk.len() {
                        let (value, flaw) = f(chunk.start, at);
                        // SAFETY: chunks lie inside `out`.
                        unsafe { cells.add(chunk.start + at).write(value) };
                        flaws = flaws | flaw;
                    }
                },
            );
            flaws == K::default()
        },
    )
}

/// An element for each of the result's, or one chunk that stands for every chunk.
#[derive(Clone, Copy)]
struct Operand<'a, T> {
    cells: &'a [T],
    /// Clears a chunk's position if there is only one.
    mask: usize,
}

impl<'a, T: Cell> Operand<'a, T> {
    /// For a result of elements `R`.
    #[inline(always)]
    fn new<R>(tile: &'a [u8], out: &[u8]) -> Self {
        let (cells, count) = (cast_slice(tile), out.len() / size_of::<R>());
        assert!(cells.len() == count || cells.len() == CHUNK);
        Self { cells, mask: if cells.len() == count { usize::MAX } else { 0 } }
    }

    /// # Safety
    /// The positions are those that [`fill`] gives for the result.
    #[inline(always)]
    unsafe fn get(self, chunk: usize, at: usize) -> T {
        // SAFETY: their sum is a position of the result, and `at` is less than `CHUNK`.
        unsafe { *self.cells.get_unchecked((chunk & self.mask) + at) }
    }
}

#[inline(always)]
pub(super) fn unary<T: Cell, R: Cell, K: Flaw>(
    pacer: &Pacer,
    [a, ..]: [&[u8]; 3],
    out: &mut [u8],
    f: impl Fn(T) -> (R, K),
) -> bool {
    let a = Operand::new::<R>(a, out);
    // SAFETY: the positions are from `fill`.
    fill(
        pacer,
        out,
        size_of::<T>(),
        #[inline(always)]
        move |chunk, at| f(unsafe { a.get(chunk, at) }),
    )
}

#[inline(always)]
pub(super) fn binary<T: Cell, R: Cell, K: Flaw>(
    pacer: &Pacer,
    [a, b, _]: [&[u8]; 3],
    out: &mut [u8],
    f: impl Fn(T, T) -> (R, K),
) -> bool {
    let (a, b) = (Operand::new::<R>(a, out), Operand::new::<R>(b, out));
    // SAFETY: the positions are from `fill`.
    fill(
        pacer,
        out,
        size_of::<T>(),
        #[inline(always)]
        move |chunk, at| unsafe { f(a.get(chunk, at), b.get(chunk, at)) },
    )
}

fn choose<T: Cell>(pacer: &Pacer, [mask, a, b]: [&[u8]; 3], out: &mut [u8]) -> bool {
    let (mask, a, b) = (Operand::<u8>::new::<T>(mask, out), Operand::<T>::new::<T>(a, out), Operand::new::<T>(b, out));
    fill(
        pacer,
        out,
        size_of::<T>(),
        #[inline(always)]
        move |chunk, at| {
            // SAFETY: the positions are from `fill`.
            let (keep, a, b) = unsafe { (mask.get(chunk, at), a.get(chunk, at), b.get(chunk, at)) };
            (std::hint::select_unpredictable(keep != 0, a, b), false)
        },
    )
}

/// A [`Kernel`] from an expression of elements of type `$T`. After `checked`, it also gives a [`Flaw`].
macro_rules! kernel {
    ($T:ty, checked |$a:ident| $body:expr) => {
        |pacer, tiles, out| unary(pacer, tiles, out, #[inline(always)] |$a: $T| $body)
    };
    ($T:ty, checked |$a:ident, $b:ident| $body:expr) => {
        |pacer, tiles, out| binary(pacer, tiles, out, #[inline(always)] |$a: $T, $b: $T| $body)
    };
    ($T:ty, |$($operand:ident),+| $body:expr) => {
        kernel!($T, checked |$($operand),+| ($body, false))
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
    ($function:expr, $T:ty) => {
        match $function {
            Function::Pow => kernel!($T, |a, b| a.powf(b)),
            Function::Sign => {
                kernel!($T, |a| if a.is_nan() { a } else { <$T>::from(i8::from(a > 0.0) - i8::from(a < 0.0)) })
            }
            Function::Mod => kernel!($T, |a, b| modulo(a.into(), b.into()) as $T),
            Function::Special(special) => special.kernel::<$T>(),
            Function::IsNan => kernel!($T, |a| u8::from(a.is_nan())),
            other => comparisons!(other, $T),
        }
    };
}

/// Products of 64 bits. Only those of factors that fit `$Half` vectorise, so they are tried first.
macro_rules! long_products {
    ($T:ty, $Half:ty) => {
        |pacer, tiles, out| {
            let excess = |factor: $T| factor.wrapping_sub(<$Half>::MIN.into()) >> <$Half>::BITS;
            let short = |factor: $T| <$T>::from(factor as $Half);
            binary(
                pacer,
                tiles,
                out,
                #[inline(always)]
                |a: $T, b: $T| (short(a).wrapping_mul(short(b)), excess(a) | excess(b)),
            ) || binary(
                pacer,
                tiles,
                out,
                #[inline(always)]
                |a: $T, b: $T| a.overflowing_mul(b),
            )
        }
    };
}

/// `$Wide` holds any product. Overflow is found by arithmetic, because the processor's flags do not vectorise.
macro_rules! integers {
    ($function:expr, $T:ty, $Wide:ty) => {{
        const ZERO: $T = 0;
        match $function {
            Function::Add => kernel!($T, checked | a, b | (a.wrapping_add(b), (a.wrapping_add(b) < a) != (b < ZERO))),
            Function::Sub => kernel!($T, checked | a, b | (a.wrapping_sub(b), (a.wrapping_sub(b) > a) != (b < ZERO))),
            Function::Mul => kernel!(
                $T,
                checked | a,
                b | {
                    let product = <$Wide>::from(a) * <$Wide>::from(b);
                    (product as $T, ((product ^ <$Wide>::from(product as $T)) >> <$T>::BITS) as $T)
                }
            ),
            Function::Pow => kernel!(
                $T,
                checked | a,
                b | {
                    // Any base but -1, 0 and 1 overflows by the 64th power, and for those only the parity counts.
                    let exponent = if b > 65 { 64 + b % 2 } else { b };
                    a.checked_pow(exponent as u32).filter(|_| b >= ZERO).map_or((0, true), |power| (power, false))
                }
            ),
            Function::Sign => kernel!($T, |a| <$T>::from(a > ZERO).wrapping_sub(<$T>::from(a < ZERO))),
            Function::Mod => kernel!(
                $T,
                checked | a,
                b | match a.checked_rem(b) {
                    Some(rest) if rest != ZERO && (rest < ZERO) != (b < ZERO) => (rest + b, false),
                    rest => (rest.unwrap_or(ZERO), b == ZERO),
                }
            ),
            Function::Min => kernel!($T, |a, b| a.min(b)),
            Function::Max => kernel!($T, |a, b| a.max(b)),
            Function::Neg => kernel!($T, checked | a | (a.wrapping_neg(), a.checked_neg().is_none())),
            Function::Abs => kernel!(
                $T,
                checked | a | if a < ZERO { (a.wrapping_neg(), a.checked_neg().is_none()) } else { (a, false) }
            ),
            other => comparisons!(other, $T),
        }
    }};
}

impl Function {
    pub fn result(self, operands: DType) -> DType {
        if matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::IsNan) { DType::Bool } else { operands }
    }

    /// `None` for a float function of integers, and for the arithmetic of floats.
    #[allow(clippy::absurd_extreme_comparisons, reason = "signed and unsigned integers share their code")]
    pub fn kernel(self, operands: DType) -> Option<Kernel> {
        Some(match operands {
            _ if self == Self::Where => with_width!(operands, T => choose::<T>),
            DType::Float16 | DType::BFloat16 => return None,
            DType::Float32 => floats!(self, f32),
            DType::Float64 => floats!(self, f64),
            DType::Bool | DType::UInt8 => integers!(self, u8, u16),
            DType::UInt16 => integers!(self, u16, u32),
            DType::UInt32 => integers!(self, u32, u64),
            DType::UInt64 if self == Self::Mul => long_products!(u64, u32),
            DType::Int64 if self == Self::Mul => long_products!(i64, i32),
            DType::UInt64 => integers!(self, u64, u128),
            DType::Int8 => integers!(self, i8, i16),
            DType::Int16 => integers!(self, i16, i32),
            DType::Int32 => integers!(self, i32, i64),
            DType::Int64 => integers!(self, i64, i128),
        })
    }
}
