//! Converts between dtypes, a tile at a time, by way of four wide types. That takes 13 loops in and 52 out, where
//! converting each pair directly would take 169.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::cell::rounded_to_odd;
use super::map::unary;
use super::{Cell, Pacer, halves, with_cell};
use crate::types::DType;

const TILE: usize = 512;

/// What becomes of a fraction that is converted to an integer, or of a number other than 0 and 1 made a boolean.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rounding {
    /// It is cut towards zero, or counts as true, as in NumPy.
    Allowed,
    /// It does not fit.
    Refused,
    /// As `Allowed`; and a number too large for a float becomes infinite, as in arithmetic.
    Overflowing,
}

/// Converts the elements in `source` and writes them all to `target`. Both are bytes, aligned for their dtypes.
///
/// The error is the position of the first element that does not fit.
pub fn convert(
    pacer: &Pacer,
    (from, source): (DType, &[u8]),
    (to, target): (DType, &mut [u8]),
    rounding: Rounding,
) -> Result<(), usize> {
    assert_eq!(source.len() / from.width(), target.len() / to.width());
    if source.is_empty() {
        return Ok(());
    }
    match from {
        DType::Float16 if to == DType::Float32 => {
            halves::widen(pacer, cast_slice(source), cast_slice_mut(target));
            Ok(())
        }
        DType::Int64 => narrow_tile::<i64>(pacer, cast_slice(source), to, target, rounding),
        DType::UInt64 => narrow_tile::<u64>(pacer, cast_slice(source), to, target, rounding),
        DType::Float32 => narrow_tile::<f32>(pacer, cast_slice(source), to, target, rounding),
        DType::Float64 => narrow_tile::<f64>(pacer, cast_slice(source), to, target, rounding),
        _ => with_cell!(from, S => widen_tiles::<S>(pacer, cast_slice(source), to, target, rounding)),
    }
}

fn widen_tiles<S: Widen>(
    pacer: &Pacer,
    source: &[S],
    to: DType,
    target: &mut [u8],
    rounding: Rounding,
) -> Result<(), usize> {
    if to == S::Wide::DTYPE {
        return write_all(
            pacer,
            source,
            target,
            #[inline(always)]
            |cell| (cell.widen(), true),
        );
    }
    let mut wide = [S::Wide::default(); TILE];
    for (tile, (source, target)) in source.chunks(TILE).zip(target.chunks_mut(TILE * to.width())).enumerate() {
        let wide = &mut wide[..source.len()];
        S::widen_all(pacer, source, wide);
        narrow_tile(pacer, wide, to, target, rounding).map_err(|position| tile * TILE + position)?;
    }
    Ok(())
}

#[inline(never)]
fn narrow_tile<W: Wide>(
    pacer: &Pacer,
    wide: &[W],
    to: DType,
    target: &mut [u8],
    rounding: Rounding,
) -> Result<(), usize> {
    if rounding == Rounding::Refused && !to.is_float() {
        let whole = |value: f64| if to == DType::Bool { value == 0.0 || value == 1.0 } else { value.fract() == 0.0 };
        wide.iter().position(|value| !whole(value.to_f64())).map_or(Ok(()), Err)?;
    }
    if to == DType::Bool {
        return write_all(pacer, wide, target, |value| (u8::from(value != W::default()), true));
    }
    if (W::DTYPE, to) == (DType::Float32, DType::Float16) {
        halves::narrow(pacer, cast_slice(wide), cast_slice_mut(target));
        let overflow = || halves::first_overflow(pacer, cast_slice(wide), cast_slice(target));
        return (rounding != Rounding::Overflowing).then(overflow).flatten().map_or(Ok(()), Err);
    }
    let outcome = with_cell!(to, T => write_all(pacer, wide, target, W::narrow::<T>));
    if rounding == Rounding::Overflowing && to.is_float() { Ok(()) } else { outcome }
}

#[inline(always)]
fn write_all<W: Cell, T: Cell>(
    pacer: &Pacer,
    wide: &[W],
    target: &mut [u8],
    narrow: impl Fn(W) -> (T, bool) + Copy,
) -> Result<(), usize> {
    let all_fit = unary(
        pacer,
        [cast_slice(wide); 3],
        target,
        #[inline(always)]
        move |value| (narrow(value).0, !narrow(value).1),
    );
    if all_fit { Ok(()) } else { Err(wide.iter().take_while(|&&value| narrow(value).1).count()) }
}

trait Widen: Cell {
    type Wide: Wide;
    fn widen(self) -> Self::Wide;

    fn widen_all(pacer: &Pacer, source: &[Self], wide: &mut [Self::Wide]) {
        pacer.isa.run(
            #[inline(always)]
            || wide.iter_mut().zip(source).for_each(|(wide, cell)| *wide = cell.widen()),
        );
    }
}

impl Widen for f16 {
    type Wide = f32;

    fn widen(self) -> f32 {
        self.to_f32()
    }

    fn widen_all(pacer: &Pacer, source: &[Self], wide: &mut [f32]) {
        halves::widen(pacer, source, wide);
    }
}

