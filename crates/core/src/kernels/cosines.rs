//! The cosines of many vectors of 16-bit floats with one, each read from memory once.

use std::mem::MaybeUninit;

use bytemuck::cast_slice;
use half::{bf16, f16};

use super::float_loops::Loop;
use super::isa::WithVectors;
use super::partials::{QuickSum, SAFE_SQUARES, Squared, Times, Twice};
use super::totals::Sum;
use super::vectors::Vectors;
use super::{Isa, Pacer, SHORTEST_RUN};
use crate::types::DType;

/// Writes the cosine of each run with `unit`, which has length 1 and at least [`SHORTEST_RUN`] elements.
pub fn half_cosines(isa: Isa, (dtype, runs): (DType, &[u8]), unit: &[f32], cosines: &mut [MaybeUninit<f32>]) {
    assert!(unit.len() >= SHORTEST_RUN && runs.len() == 2 * unit.len() * cosines.len());
    let pacer = &Pacer::new(isa);
    pacer.follow_fold(runs, 0, [1, 2], true);
    match dtype {
        DType::Float16 => isa.dispatch(Kernel::<f16> { pacer, runs: cast_slice(runs), unit, cosines }),
        _ => isa.dispatch(Kernel::<bf16> { pacer, runs: cast_slice(runs), unit, cosines }),
    }
}

struct Kernel<'a, T> {
    pacer: &'a Pacer,
    runs: &'a [T],
    unit: &'a [f32],
    cosines: &'a mut [MaybeUninit<f32>],
}

macro_rules! kernels {
    ($($half:ty),*) => {$(
        impl WithVectors for Kernel<'_, $half> {
            #[inline(always)]
            fn run<S: Vectors>(self, simd: S) {
                let Self { pacer, runs, unit, cosines } = self;
                for (run, cosine) in runs.chunks_exact(unit.len()).zip(cosines) {
                    let products = Loop::<QuickSum<S>, _, 1> { simd, pacer, source: Twice(Times(run, unit)) };
                    let squares = Loop::<QuickSum<S>, _, 1> { simd, pacer, source: Twice(Squared(run)) };
                    // SAFETY: the run and the unit have this many terms, which fill a vector.
                    let ([dot], [squares]) = unsafe {
                        (products.run::<Sum<f32>>(0, run.len()), squares.run::<Sum<f32>>(0, run.len()))
                    };
                    let [dot, squares] = if SAFE_SQUARES.contains(&squares) { [dot, squares] } else { wide(run, unit) };
                    // Rounding may pass 1, where an arc cosine would fail.
                    cosine.write((dot / squares.sqrt()).clamp(-1.0, 1.0) as f32);
                }
            }
        }
    )*};
}

kernels!(f16, bf16);

/// The dot product and the sum of squares, in `float64` throughout.
#[cold]
fn wide<T: Copy + Into<f64>>(run: &[T], unit: &[f32]) -> [f64; 2] {
    let terms = run.iter().zip(unit).map(|(&term, &factor)| (term.into(), f64::from(factor)));
    terms.fold([0.0; 2], |[dot, squares], (term, factor)| [dot + term * factor, squares + term * term])
}
