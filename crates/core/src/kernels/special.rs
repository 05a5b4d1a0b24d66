//! Trigonometric and other functions of floats, beyond those of the [`Machine`](super::Machine).
//!
//! Each is a series in `float64` without branches, which the compiler vectorises. It says which arguments it cannot take,
//! and those go to the system's library. Results are within 5 units in the last place, but for the far negative
//! tail of GELU in `float64`, which loses what rounding its argument does.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_6, LN_2, LOG2_E, PI};
use std::hint::select_unpredictable as pick;

use super::map::{binary, unary};
use super::{Cell, Kernel};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Special {
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Log1p,
    Expm1,
    Gelu,
    Silu,
    Floor,
    Ceil,
    Round,
    /// To a whole multiple of one over its second operand.
    RoundFiner,
}

pub trait Float: Cell + Into<f64> {
    /// Whether it needs the long series.
    const IS_DOUBLE: bool = size_of::<Self>() == size_of::<f64>();

    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// Adding this rounds to a whole number, which is then the sum's lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// One over the factorials of `first`, `first + step` and so on, with each sign `sign` times the one before.
const fn over_factorials<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let (mut series, mut at, mut number, mut term) = ([0.0; N], 0, 0, 1.0);
    while at < N {
        while number < first + at * step {
            number += 1;
            term /= number as f64;
        }
        series[at] = term;
        (at, term) = (at + 1, term * sign);
    }
    series
}

/// 1, 1/3, 1/5 and so on, with such signs.
const fn over_odd_numbers<const N: usize>(sign: f64) -> [f64; N] {
    let (mut series, mut at, mut top) = ([0.0; N], 0, 1.0);
    while at < N {
        series[at] = top / (2 * at + 1) as f64;
        (at, top) = (at + 1, top * sign);
    }
    series
}

/// The whole series for `float64`, and its first `single` terms for `float32`.
#[inline(always)]
fn series<T: Float, const N: usize>(x: f64, terms: [f64; N], single: usize) -> f64 {
    let count = if T::IS_DOUBLE { N } else { single };
    let mut sum = terms[count - 1];
    for term in (0..count - 1).rev() {
        sum = sum * x + terms[term];
    }
    sum
}

/// The sine and the cosine, and whether the angle is too large for them.
#[inline(always)]
fn sin_cos<T: Float>(x: f64) -> ([f64; 2], bool) {
    /// The first two have few enough bits for their products with the quarter turns to be exact.
    const QUARTER: [f64; 3] = [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];
    let rounded = x * FRAC_2_PI + ROUNDER;
    let (quarters, n) = (rounded.to_bits(), rounded - ROUNDER);
    let rest = x - n * QUARTER[0] - n * QUARTER[1] - n * QUARTER[2];
    let sin = rest * series::<T, 9>(rest * rest, const { over_factorials(1, 2, -1.0) }, 5);
    let cos = series::<T, 9>(rest * rest, const { over_factorials(0, 2, -1.0) }, 6);
    let turned = |value: f64, quarters: u64| f64::from_bits(value.to_bits() ^ (quarters & 2) << 62);
    let is_odd = quarters & 1 == 1;
    (
        [turned(pick(is_odd, cos, sin), quarters), turned(pick(is_odd, sin, cos), quarters.wrapping_add(1))],
        x.abs() > 1e6,
    )
}

/// The angle of the point `(x, y)`.
#[inline(always)]
fn angle<T: Float>(y: f64, x: f64) -> (f64, bool) {
    const SQRT_3: f64 = 1.732_050_807_568_877_2;
    let is_steep = y.abs() > x.abs();
    let (short, long) = (pick(is_steep, x.abs(), y.abs()), pick(is_steep, y.abs(), x.abs()));
    // Past 15 degrees, the point is first turned back by 30.
    let is_far = short > long * (2.0 - SQRT_3);
    let slope = pick(is_far, short * SQRT_3 - long, short) / pick(is_far, short + long * SQRT_3, long);
    let angle =
        slope * series::<T, 14>(slope * slope, const { over_odd_numbers(-1.0) }, 7) + pick(is_far, FRAC_PI_6, 0.0);
    let angle = pick(is_steep, FRAC_PI_2 - angle, angle);
    (pick(x < 0.0, PI - angle, angle).copysign(y), !long.is_nan() & !(1e-290..=1e290).contains(&long))
}

/// `(p, y)` such that the exponential is `p * (1 + y)`, for `x` within 708 of 0.
#[inline(always)]
fn split_exp<T: Float>(x: f64) -> (f64, f64) {
    const PARTS: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    let rounded = x * LOG2_E + ROUNDER;
    let rest = x - (rounded - ROUNDER) * PARTS[0] - (rounded - ROUNDER) * PARTS[1];
    let power = f64::from_bits((rounded.to_bits() << 52).wrapping_add(1f64.to_bits()));
    (power, rest * series::<T, 13>(rest, const { over_factorials(1, 1, 1.0) }, 8))
}

#[inline(always)]
fn exp<T: Float>(x: f64) -> f64 {
    let (power, y) = split_exp::<T>(pick(x < -700.0, -700.0, x));
    power * y + power
}

#[inline(always)]
fn expm1<T: Float>(x: f64) -> (f64, bool) {
    let (power, y) = split_exp::<T>(pick(x < -60.0, -60.0, x));
    (pick(x == 0.0, x, power * y + (power - 1.0)), x > 700.0)
}

