//! Exponentials and logarithms of whole vectors.
//!
//! Each reduces its argument by powers of two and sums a Taylor series. Results are within 4 units in the last place.

use super::lanes::{Doubles, Lanes, Singles};
use super::vectors::Vectors;

/// 1/2!, 1/3!, and so on.
const EXP_SERIES: [f64; 12] = {
    let (mut series, mut term, mut factorial) = ([0.0; 12], 0, 1.0);
    while term < series.len() {
        factorial *= (term + 2) as f64;
        series[term] = 1.0 / factorial;
        term += 1;
    }
    series
};

/// 2/3, 2/5, and so on.
const LOG_SERIES: [f64; 10] = {
    let (mut series, mut term) = ([0.0; 10], 0);
    while term < series.len() {
        series[term] = 2.0 / (2 * term + 3) as f64;
        term += 1;
    }
    series
};

pub(super) trait Elementary: Lanes {
    const FRACTION_BITS: u32;
    /// What is added to a stored exponent.
    const BIAS: i32;
    const SMALLEST_NORMAL: f64;
    const EXP_TERMS: usize;
    const LOG_TERMS: usize;
    /// The first part has few enough bits for its product with an exponent to be exact.
    const LN_2: [f64; 2];

    /// Adding this rounds to a whole number, which is then the sum's lowest bits.
    const ROUNDER: f64 = (3u64 << (Self::FRACTION_BITS - 1)) as f64;
    /// `exp` is 0 below the first and infinite above the second.
    const LOWEST: f64 = -(Self::BIAS + Self::FRACTION_BITS as i32 + 1) as f64 * std::f64::consts::LN_2;
    const HIGHEST: f64 = (Self::BIAS + 2) as f64 * std::f64::consts::LN_2;

    #[cfg_attr(not(unoptimised), inline(always))]
    fn polynomial(self, series: &[f64]) -> Self {
        let mut sum = self.all(series[series.len() - 1]);
        for term in (0..series.len() - 1).rev() {
            sum = sum.mul_add(self, self.all(series[term]));
        }
        sum
    }

    /// Two to the integer that the lowest bits hold.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn power_of_two(self) -> Self {
        self.shl_bits(Self::FRACTION_BITS).add_bits(self.all(1.0))
    }

    /// `(n, y)` such that the exponential is `2^n * (1 + y)`, with `n` in the lowest bits.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn split_exp(self) -> (Self, Self) {
        let rounded = self.mul_add(self.all(std::f64::consts::LOG2_E), self.all(Self::ROUNDER));
        let n = rounded - self.all(Self::ROUNDER);
        let rest = n.mul_add(self.all(-Self::LN_2[1]), n.mul_add(self.all(-Self::LN_2[0]), self));
        (rounded, (rest * rest).mul_add(rest.polynomial(&EXP_SERIES[..Self::EXP_TERMS]), rest))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn exp(self) -> Self {
        // Masked logits are common, and a product that underflows is very slow on some processors.
        let (vanishes, zero, highest) = (self.lt(self.all(Self::LOWEST)), self.all(0.0), self.all(Self::HIGHEST));
        let (n, y) = zero.or_else(vanishes, highest.or_else(highest.lt(self), self)).split_exp();
        // In two steps, as the whole power may be out of range where the result is not.
        let half = n.shr_bits(1).power_of_two();
        zero.or_else(vanishes, y.mul_add(half, half) * n.sub_bits(n.shr_bits(1)).power_of_two())
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn sigmoid(self) -> Self {
        let (small, one) = (self.abs().xor_bits(self.all(-0.0)).exp(), self.all(1.0));
        small.or_else(self.lt(self.all(0.0)), one) / (one + small)
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn tanh(self) -> Self {
        let saturated = self.all(20.0);
        let size = saturated.or_else(saturated.lt(self.abs()), self.abs());
        let (n, y) = (size + size).split_exp();
        let exp_minus_one = n.power_of_two().mul_add(y, n.power_of_two() - self.all(1.0));
        (exp_minus_one / (exp_minus_one + self.all(2.0))).xor_bits(self.and_bits(self.all(-0.0)))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn log(self) -> Self {
        let (zero, one, rounder) = (self.all(0.0), self.all(1.0), self.all(Self::ROUNDER));
        let is_tiny = self.lt(self.all(Self::SMALLEST_NORMAL));
        let x = self * self.all((1u64 << Self::FRACTION_BITS) as f64).or_else(is_tiny, one);
        // `x` is `2^n * (1 + y)`, with `1 + y` between the square roots of 1/2 and 2.
        let offset = one.sub_bits(self.all(std::f64::consts::FRAC_1_SQRT_2));
        let stored = x.add_bits(offset).shr_bits(Self::FRACTION_BITS);
        let y = x.add_bits(one).sub_bits(stored.shl_bits(Self::FRACTION_BITS)) - one;
        let lift = self.all(Self::FRACTION_BITS.into()).or_else(is_tiny, zero);
        let n = rounder.add_bits(stored) - self.all(Self::ROUNDER + f64::from(Self::BIAS)) - lift;
        // The logarithm is 2 atanh(s), and 2s is y - sy.
        let s = y / (self.all(2.0) + y);
        let tail = s * (s * s).mul_add((s * s).polynomial(&LOG_SERIES[..Self::LOG_TERMS]), zero - y);
        let result = n.mul_add(self.all(Self::LN_2[0]), y + n.mul_add(self.all(Self::LN_2[1]), tail));
        let result = result.or_else(self.lt(self.all(f64::INFINITY)), self);
        self.all(f64::NEG_INFINITY).or_else(self.eq(zero), self.all(f64::NAN).or_else(self.lt(zero), result))
    }
}

impl<S: Vectors> Elementary for Singles<S> {
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    const BIAS: i32 = f32::MAX_EXP - 1;
    const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
    const EXP_TERMS: usize = 6;
    const LOG_TERMS: usize = 4;
    const LN_2: [f64; 2] = [0.693_359_375, -2.121_944_4e-4];
}

impl<S: Vectors> Elementary for Doubles<S> {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    const BIAS: i32 = f64::MAX_EXP - 1;
    const SMALLEST_NORMAL: f64 = f64::MIN_POSITIVE;
    const EXP_TERMS: usize = 12;
    const LOG_TERMS: usize = 10;
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
}
