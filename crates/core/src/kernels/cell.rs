//! The Rust types of elements, and dispatch from a dtype to them.

use std::fmt::Debug;

use bytemuck::Pod;

/// An element in memory. Booleans are `u8`, 0 or 1.
pub trait Cell: Pod + Debug + Default + PartialOrd + Send + Sync {}

impl<T: Pod + Debug + Default + PartialOrd + Send + Sync> Cell for T {}

/// Evaluates `$body` with `$T` as the Rust type of a dtype.
macro_rules! with_cell {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::kernels::with_cell!(@ $dtype, $T, $body,
            Bool u8, UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64, Int8 i8, Int16 i16, Int32 i32, Int64 i64,
            BFloat16 half::bf16, Float16 half::f16, Float32 f32, Float64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $cell:ty),*) => {
        match $dtype {
            $($crate::types::DType::$variant => {
                type $T = $cell;
                $body
            })*
        }
    };
}

/// Evaluates `$body` with `$T` as an unsigned integer of a dtype's width. Moving data needs no more.
macro_rules! with_width {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::kernels::with_width!(@ $dtype, $T, $body, 1 u8, 2 u16, 4 u32)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($width:literal $cell:ty),*) => {
        match $dtype.width() {
            $($width => {
                type $T = $cell;
                $body
            })*
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}

pub(crate) use {with_cell, with_width};

/// An `f32` from which a narrower float rounds as it would from the value itself: of two neighbours, the odd one.
#[inline(always)]
pub(super) fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let mut bits = nearest.to_bits();
    if nearest.is_finite() && f64::from(nearest) != value && bits & 1 == 0 {
        bits = if f64::from(nearest).abs() > value.abs() { bits - 1 } else { bits + 1 };
    }
    f32::from_bits(bits)
}
