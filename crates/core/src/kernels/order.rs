//! Elements as integers that sort as they do, with NaN above all.

use super::Cell;

pub trait Key: Cell + Ord + Into<i64> + std::ops::Not<Output = Self> {
    const LOWEST: Self;
    const HIGHEST: Self;
    const ZERO: Self;

    /// A position in a row, which is less than 2^31.
    fn of_position(position: u32) -> Self;

    /// The one above it, if there is one.
    fn next(self) -> Self;

    /// Half-way to another, rounded down.
    fn middle(self, other: Self) -> Self;
}

pub trait Ordered: Cell {
    type Key: Key;

    /// Equal elements have equal keys: both zeros do, and so do all NaN.
    fn key(self) -> Self::Key;

    /// An element with this key.
    fn of_key(key: Self::Key) -> Self;

    /// Whether its key is above that of `bound`, which is not NaN.
    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "NaN is above")]
    fn is_above(self, bound: Self) -> bool {
        !(self <= bound)
    }

    /// The key that sorts the other way, with NaN still above all.
    #[inline(always)]
    fn reversed_key(self) -> Self::Key {
        !self.key()
    }
}

macro_rules! float_keys {
    ($($float:ty => $key:ty),*) => {$(
        impl Key for $key {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
            const ZERO: Self = 0;

            #[inline(always)]
            fn of_position(position: u32) -> Self {
                position as Self
            }

            #[inline(always)]
            fn next(self) -> Self {
                self.saturating_add(1)
            }

            #[inline(always)]
            fn middle(self, other: Self) -> Self {
                (self & other) + ((self ^ other) >> 1)
            }
        }

        impl Ordered for $float {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                let magnitude = self.abs().to_bits() as $key;
                // Not a test of the sign bit: see scripts/check_kernels.py.
                let key = if self < 0.0 { -magnitude } else { magnitude };
                if self.is_nan() { <$key>::MAX } else { key }
            }

            fn of_key(key: $key) -> Self {
                Self::from_bits(key.unsigned_abs()).copysign(key as Self)
            }

            #[inline(always)]
            fn reversed_key(self) -> $key {
                (-self).key()
            }
        }
    )*};
}

float_keys!(f32 => i32, f64 => i64);

impl Ordered for i64 {
    type Key = i64;

    #[inline(always)]
    fn key(self) -> i64 {
        self
    }

    fn of_key(key: i64) -> Self {
        key
    }
}

impl Ordered for u64 {
    type Key = i64;

    #[inline(always)]
    fn key(self) -> i64 {
        self as i64 ^ i64::MIN
    }

    fn of_key(key: i64) -> Self {
        (key ^ i64::MIN) as u64
    }
}
