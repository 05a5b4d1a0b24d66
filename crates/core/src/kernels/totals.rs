//! The kinds of running total, and the few dtypes in which each takes its terms.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use bytemuck::cast_slice;

use super::Pacer;
use super::fold::reducer;
use super::order::{Key, Ordered};
use super::partials::compensated;
use super::reducer::{Fold, Reducer};
use super::runs::{self, Ranked};
use super::vectors::Vectors;
use crate::types::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Total {
    Sum,
    /// A sum of products, of which a few may be added in their own dtype.
    Products,
    /// The sum of squares.
    Squares,
    /// The sample variance, in one pass.
    Variance,
    /// The variance of the terms that are not NaN: that of a population, or of a sample.
    VarianceOfPresent {
        is_population: bool,
    },
    Min,
    Max,
    ArgMin,
    ArgMax,
}

impl Total {
    pub fn is_position(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }

    /// The term that changes no total.
    pub fn neutral(self) -> f64 {
        match self {
            Self::Min | Self::ArgMin => f64::INFINITY,
            Self::Max | Self::ArgMax => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }

    /// The reducer for elements of `dtype`, and the dtype to which they must be converted first.
    pub fn reducer(self, dtype: DType) -> (&'static dyn Reducer, DType) {
        use DType::{Bool, Float32, Float64, Int64, UInt8, UInt64};
        macro_rules! by_order {
            ($fold:ident, $most:literal) => {
                match dtype.comparable() {
                    Float32 => (reducer::<$fold<f32, $most>, _>(), Float32),
                    Float64 => (reducer::<$fold<f64, $most>, _>(), Float64),
                    Int64 => (reducer::<$fold<i64, $most>, _>(), Int64),
                    _ => (reducer::<$fold<u64, $most>, _>(), UInt64),
                }
            };
        }
        match (self, dtype) {
            (Self::Products, _) => Self::Sum.reducer(dtype),
            (Self::Sum, Bool | UInt8) => (reducer::<Sum<u8>, _>(), dtype),
            (Self::Sum, _) => match dtype.of_sum() {
                Float32 => (reducer::<Sum<f32>, _>(), Float32),
                Float64 => (reducer::<Sum<f64>, _>(), Float64),
                Int64 => (reducer::<Sum<i64>, _>(), Int64),
                _ => (reducer::<Sum<u64>, _>(), UInt64),
            },
            (Self::Squares, _) if dtype.of_mean() == Float32 => (reducer::<Squares<f32>, _>(), Float32),
            (Self::Squares, _) => (reducer::<Squares<f64>, _>(), Float64),
            (Self::Variance, _) if dtype.of_mean() == Float32 => (reducer::<Variance<f32>, _>(), Float32),
            (Self::Variance, _) => (reducer::<Variance<f64>, _>(), Float64),
            (Self::VarianceOfPresent { is_population: true }, _) => (reducer::<VarianceOfPresent<true>, _>(), Float64),
            (Self::VarianceOfPresent { .. }, _) => (reducer::<VarianceOfPresent<false>, _>(), Float64),
            (Self::Min, Bool | UInt8) => (reducer::<Extreme<u8, false>, _>(), dtype),
            (Self::Max, Bool | UInt8) => (reducer::<Extreme<u8, true>, _>(), dtype),
            (Self::Min, _) => by_order!(Extreme, false),
            (Self::Max, _) => by_order!(Extreme, true),
            (Self::ArgMin, _) => by_order!(Arg, false),
            (Self::ArgMax, _) => by_order!(Arg, true),
        }
    }
}

/// Implements [`Fold`] from closures.
macro_rules! fold {
    (
        $(for [$($generics:tt)*])? total $fold:ty: $term:ty => [$word:ty; $planes:literal] = $start:expr,
        is $kind:expr $(, in $floats:expr)?;
        add |$total:pat_param, $new:pat_param, $position:pat_param| $add:expr,
        $(several |$total_before:pat_param, $several:pat_param| $add_several:expr,)?
        $(run |$simd:pat_param, $pacer:pat_param, $terms:pat_param, $first:pat_param| $run:expr,)?
        merge |$left:pat_param, $right:pat_param| $merge:expr,
        $(float |$float_of:pat_param| $float:expr;)?
        $(integer |$integer_of:pat_param| $integer:expr;)?
    ) => {
        impl$(<$($generics)*>)? Fold<$planes> for $fold {
            type Term = $term;
            type Word = $word;
            const START: [$word; $planes] = $start;
            const TOTAL: Total = $kind;
            $(const FLOATS: Option<DType> = Some($floats);)?

            #[inline(always)]
            fn add($total: [$word; $planes], $new: $term, $position: u32) -> [$word; $planes] {
                $add
            }

            $(#[inline(always)]
            fn add_several<const N: usize>($total_before: [$word; $planes], $several: [$term; N], _: u32) -> [$word; $planes] {
                $add_several
            })?

            $(#[inline(always)]
            fn of_run<S: Vectors>($simd: S, $pacer: &Pacer, $terms: &[$term], $first: u32) -> [$word; $planes] {
                $run
            })?

            #[inline(always)]
            fn merge($left: [$word; $planes], $right: [$word; $planes]) -> [$word; $planes] {
                $merge
            }

            $(#[inline(always)]
            fn float($float_of: [$word; $planes]) -> f64 {
                $float
            })?

            $(#[inline(always)]
            fn float($integer_of: [$word; $planes]) -> f64 {
                $integer as f64
            }

            #[inline(always)]
            fn integer($integer_of: [$word; $planes]) -> Option<i128> {
                Some($integer.into())
            })?
        }
    };
}

/// No sum of integers can wrap: that would take 2^56 bytes, or 2^63 wider elements. Whether the result fits its dtype
/// is checked once, at the end.
pub(super) struct Sum<T>(PhantomData<T>);
struct Squares<T>(PhantomData<T>);
pub(super) struct Extreme<T, const MOST: bool>(PhantomData<T>);
struct Arg<T, const MOST: bool>(PhantomData<T>);

/// Welford's method on the distances from the first term, so that a large mean costs no digits. The words are the
/// count, that term, the mean distance, and the sum of squared deviations.
struct Variance<T>(PhantomData<T>);
struct VarianceOfPresent<const IS_POPULATION: bool>;

#[inline(always)]
pub(super) fn corrected([sum, error]: [f64; 2]) -> f64 {
    // After an infinity the error is NaN, and the plain sum is the answer.
    if error.is_finite() { sum + error } else { sum }
}

/// Adds integers of 128 bits, low word first.
#[inline(always)]
fn carried([a_low, a_high]: [u64; 2], [b_low, b_high]: [u64; 2]) -> [u64; 2] {
    let low = a_low.wrapping_add(b_low);
    let carry = (a_low & b_low | (a_low | b_low) & !low) >> 63;
    [low, a_high.wrapping_add(b_high).wrapping_add(carry)]
}

#[inline(always)]
fn words(sum: i128) -> [u64; 2] {
    [sum as u64, (sum >> 64) as u64]
}

fold! {
    total Sum<u8>: u8 => [u64; 1] = [0],
    is Total::Sum;
    add |[sum], term, _| [sum.wrapping_add(term.into())],
    run |_, pacer, run, _| [runs::sum_of_bytes(pacer, run)],
    merge |[a], [b]| [a.wrapping_add(b)],
    integer |[sum]| sum;
}

fold! {
    total Sum<i64>: i64 => [u64; 2] = [0; 2],
    is Total::Sum;
    add |sum, term, _| carried(sum, [term as u64, (term >> 63) as u64]),
    run |_, pacer, run, _| words(runs::sum_of_words(pacer, cast_slice(run), 1 << 63) - ((run.len() as i128) << 63)),
    merge |a, b| carried(a, b),
    integer |[low, high]| i128::from(high as i64) << 64 | i128::from(low);
}

fold! {
    total Sum<u64>: u64 => [u64; 2] = [0; 2],
    is Total::Sum;
    add |sum, term, _| carried(sum, [term, 0]),
    run |_, pacer, run, _| words(runs::sum_of_words(pacer, run, 0)),
    merge |a, b| carried(a, b),
    integer |[low, high]| i128::from(high as i64) << 64 | i128::from(low);
}

fold! {
    total Sum<f32>: f32 => [f64; 1] = [0.0],
    is Total::Sum, in DType::Float32;
    add |[sum], term, _| [sum + f64::from(term)],
    merge |[a], [b]| [a + b],
    float |[sum]| sum;
}

fold! {
    total Sum<f64>: f64 => [f64; 2] = [0.0; 2],
    is Total::Sum, in DType::Float64;
    add |sum, term, _| compensated(sum, [term, -0.0]),
    merge |a, b| compensated(a, b),
    float |sum| corrected(sum);
}

fold! {
    total Squares<f32>: f32 => [f64; 1] = [0.0],
    is Total::Squares, in DType::Float32;
    add |[sum], term, _| [sum + f64::from(term) * f64::from(term)],
    merge |[a], [b]| [a + b],
    float |[sum]| sum;
}

fold! {
    total Squares<f64>: f64 => [f64; 2] = [0.0; 2],
    is Total::Squares, in DType::Float64;
    add |sum, term, _| compensated(sum, [term * term, -0.0]),
    merge |a, b| compensated(a, b),
    float |sum| corrected(sum);
}

macro_rules! variances {
    ($($term:ty),*) => {$(
        fold! {
            total Variance<$term>: $term => [f64; 4] = [0.0; 4],
            is Total::Variance;
            add |total, term, _| Self::add_several(total, [term], 0),
            several |[count, first, mean, squares], terms| {
                let first = if count == 0.0 { f64::from(terms[0]) } else { first };
                let (mut own_mean, mut own_squares) = (-0.0, -0.0);
                terms.iter().for_each(|&term| own_mean += (f64::from(term) - first) * (1.0 / N as f64));
                for &term in terms.iter().filter(|_| N > 1) {
                    own_squares += ((f64::from(term) - first) - own_mean) * ((f64::from(term) - first) - own_mean);
                }
                let deviation = own_mean - mean;
                let step = deviation * N as f64 / (count + N as f64);
                [count + N as f64, first, mean + step, squares + own_squares + deviation * (deviation - step) * N as f64]
            },
            run |simd, pacer, run, _| {
                let [mean, squares] = runs::spread::<_, $term>(simd, pacer, run);
                [run.len() as f64, run[0].into(), mean, squares]
            },
            merge |a, b| {
                let (count, deviation) = (a[0] + b[0], (b[1] - a[1]) + (b[2] - a[2]));
                let step = deviation * (b[0] / count);
                let both = [count, a[1], a[2] + step, a[3] + b[3] + deviation * step * a[0]];
                if a[0] == 0.0 { b } else if b[0] == 0.0 { a } else { both }
            },
            float |[count, _, _, squares]| if count < 2.0 { f64::NAN } else { squares / (count - 1.0) };
        }
    )*};
}

variances!(f32, f64);

fold! {
    for [const IS_POPULATION: bool] total VarianceOfPresent<IS_POPULATION>: f64 => [f64; 4] = [0.0; 4],
    is Total::VarianceOfPresent { is_population: IS_POPULATION };
    add |total, term, _| {
        let added = Variance::<f64>::add(total, term, 0);
        std::array::from_fn(|word| select_unpredictable(term.is_nan(), total[word], added[word]))
    },
    merge |a, b| Variance::<f64>::merge(a, b),
    float |total| if IS_POPULATION { total[3] / total[0] } else { Variance::<f64>::float(total) };
}

macro_rules! extremes {
    ($($term:ty, $lowest:expr, $highest:expr, $kind:ident $wide:ty $(, $floats:expr)?;)*) => {$(
        fold! {
            for [const MOST: bool] total Extreme<$term, MOST>: $term => [$term; 1] = [if MOST { $lowest } else { $highest }],
            is if MOST { Total::Max } else { Total::Min } $(, in $floats)?;
            add |best, term, _| Self::merge(best, [term]),
            run |simd, pacer, run, _| [<$term>::extreme::<_, MOST>(simd, pacer, run)],
            merge |[a], [b]| [select_unpredictable((if MOST { b > a } else { b < a }) | b.partial_cmp(&b).is_none(), b, a)],
            $kind |[best]| <$wide>::from(best);
        }
    )*};
}

extremes! {
    f32, f32::NEG_INFINITY, f32::INFINITY, float f64, DType::Float32;
    f64, f64::NEG_INFINITY, f64::INFINITY, float f64, DType::Float64;
    u8, u8::MIN, u8::MAX, integer u64;
    i64, i64::MIN, i64::MAX, integer i64;
    u64, u64::MIN, u64::MAX, integer u64;
}

// The words are the best key and its position. If no key beats the lowest, position 0 has it.
fold! {
    for [T: Ordered + Ranked, const MOST: bool] total Arg<T, MOST>: T => [T::Key; 2] = [T::Key::LOWEST, T::Key::ZERO],
    is if MOST { Total::ArgMax } else { Total::ArgMin };
    add |[best, at], term, position| {
        let key = if MOST { term.key() } else { term.reversed_key() };
        [best.max(key), select_unpredictable(key > best, T::Key::of_position(position), at)]
    },
    run |simd, pacer, run, first| {
        let best = T::extreme::<_, MOST>(simd, pacer, run);
        [if MOST { best.key() } else { best.reversed_key() }, T::Key::of_position(first + best.position(run) as u32)]
    },
    merge |a, b| [a[0].max(b[0]), if (b[0] > a[0]) | (b[0] == a[0]) & (b[1] < a[1]) { b[1] } else { a[1] }],
    integer |[_, at]| Into::<i64>::into(at);
}