trait Wide: Cell {
    const DTYPE: DType;
    fn narrow<T: Narrow>(self) -> (T, bool);
    fn to_f64(self) -> f64;
}

/// Each method gives the converted value, and whether it fits.
trait Narrow: Cell {
    fn of_i64(value: i64) -> (Self, bool);
    fn of_u64(value: u64) -> (Self, bool);
    fn of_f64(value: f64) -> (Self, bool);

    #[inline(always)]
    fn of_f32(value: f32) -> (Self, bool) {
        Self::of_f64(value.into())
    }
}

macro_rules! widen {
    ($($cell:ty => $wide:ty | $widen:expr,)*) => {
        $(impl Widen for $cell {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                $widen(self)
            }
        })*
    };
}

/// A `bfloat16` is the upper half of a `float32`.
#[inline(always)]
pub(super) fn widen_brain(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

// `f32` holds every integer of up to 16 bits, and vectorises where 64-bit integers do not.
widen! {
    u8 => f32 | f32::from, u16 => f32 | f32::from, i8 => f32 | f32::from, i16 => f32 | f32::from,
    u32 => f64 | f64::from, i32 => f64 | f64::from, u64 => u64 | u64::from, i64 => i64 | i64::from,
    f32 => f32 | f32::from, f64 => f64 | f64::from, bf16 => f32 | widen_brain,
}

macro_rules! wide {
    ($($wide:ty => $dtype:ident $method:ident,)*) => {
        $(impl Wide for $wide {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn narrow<T: Narrow>(self) -> (T, bool) {
                T::$method(self)
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        })*
    };
}

wide! { i64 => Int64 of_i64, u64 => UInt64 of_u64, f32 => Float32 of_f32, f64 => Float64 of_f64, }

macro_rules! narrow_to_integer {
    ($($cell:ty),*) => {
        $(impl Narrow for $cell {
            #[inline(always)]
            fn of_i64(value: i64) -> (Self, bool) {
                (value as Self, Self::try_from(value).is_ok())
            }

            #[inline(always)]
            fn of_u64(value: u64) -> (Self, bool) {
                (value as Self, Self::try_from(value).is_ok())
            }

            #[inline(always)]
            fn of_f64(value: f64) -> (Self, bool) {
                // Both bounds are zero or powers of two, so `f64` holds them exactly.
                let (lowest, past_highest) = (Self::MIN as f64, (Self::MAX as u128 + 1) as f64);
                let whole = value.trunc();
                let fits = whole >= lowest && whole < past_highest;
                let safe = if fits { whole } else { 0.0 };
                // SAFETY: `safe` is a whole number within the type's range.
                (unsafe { safe.to_int_unchecked() }, fits)
            }
        })*
    };
}

narrow_to_integer!(u8, u16, u32, u64, i8, i16, i32, i64);

macro_rules! narrow_to_float {
    ($($cell:ty),*) => {
        $(impl Narrow for $cell {
            #[inline(always)]
            fn of_i64(value: i64) -> (Self, bool) {
                (value as Self, true)
            }

            #[inline(always)]
            fn of_u64(value: u64) -> (Self, bool) {
                (value as Self, true)
            }

            #[inline(always)]
            fn of_f64(value: f64) -> (Self, bool) {
                (value as Self, (value as Self).is_finite() == value.is_finite())
            }

            #[inline(always)]
            fn of_f32(value: f32) -> (Self, bool) {
                (value.into(), true)
            }
        })*
    };
}

narrow_to_float!(f32, f64);

impl Narrow for f16 {
    #[inline(always)]
    fn of_i64(value: i64) -> (Self, bool) {
        Self::of_f32(value as f32)
    }

    #[inline(always)]
    fn of_u64(value: u64) -> (Self, bool) {
        Self::of_f32(value as f32)
    }

    #[inline(always)]
    fn of_f64(value: f64) -> (Self, bool) {
        let half = f16::from_f32_const(rounded_to_odd(value));
        (half, half.is_finite() == value.is_finite())
    }

    #[inline(always)]
    fn of_f32(value: f32) -> (Self, bool) {
        let half = f16::from_f32_const(value);
        (half, half.is_finite() == value.is_finite())
    }
}

impl Narrow for bf16 {
    #[inline(always)]
    fn of_i64(value: i64) -> (Self, bool) {
        Self::of_f64(value as f64)
    }

    #[inline(always)]
    fn of_u64(value: u64) -> (Self, bool) {
        Self::of_f64(value as f64)
    }

    #[inline(always)]
    fn of_f64(value: f64) -> (Self, bool) {
        let narrow = Self::of_f32(rounded_to_odd(value)).0;
        (narrow, narrow.is_finite() == value.is_finite())
    }

    #[inline(always)]
    fn of_f32(value: f32) -> (Self, bool) {
        // The carry rounds to the nearest, and from a tie to the even one.
        let bits = value.to_bits();
        let rounded = if value.is_nan() { bits | 1 << 22 } else { bits + 0x7fff + (bits >> 16 & 1) };
        (Self::from_bits((rounded >> 16) as u16), f32::from_bits(rounded).is_finite() == value.is_finite())
    }
}
