//! Vectors of `float32` and of `float64`, with operators, so that a loop is written once for both.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, cast};
use half::{bf16, f16};
use pulp::Simd;

use super::Cell;
use super::vectors::{Vectors, by_lane, lane};

pub(super) trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Simd: Vectors;
    type Cell: Cell;
    type Vector: Pod;
    type Mask: Copy;
    const COUNT: usize = size_of::<Self::Vector>() / size_of::<Self::Cell>();

    fn new(simd: Self::Simd, vector: Self::Vector) -> Self;
    fn simd(self) -> Self::Simd;
    fn vector(self) -> Self::Vector;
    fn splat(simd: Self::Simd, value: f64) -> Self;

    /// Each lane's own number.
    fn numbered(simd: Self::Simd) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;

    /// Our lanes where the mask holds, and else the other's.
    fn or_else(self, mask: Self::Mask, other: Self) -> Self;

    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;

    /// The even lanes of both, and the odd ones.
    fn unzip(self, next: Self) -> [Self; 2];

    // These take the bits of each lane as an unsigned integer.
    fn and_bits(self, other: Self) -> Self;
    fn xor_bits(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn sub_bits(self, other: Self) -> Self;
    fn shl_bits(self, by: u32) -> Self;
    fn shr_bits(self, by: u32) -> Self;

    /// The same number in every lane.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn all(self, value: f64) -> Self {
        Self::splat(self.simd(), value)
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn lane(self, at: usize) -> Self::Cell {
        lane(&[self.vector()], at)
    }

    /// The greater lane or the lesser, or NaN if either is. Of two that are equal it is the other's.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn extreme<const MOST: bool>(self, other: Self) -> Self {
        self.or_else(if MOST { other.lt(self) } else { self.lt(other) }, other).or_else(self.eq(self), self)
    }

    /// What [`Self::permute`] takes to give each lane another's value.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn order(source: impl Fn(usize) -> usize) -> <Self::Simd as Simd>::u32s {
        let words = size_of::<Self::Cell>() / size_of::<u32>();
        by_lane(|at| (source(at / words) * words + at % words) as u32)
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn permute(self, order: <Self::Simd as Simd>::u32s) -> Self {
        Self::new(self.simd(), cast(self.simd().permute(cast(self.vector()), order)))
    }

    /// # Safety
    /// A vector is writable at `target`.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(self, target: *mut Self::Cell) {
        // SAFETY: as the caller promises.
        unsafe { target.cast::<Self::Vector>().write_unaligned(self.vector()) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Singles<S: Vectors>(S, S::f32s);

#[derive(Clone, Copy)]
pub(super) struct Doubles<S: Vectors>(S, S::f64s);

macro_rules! lanes {
    (
        $lanes:ident $cell:ident $vector:ident $mask:ident, $($operator:ident $method:ident $apply:ident)*,
        $splat:ident $lt:ident $le:ident $eq:ident $select:ident $mul_add:ident $sqrt:ident $abs:ident $unzip:ident,
        $($bits:ident $of_bits:ident)*, $($shift:ident $of_shift:ident)*
    ) => {
        $(impl<S: Vectors> $operator for $lanes<S> {
            type Output = Self;

            #[cfg_attr(not(unoptimised), inline(always))]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$apply(self.1, other.1))
            }
        })*

        impl<S: Vectors> Lanes for $lanes<S> {
            type Simd = S;
            type Cell = $cell;
            type Vector = S::$vector;
            type Mask = S::$mask;

            #[cfg_attr(not(unoptimised), inline(always))]
            fn new(simd: S, vector: S::$vector) -> Self {
                Self(simd, vector)
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn simd(self) -> S {
                self.0
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn vector(self) -> S::$vector {
                self.1
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn splat(simd: S, value: f64) -> Self {
                Self(simd, simd.$splat(value as $cell))
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn numbered(simd: S) -> Self {
                Self(simd, by_lane(|at| at as $cell))
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn lt(self, other: Self) -> S::$mask {
                self.0.$lt(self.1, other.1)
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn le(self, other: Self) -> S::$mask {
                self.0.$le(self.1, other.1)
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn eq(self, other: Self) -> S::$mask {
                self.0.$eq(self.1, other.1)
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn or_else(self, mask: S::$mask, other: Self) -> Self {
                Self(self.0, cast(self.0.$select(mask, cast(self.1), cast(other.1))))
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                if S::HAS_FMA { Self(self.0, self.0.$mul_add(self.1, factor.1, term.1)) } else { self * factor + term }
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn sqrt(self) -> Self {
                Self(self.0, self.0.$sqrt(self.1))
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn abs(self) -> Self {
                Self(self.0, self.0.$abs(self.1))
            }

            #[cfg_attr(not(unoptimised), inline(always))]
            fn unzip(self, next: Self) -> [Self; 2] {
                let [even, odd] = self.0.$unzip([self.1, next.1]);
                [Self(self.0, even), Self(self.0, odd)]
            }

            $(#[cfg_attr(not(unoptimised), inline(always))]
            fn $bits(self, other: Self) -> Self {
                Self(self.0, cast(self.0.$of_bits(cast(self.1), cast(other.1))))
            })*

            $(#[cfg_attr(not(unoptimised), inline(always))]
            fn $shift(self, by: u32) -> Self {
                Self(self.0, cast(self.0.$of_shift(cast(self.1), by)))
            })*
        }
    };
}

lanes! {
    Singles f32 f32s m32s, Add add add_f32s Sub sub sub_f32s Mul mul mul_f32s Div div div_f32s,
    splat_f32s less_than_f32s less_than_or_equal_f32s equal_f32s select_u32s mul_add_f32s sqrt_f32s abs_f32s unzip_f32s,
    and_bits and_u32s xor_bits xor_u32s add_bits add_u32s sub_bits sub_u32s, shl_bits shl_u32s shr_bits shr_u32s
}

lanes! {
    Doubles f64 f64s m64s, Add add add_f64s Sub sub sub_f64s Mul mul mul_f64s Div div div_f64s,
    splat_f64s less_than_f64s less_than_or_equal_f64s equal_f64s select_u64s mul_add_f64s sqrt_f64s abs_f64s unzip_f64s,
    and_bits and_u64s xor_bits xor_u64s add_bits add_u64s sub_bits sub_u64s, shl_bits shl_u64s shr_bits shr_u64s
}

impl<S: Vectors> Singles<S> {
    /// The first half of the lanes, and the second.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub fn widened(self) -> [Doubles<S>; 2] {
        let [low, high]: [S::Half; 2] = cast(self.1);
        [Doubles(self.0, self.0.widen_singles(low)), Doubles(self.0, self.0.widen_singles(high))]
    }
}

/// Lanes that hold every value of `T`.
pub(super) trait Loads<T>: Lanes {
    /// # Safety
    /// An element for each lane is readable.
    unsafe fn load(simd: Self::Simd, cells: *const T) -> Self;
}

macro_rules! loads {
    ($($lanes:ident from $cell:ty: |$simd:ident, $cells:ident| $vector:expr;)*) => {$(
        impl<S: Vectors> Loads<$cell> for $lanes<S> {
            #[cfg_attr(not(unoptimised), inline(always))]
            unsafe fn load($simd: S, $cells: *const $cell) -> Self {
                // SAFETY: each reads as many elements as there are lanes.
                Self($simd, unsafe { $vector })
            }
        }
    )*};
}

loads! {
    Singles from f32: |simd, cells| cells.cast::<S::f32s>().read_unaligned();
    Singles from f16: |simd, cells| simd.widen_halves(cells.cast::<S::Half>().read_unaligned());
    Singles from bf16: |simd, cells| simd.widen_brains(cells.cast::<S::Half>().read_unaligned());
    Singles from u8: |simd, cells| simd.widen_bytes(cells);
    Doubles from f64: |simd, cells| cells.cast::<S::f64s>().read_unaligned();
    Doubles from f32: |simd, cells| simd.widen_singles(cells.cast::<S::Half>().read_unaligned());
    Doubles from bf16: |simd, cells| simd.widen_singles(simd.widen_few_brains(cells));
    Doubles from u8: |simd, cells| by_lane(|at| f64::from(cells.add(at).read()));
}

/// An array of `$body` for the numbers of eight vectors. It is spelt out, so that they stay in registers.
macro_rules! each {
    ($k:ident => $body:expr) => {
        each!($k => $body; 0 1 2 3 4 5 6 7)
    };
    ($k:ident => $body:expr; $($number:literal)*) => {
        [$({
            let $k: usize = $number;
            $body
        }),*]
    };
}
pub(super) use each;
