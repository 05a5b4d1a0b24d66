//! Adds the elements of a strided view into totals that are wider than they are.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::cell::half_to_f32;
use super::walk::{Axis, Walk};
use super::{Cell, Isa, View};

/// Float addition is not associative, so the compiler keeps one running total scalar. This many vectorise.
const LANES: usize = 16;

/// A running total. It starts as zero bits.
pub trait Total: Pod + Send + Sync {
    fn plus(self, other: Self) -> Self;
    fn to_f64(self) -> f64;

    /// The exact value of a total of integers.
    fn to_integer(self) -> Option<i128> {
        None
    }
}

/// An element that can be summed.
pub trait Summand: Cell {
    type Total: Total;
    fn total(self) -> Self::Total;
}

impl Total for f64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }
}

/// A sum of `f64`, with the rounding error of its additions kept beside it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Compensated {
    sum: f64,
    error: f64,
}

// SAFETY: two `f64` in C layout have no padding, and any bits, zero included, are valid for them.
unsafe impl Zeroable for Compensated {}
// SAFETY: as above.
unsafe impl Pod for Compensated {}

impl Total for Compensated {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let sum = self.sum + other.sum;
        let from_other = sum - self.sum;
        let lost = (self.sum - (sum - from_other)) + (other.sum - from_other);
        Self { sum, error: self.error + (other.error + lost) }
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        // After an infinity the error is NaN, and the plain sum is the answer.
        if self.error.is_finite() { self.sum + self.error } else { self.sum }
    }
}

macro_rules! integer_total {
    ($($total:ty),*) => {
        $(impl Total for $total {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn to_integer(self) -> Option<i128> {
                Some(self.into())
            }
        })*
    };
}

integer_total!(i64, i128);

macro_rules! summands {
    ($($($cell:ty),* => $total:ty, $convert:expr;)*) => {
        $($(impl Summand for $cell {
            type Total = $total;

            #[inline(always)]
            fn total(self) -> $total {
                $convert(self)
            }
        })*)*
    };
}

// No total can wrap: that would take 2^47 elements of 16 bits, or 2^63 of 64. Whether the result fits its dtype is
// checked once, at the end.
summands! {
    u8, i8, u16, i16 => i64, i64::from;
    u32, i32, u64, i64 => i128, i128::from;
    f16 => f64, |half| f64::from(half_to_f32(half));
    f32 => f64, f64::from;
    f64 => Compensated, |sum| Compensated { sum, error: -0.0 };
}

/// Adds each element of `from` to the total at the same position of `to`. An axis with stride 0 in `to` is summed.
pub fn accumulate<T: Summand>(isa: Isa, source: &[T], from: &View, totals: &mut [T::Total], to: &View) {
    let Some(mut walk) = Walk::new(from, to, |axis| axis.from) else { return };
    let inner = walk.take_innermost();
    let outer = walk.take_innermost();
    isa.run(
        #[inline(always)]
        || {
            walk.for_each(
                #[inline(always)]
                |from, to| add_plane(source, from, totals, to, outer, inner),
            );
        },
    );
}

#[inline(always)]
fn add_plane<T: Summand>(source: &[T], from: isize, totals: &mut [T::Total], to: isize, outer: Axis, inner: Axis) {
    let run = |row: usize| &source[(from + row as isize * outer.from) as usize..][..inner.size];
    let target = |row: usize| (to + row as isize * outer.to) as usize;
    match (inner.from, inner.to) {
        (1, 0) => {
            for row in 0..outer.size {
                totals[target(row)] = totals[target(row)].plus(sum_run(run(row)));
            }
        }
        (1, 1) => {
            // Rows that share their totals go four at a time, which quarters the traffic to those totals.
            let grouped = if outer.to == 0 { outer.size / 4 * 4 } else { 0 };
            for row in (0..grouped).step_by(4) {
                let rows = run(row).iter().zip(run(row + 1)).zip(run(row + 2).iter().zip(run(row + 3)));
                for (total, ((a, b), (c, d))) in totals[target(0)..][..inner.size].iter_mut().zip(rows) {
                    *total = total.plus(a.total().plus(b.total()).plus(c.total().plus(d.total())));
                }
            }
            for row in grouped..outer.size {
                for (total, cell) in totals[target(row)..][..inner.size].iter_mut().zip(run(row)) {
                    *total = total.plus(cell.total());
                }
            }
        }
        _ => {
            for row in 0..outer.size as isize {
                for column in 0..inner.size as isize {
                    let total = &mut totals[(to + row * outer.to + column * inner.to) as usize];
                    *total = total.plus(source[(from + row * outer.from + column * inner.from) as usize].total());
                }
            }
        }
    }
}

#[inline(always)]
fn sum_run<T: Summand>(run: &[T]) -> T::Total {
    let (chunks, tail) = run.as_chunks::<LANES>();
    let mut total = T::Total::zeroed();
    if !chunks.is_empty() {
        let mut lanes = [T::Total::zeroed(); LANES];
        for chunk in chunks {
            for (lane, cell) in lanes.iter_mut().zip(chunk) {
                *lane = lane.plus(cell.total());
            }
        }
        for lane in lanes {
            total = total.plus(lane);
        }
    }
    for cell in tail {
        total = total.plus(cell.total());
    }
    total
}