#[inline(always)]
fn log1p<T: Float>(x: f64) -> (f64, bool) {
    let (sum, one) = (1.0 + x, 1f64.to_bits());
    // The sum is `2^n * m`, with `m` between the square roots of 1/2 and 2.
    let stored = sum.to_bits().wrapping_add(one - FRAC_1_SQRT_2.to_bits()) >> 52;
    let m = f64::from_bits(sum.to_bits().wrapping_add(one).wrapping_sub(stored << 52));
    let (n, s) = (f64::from_bits(ROUNDER.to_bits() + stored) - (ROUNDER + 1023.0), (m - 1.0) / (m + 1.0));
    // The last term puts back what rounding took from the sum.
    let log =
        n * LN_2 + (2.0 * s * series::<T, 11>(s * s, const { over_odd_numbers(1.0) }, 5) + (x - (sum - 1.0)) / sum);
    (pick(x == 0.0, x, log), (x <= -1.0) | (x > 1e290))
}

fn exact_gelu(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)
}

#[inline(always)]
fn gelu<T: Float>(x: f64) -> (f64, bool) {
    /// Of the Chebyshev fit to `erfc` in Numerical Recipes, whose relative error is under 1.2e-7.
    const FIT: [f64; 10] = [
        -1.265_512_23,
        1.000_023_68,
        0.374_091_96,
        0.096_784_18,
        -0.186_288_06,
        0.278_868_07,
        -1.135_203_98,
        1.488_515_87,
        -0.822_152_23,
        0.170_872_77,
    ];
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.5 * z);
    let tail = 0.5 * t * exp::<T>(series::<T, 10>(t, FIT, 10) - z * z);
    (x * pick(x < 0.0, tail, 1.0 - tail), false)
}

impl Special {
    pub(super) fn kernel<T: Float>(self) -> Kernel {
        /// The second pass gives the same as the first wherever that had a result.
        macro_rules! kernel {
            ($loop:ident |$($x:ident),+| $fast:expr $(, else $exact:expr)?) => {
                |pacer, tiles, out| {
                    $loop(pacer, tiles, out, #[inline(always)] |$($x: T),+| {
                        $(let $x: f64 = $x.into();)+
                        let (value, is_beyond): (f64, bool) = $fast;
                        (T::nearest(value), is_beyond)
                    }) || kernel!(@again $loop pacer tiles out |$($x),+| $fast $(, $exact)?)
                }
            };
            (@again $loop:ident $pacer:ident $tiles:ident $out:ident |$($x:ident),+| $fast:expr) => { false };
            (@again $loop:ident $pacer:ident $tiles:ident $out:ident |$($x:ident),+| $fast:expr, $exact:expr) => {
                $loop($pacer, $tiles, $out, #[inline(never)] |$($x: T),+| {
                    $(let $x: f64 = $x.into();)+
                    let (value, is_beyond): (f64, bool) = $fast;
                    (T::nearest(if is_beyond { $exact } else { value }), false)
                })
            };
        }
        #[inline(always)]
        fn other_side(x: f64) -> f64 {
            ((1.0 - x) * (1.0 + x)).sqrt()
        }
        match self {
            Self::Sin => {
                kernel!(unary |x| { let ([sin, _], is_large) = sin_cos::<T>(x); (sin, is_large) }, else x.sin())
            }
            Self::Cos => {
                kernel!(unary |x| { let ([_, cos], is_large) = sin_cos::<T>(x); (cos, is_large) }, else x.cos())
            }
            Self::Tan => {
                kernel!(unary |x| { let ([sin, cos], is_large) = sin_cos::<T>(x); (sin / cos, is_large) }, else x.tan())
            }
            Self::Asin => kernel!(unary | x | (angle::<T>(x, other_side(x)).0, false)),
            Self::Acos => kernel!(unary | x | (angle::<T>(other_side(x), x).0, false)),
            Self::Atan => kernel!(unary |x| angle::<T>(x, 1.0), else x.atan()),
            Self::Atan2 => kernel!(binary |y, x| angle::<T>(y, x), else y.atan2(x)),
            Self::Log1p => kernel!(unary |x| log1p::<T>(x), else x.ln_1p()),
            Self::Expm1 => kernel!(unary |x| expm1::<T>(x), else x.exp_m1()),
            Self::Gelu if T::IS_DOUBLE => kernel!(unary | x | (exact_gelu(x), false)),
            Self::Gelu => kernel!(unary | x | gelu::<T>(x)),
            Self::Silu => {
                kernel!(unary |x| (x / (1.0 + exp::<T>(-x)), x < -700.0), else x * (0.5 * x).exp() * (0.5 * x).exp())
            }
            Self::Floor => kernel!(unary | x | (x.floor(), false)),
            Self::Ceil => kernel!(unary | x | (x.ceil(), false)),
            Self::Round => kernel!(unary | x | (x.round_ties_even(), false)),
            Self::RoundFiner => kernel!(
                binary | x,
                power | {
                    let scaled: f64 = T::nearest(x * power).into();
                    (pick(scaled.is_finite(), scaled.round_ties_even() / power, x), false)
                }
            ),
        }
    }
}

/// The remainder with the sign of the divisor.
pub(super) fn modulo(a: f64, b: f64) -> f64 {
    match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    }
}
