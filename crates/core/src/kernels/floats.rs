//! Floats that are folded as they lie: widened, multiplied and masked in registers.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::float_loops::Loop;
use super::fold::SHORTEST_RUN;
use super::isa::WithVectors;
use super::lanes::{Doubles, Lanes, Singles};
use super::partials::{
    Best, CompensatedSum, LastSum, Partial, QuickSum, SAFE_SQUARES, Shared, Source, Squared, Times, WideSum,
};
use super::planes::Planes;
use super::reducer::Fold;
use super::totals::{Extreme, Sum};
use super::vectors::Vectors;
use super::{Cell, Pacer, Total};
use crate::types::DType;

/// Factors of this many bytes do not stay in the first-level cache from one run to the next.
const LONG_FACTORS: usize = 16 << 10;

/// What the elements of a shape `[outer, count, inner]` meet before they are folded.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    None,
    /// A factor for each element, in the elements' dtype.
    Each(&'a [u8]),
    /// `count` factors, in the dtype of the elements' sum.
    Run(&'a [u8]),
    /// A boolean for each of the `outer * count` lines.
    Mask(&'a [u8]),
    /// Where each of the `count` lines starts, for an `outer` of 1. Any that follow are those of the next call, and are
    /// only fetched.
    Picked(&'a [usize]),
}

#[derive(Clone, Copy)]
pub struct Floats<'a> {
    pub dtype: DType,
    pub cells: &'a [u8],
    pub weights: Weights<'a>,
}

impl Floats<'_> {
    /// Whether [`Self::add`] takes these.
    pub fn suit(&self, total: Total, [_, count, inner]: [usize; 3]) -> bool {
        let (is_along, is_across) = (inner == 1 && count > 1, inner >= SHORTEST_RUN);
        self.dtype.is_float()
            && match (total, self.weights) {
                (Total::Products, Weights::Each(_) | Weights::Run(_)) => is_along,
                (Total::Sum | Total::Squares | Total::Min | Total::Max, Weights::None) => is_along || is_across,
                (Total::Sum | Total::Squares | Total::Min | Total::Max, Weights::Mask(_)) => inner > 1,
                (Total::Sum | Total::Squares | Total::Min | Total::Max, Weights::Picked(_)) => is_across,
                _ => false,
            }
    }

    /// Those of some positions of the outer axis.
    pub fn part(self, outer: Range<usize>, [_, count, inner]: [usize; 3]) -> Self {
        let bytes = count * inner * self.dtype.width();
        let bytes = outer.start * bytes..outer.end * bytes;
        let weights = match self.weights {
            Weights::Each(factors) => Weights::Each(&factors[bytes.clone()]),
            Weights::Mask(mask) => Weights::Mask(&mask[outer.start * count..outer.end * count]),
            same => same,
        };
        Self { cells: &self.cells[bytes], weights, ..self }
    }

    /// Writes the dot product of each run of `count` cells with the weights, if all are `float32` and the runs are short.
    /// Totals in memory would there cost as much as the products.
    pub fn set_short_products(self, pacer: &Pacer, count: usize, results: &mut [u8]) -> bool {
        struct Kernel<'a>(&'a Pacer, Times<&'a [f32], Shared<&'a [f32]>>, usize, &'a mut [f32]);
        impl WithVectors for Kernel<'_> {
            #[inline(always)]
            fn run<S: Vectors>(self, simd: S) {
                let Self(pacer, source, count, results) = self;
                let terms = Loop::<LastSum<S>, _, 1> { simd, pacer, source };
                // SAFETY: there was found to be a run for each result, and the weights repeat.
                unsafe { terms.short(count, Planes::new(results), |_, [sum]| [sum + 0.0]) }
            }
        }
        let (Weights::Run(factors), DType::Float32, 2..SHORTEST_RUN) = (self.weights, self.dtype, count) else {
            return false;
        };
        assert_eq!(self.cells.len(), count * results.len());
        let weights = repeated(&cast_slice(factors)[..count]);
        pacer.isa.dispatch(Kernel(
            pacer,
            Times(cast_slice(self.cells), Shared(&weights)),
            count,
            cast_slice_mut(results),
        ));
        true
    }

    /// As [`super::Reducer::add`], of the reducer that `total` has for the dtype.
    pub fn add(self, pacer: &Pacer, total: Total, form: [usize; 3], totals: &mut [u8], at: usize) {
        assert!(self.suit(total, form) && self.cells.len() >= form.iter().product::<usize>() * self.dtype.width());
        if let Weights::Picked(starts) = self.weights {
            let last = starts[..form[1]].iter().max().map_or(0, |start| start + form[2]);
            assert!(form[0] == 1 && last * self.dtype.width() <= self.cells.len());
        }
        let task = Task { pacer, form, weights: self.weights, totals, at };
        macro_rules! run {
            ($fold:ty, $partial:ty, $across:literal, $type:ty = $source:expr) => {{
                struct Kernel<'a>(Task<'a>, $type);
                impl WithVectors for Kernel<'_> {
                    #[inline(always)]
                    fn run<S: Vectors>(self, simd: S) {
                        // SAFETY: the cells and their factors were found to fill the form, which suits.
                        unsafe { self.0.run::<$fold, $partial, _, _, $across>(simd, self.1) }
                    }
                }
                pacer.isa.dispatch(Kernel(task, $source))
            }};
        }
        macro_rules! of_dtype {
            ($cell:ty, $wide:ty, $lanes:ident, $sum:ident, $products:ident) => {{
                let terms = cast_slice(self.cells);
                match (total, self.weights) {
                    (_, Weights::Each(factors)) => {
                        let weights = cast_slice(&factors[..self.cells.len()]);
                        run!(Sum<$wide>, $products<S>, false, Times<&'a [$cell], &'a [$cell]> = Times(terms, weights))
                    }
                    (_, Weights::Run(factors)) => {
                        let factors = &cast_slice(factors)[..form[1]];
                        let short = (factors.len() < SHORTEST_RUN).then(|| repeated(factors));
                        let weights = Shared(short.as_ref().map_or(factors, |short| &short[..]));
                        run!(Sum<$wide>, $products<S>, false, Times<&'a [$cell], Shared<&'a [$wide]>> = Times(terms, weights))
                    }
                    (Total::Min, _) => run!(Extreme<$wide, false>, Best<$lanes<S>, false>, true, &'a [$cell] = terms),
                    (Total::Max, _) => run!(Extreme<$wide, true>, Best<$lanes<S>, true>, true, &'a [$cell] = terms),
                    (Total::Squares, _) => run!(Sum<$wide>, $sum<S>, true, Squared<&'a [$cell]> = Squared(terms)),
                    _ => run!(Sum<$wide>, $sum<S>, true, &'a [$cell] = terms),
                }
            }};
        }
        match self.dtype {
            DType::Float16 => of_dtype!(f16, f32, Singles, QuickSum, QuickSum),
            DType::BFloat16 if total == Total::Squares && form[2] == 1 && form[1] >= SHORTEST_RUN => {
                pacer.isa.dispatch(BrainSquares(task, cast_slice(self.cells)))
            }
            DType::BFloat16 => of_dtype!(bf16, f32, Singles, WideSum, QuickSum),
            DType::Float32 => of_dtype!(f32, f32, Singles, WideSum, QuickSum),
            _ => of_dtype!(f64, f64, Doubles, CompensatedSum, CompensatedSum),
        }
    }
}

/// The factors of a short run, over and over, so that a vector can hold those of several runs.
fn repeated<T: Cell>(factors: &[T]) -> [T; 2 * SHORTEST_RUN] {
    let mut again = factors.iter().cycle();
    std::array::from_fn(|_| *again.next().expect("a run has terms"))
}

struct Task<'a> {
    pacer: &'a Pacer,
    form: [usize; 3],
    weights: Weights<'a>,
    totals: &'a mut [u8],
    at: usize,
}

impl Task<'_> {
    /// Only with `ACROSS` may the form have an inner size.
    ///
    /// # Safety
    /// The source has the form's terms, and the form suits.
    #[inline(always)]
    unsafe fn run<F, K, A, const P: usize, const ACROSS: bool>(self, simd: <K::Lanes as Lanes>::Simd, source: A)
    where
        F: Fold<P, Word = K::Word>,
        K: Partial<P>,
        A: Source<K::Lanes>,
    {
        let ([outer, count, inner], terms) = (self.form, Loop::<K, A, P> { simd, pacer: self.pacer, source });
        let totals = Planes::new(cast_slice_mut(self.totals)).part(self.at, outer * inner);
        // SAFETY: as the caller promises.
        unsafe {
            match self.weights {
                Weights::Picked(starts) if ACROSS => terms.picked(starts, count, totals),
                Weights::Mask(mask) if ACROSS && inner < SHORTEST_RUN => {
                    terms.masked_short::<F>(self.form, mask, totals)
                }
                weights if ACROSS && inner > 1 => {
                    terms.across(self.form, if let Weights::Mask(mask) = weights { Some(mask) } else { None }, totals)
                }
                _ if count < SHORTEST_RUN => terms.short(count, totals, F::merge),
                Weights::Run(factors) if !ACROSS && factors.len() >= LONG_FACTORS && !self.pacer.prefers_one_stream => {
                    terms.abreast::<F>(count, totals)
                }
                _ => terms.along::<F>(count, totals),
            }
        }
    }
}

/// Squares along long runs of `bfloat16`. In `float64` they would be slower than memory, and no square cancels another.
struct BrainSquares<'a>(Task<'a>, &'a [bf16]);

impl WithVectors for BrainSquares<'_> {
    #[inline(always)]
    fn run<S: Vectors>(self, simd: S) {
        let Self(Task { pacer, form: [outer, count, _], totals, at, .. }, cells) = self;
        assert!(count >= SHORTEST_RUN);
        for (total, run) in cast_slice_mut::<_, f64>(totals)[at..][..outer].iter_mut().zip(cells.chunks_exact(count)) {
            let source = Squared(run);
            // SAFETY: the run has this many terms, which fill a vector.
            *total += unsafe {
                match (Loop::<QuickSum<S>, _, 1> { simd, pacer, source }).run::<Sum<f32>>(0, count) {
                    [squares] if SAFE_SQUARES.contains(&squares) => squares,
                    // The run is in cache now, and must not move the pacer again.
                    _ => Loop::<WideSum<S>, _, 1> { simd, pacer: &Pacer::new(pacer.isa), source }
                        .run::<Sum<f32>>(0, count)[0],
                }
            };
        }
    }
}
