//! Exponentials and logarithms without branches or calls, so that loops over them vectorise.
//!
//! Each reduces its argument by powers of two and sums a Taylor series. Results are within 4 units in the last place.
//! `FMA` says whether the processor multiplies and adds in one instruction.

macro_rules! functions {
    (
        $module:ident, $float:ident, $bits:ty, exp_terms $exp_terms:literal, log_terms $log_terms:literal,
        ln_2 $ln_2_high:literal + $ln_2_low:literal
    ) => {
        pub(super) mod $module {
            use std::$float::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            /// Adding this rounds to a whole number, which is then the sum's lowest bits.
            const ROUNDER: $float = (3u64 << (FRACTION_BITS - 1)) as $float;
            /// `exp` is 0 below the first and infinite above the second.
            const LOWEST: $float = ($float::MIN_EXP - FRACTION_BITS as i32 - 3) as $float * LN_2;
            const HIGHEST: $float = ($float::MAX_EXP + 1) as $float * LN_2;

            /// 1/2!, 1/3!, and so on.
            const EXP_SERIES: [$float; $exp_terms] = {
                let (mut series, mut term, mut factorial) = ([0.0; $exp_terms], 0, 1.0);
                while term < $exp_terms {
                    factorial *= (term + 2) as f64;
                    series[term] = (1.0 / factorial) as $float;
                    term += 1;
                }
                series
            };

            /// 2/3, 2/5, and so on.
            const LOG_SERIES: [$float; $log_terms] = {
                let (mut series, mut term) = ([0.0; $log_terms], 0);
                while term < $log_terms {
                    series[term] = 2.0 / (2 * term + 3) as $float;
                    term += 1;
                }
                series
            };

            #[inline(always)]
            fn mul_add<const FMA: bool>(a: $float, b: $float, c: $float) -> $float {
                if FMA { a.mul_add(b, c) } else { a * b + c }
            }

            #[inline(always)]
            fn polynomial<const FMA: bool, const N: usize>(series: [$float; N], x: $float) -> $float {
                let mut sum = series[N - 1];
                for term in (0..N - 1).rev() {
                    sum = mul_add::<FMA>(sum, x, series[term]);
                }
                sum
            }

            #[inline(always)]
            fn power_of_two(exponent: $bits) -> $float {
                $float::from_bits((exponent.wrapping_add($float::MAX_EXP as $bits - 1) << FRACTION_BITS) as _)
            }

            /// `(n, y)` such that `exp(x)` is `2^n * (1 + y)`.
            #[inline(always)]
            fn split_exp<const FMA: bool>(x: $float) -> ($bits, $float) {
                let rounded = mul_add::<FMA>(x, LOG2_E, ROUNDER);
                let n = rounded - ROUNDER;
                // The high part of ln 2 has few enough bits for its product to be exact.
                let rest = mul_add::<FMA>(n, -$ln_2_low, mul_add::<FMA>(n, -$ln_2_high, x));
                let y = mul_add::<FMA>(rest * rest, polynomial::<FMA, _>(EXP_SERIES, rest), rest);
                (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as $bits, y)
            }

            #[inline(always)]
            pub fn exp<const FMA: bool>(x: $float) -> $float {
                // Masked logits are common, and a product that underflows is very slow on some processors.
                let vanishes = x < LOWEST;
                let x = if x > HIGHEST { HIGHEST } else { x };
                let (n, y) = split_exp::<FMA>(if vanishes { 0.0 } else { x });
                let half = power_of_two(n >> 1);
                let result = mul_add::<FMA>(y, half, half) * power_of_two(n.wrapping_sub(n >> 1));
                if vanishes { 0.0 } else { result }
            }

            #[inline(always)]
            pub fn sigmoid<const FMA: bool>(x: $float) -> $float {
                let small = exp::<FMA>(-x.abs());
                (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
            }

            #[inline(always)]
            pub fn tanh<const FMA: bool>(x: $float) -> $float {
                const SATURATED: $float = 20.0;
                let (n, y) = split_exp::<FMA>(2.0 * if x.abs() > SATURATED { SATURATED } else { x.abs() });
                let exp_minus_one = mul_add::<FMA>(power_of_two(n), y, power_of_two(n) - 1.0);
                (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
            }

            #[inline(always)]
            pub fn log<const FMA: bool>(x: $float) -> $float {
                let lift = if x < $float::MIN_POSITIVE { FRACTION_BITS as $bits } else { 0 };
                let bits = (x * power_of_two(lift)).to_bits() as $bits;
                // `x` is `2^n * (1 + y)`, with `1 + y` between the square roots of 1/2 and 2.
                let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as $bits) >> FRACTION_BITS;
                let y = $float::from_bits(bits.wrapping_sub(exponent << FRACTION_BITS) as _) - 1.0;
                let n = (exponent - lift) as i32 as $float;
                // The logarithm is 2 atanh(s), and 2s is y - sy.
                let s = y / (2.0 + y);
                let tail = s * mul_add::<FMA>(s * s, polynomial::<FMA, _>(LOG_SERIES, s * s), -y);
                let result = mul_add::<FMA>(n, $ln_2_high, y + mul_add::<FMA>(n, $ln_2_low, tail));
                let special = if x < 0.0 { $float::NAN } else { x };
                let special = if x == 0.0 { $float::NEG_INFINITY } else { special };
                if (x > 0.0) & (x < $float::INFINITY) { result } else { special }
            }
        }
    };
}

functions!(single, f32, i32, exp_terms 6, log_terms 4, ln_2 0.693_359_4 + -2.121_944_4e-4);
functions!(double, f64, i64, exp_terms 12, log_terms 10, ln_2 0.693_147_180_369_123_8 + 1.908_214_929_270_587_7e-10);
