//! The loops that fold tiles into running totals, for any kind of total.
//!
//! A total is `P` words. Many totals are stored as `P` planes, one after the other, so that they load as vectors.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Cell, Isa};
use crate::types::DType;

/// The partial totals that a run of terms is dealt into. Float addition is not associative, so the compiler would
/// keep one total scalar.
pub(super) const ALONG_LANES: usize = 32;

/// The neighbouring totals that take their terms together.
pub(super) const ACROSS_LANES: usize = 16;

/// One kind of total.
pub(super) trait Fold<const P: usize>: Sync {
    type Term: Cell;
    type Word: Cell;
    const START: [Self::Word; P];

    /// `position` counts the terms of this total.
    fn add(total: [Self::Word; P], term: Self::Term, position: u32) -> [Self::Word; P];
    fn merge(total: [Self::Word; P], other: [Self::Word; P]) -> [Self::Word; P];
    fn float(total: [Self::Word; P]) -> f64;

    /// The exact value, for a total of integers.
    fn integer(_: [Self::Word; P]) -> Option<i128> {
        None
    }
}

/// A [`Fold`] behind bytes. All slices are aligned to 8 bytes or to their elements.
pub trait Reducer: Sync {
    /// The bytes of one total.
    fn width(&self) -> usize;

    fn start(&self, totals: &mut [u8]);

    /// Adds `terms`, of the shape `form`, along its middle axis into the totals from number `at` on. `first` is the
    /// position of each total's first term.
    fn add(&self, isa: Isa, terms: &[u8], form: [usize; 3], first: usize, totals: &mut [u8], at: usize);

    fn merge(&self, totals: &mut [u8], others: &[u8]);

    /// Writes each total, divided by `divisor` if `dtype` is a float. False if an integer does not fit.
    ///
    /// `dtype` is `float32`, `float64`, `int64`, `uint64` or one byte wide.
    fn finish(&self, isa: Isa, totals: &[u8], divisor: f64, dtype: DType, out: &mut [u8]) -> bool;
}

pub(super) struct Loops<F, const P: usize>(PhantomData<F>);

pub(super) const fn reducer<F: Fold<P> + 'static, const P: usize>() -> &'static dyn Reducer {
    &Loops::<F, P>(PhantomData)
}

#[inline(always)]
fn planes<W: Cell, const P: usize>(totals: &[u8]) -> [&[W]; P] {
    let words = cast_slice::<_, W>(totals);
    from_fn(|plane| &words[plane * (words.len() / P)..][..words.len() / P])
}

impl<F: Fold<P>, const P: usize> Loops<F, P> {
    #[inline(always)]
    fn lane<const N: usize>(lanes: &[[F::Word; N]; P], lane: usize) -> [F::Word; P] {
        from_fn(|plane| lanes[plane][lane])
    }

    #[inline(always)]
    fn set_lane<const N: usize>(lanes: &mut [[F::Word; N]; P], lane: usize, total: [F::Word; P]) {
        for plane in 0..P {
            lanes[plane][lane] = total[plane];
        }
    }

    #[inline(always)]
    fn halve<const HALF: usize>(lanes: &mut [[F::Word; ALONG_LANES]; P]) {
        for lane in 0..HALF {
            Self::set_lane(lanes, lane, F::merge(Self::lane(lanes, lane), Self::lane(lanes, lane + HALF)));
        }
    }

    /// The total of a run of at least `ALONG_LANES` terms.
    #[inline(always)]
    fn along(run: &[F::Term], first: usize) -> [F::Word; P] {
        let mut lanes = F::START.map(|word| [word; ALONG_LANES]);
        let (chunks, tail) = run.as_chunks::<ALONG_LANES>();
        for (number, chunk) in chunks.iter().enumerate() {
            let first = (first + number * ALONG_LANES) as u32;
            for (lane, &term) in chunk.iter().enumerate() {
                let total = F::add(Self::lane(&lanes, lane), term, first.wrapping_add(lane as u32));
                Self::set_lane(&mut lanes, lane, total);
            }
            keep_lanes_apart();
        }
        if let Some(chunk) = run.last_chunk::<ALONG_LANES>().filter(|_| !tail.is_empty()) {
            let (first, done) = ((first + run.len() - ALONG_LANES) as u32, (ALONG_LANES - tail.len()) as u32);
            for (lane, &term) in chunk.iter().enumerate() {
                let old = Self::lane(&lanes, lane);
                let new = F::add(old, term, first.wrapping_add(lane as u32));
                Self::set_lane(
                    &mut lanes,
                    lane,
                    from_fn(|word| if lane as u32 >= done { new[word] } else { old[word] }),
                );
            }
        }
        Self::halve::<16>(&mut lanes);
        Self::halve::<8>(&mut lanes);
        Self::halve::<4>(&mut lanes);
        Self::halve::<2>(&mut lanes);
        Self::halve::<1>(&mut lanes);
        Self::lane(&lanes, 0)
    }

    /// Adds `count` lines of terms, `stride` apart, to neighbouring totals.
    #[inline(always)]
    fn across(lanes: &mut [[F::Word; ACROSS_LANES]; P], terms: &[F::Term], [count, stride]: [usize; 2], first: usize) {
        for line in 0..count {
            let chunk = &terms[line * stride..][..ACROSS_LANES];
            for (lane, &term) in chunk.iter().enumerate() {
                Self::set_lane(lanes, lane, F::add(Self::lane(lanes, lane), term, (first + line) as u32));
            }
            keep_lanes_apart();
        }
    }
}

/// Stops the compiler from vectorising the loop that calls this, which would undo the lanes inside it.
#[inline(always)]
fn keep_lanes_apart() {
    // SAFETY: there are no instructions.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

impl<F: Fold<P>, const P: usize> Reducer for Loops<F, P> {
    fn width(&self) -> usize {
        P * size_of::<F::Word>()
    }

    fn start(&self, totals: &mut [u8]) {
        let words = cast_slice_mut::<_, F::Word>(totals);
        let count = (words.len() / P).max(1);
        words.chunks_mut(count).zip(F::START).for_each(|(plane, word)| plane.fill(word));
    }

    fn add(
        &self,
        isa: Isa,
        terms: &[u8],
        [outer, count, inner]: [usize; 3],
        first: usize,
        totals: &mut [u8],
        at: usize,
    ) {
        let (terms, words) = (cast_slice::<_, F::Term>(terms), cast_slice_mut::<_, F::Word>(totals));
        let plane = words.len() / P;
        let parts = (0..outer).map(|part| (&terms[part * count * inner..][..count * inner], at + part * inner));
        if inner == 1 && count >= ALONG_LANES {
            return isa.run(
                #[inline(always)]
                || {
                    for (run, at) in parts {
                        let total = F::merge(from_fn(|word| words[word * plane + at]), Self::along(run, first));
                        (0..P).for_each(|word| words[word * plane + at] = total[word]);
                    }
                },
            );
        }
        if inner >= ACROSS_LANES {
            return isa.run(
                #[inline(always)]
                || {
                    let load = |words: &[F::Word], at: usize| -> [[F::Word; ACROSS_LANES]; P] {
                        from_fn(|word| *words[word * plane + at..].first_chunk().expect("a total for each term"))
                    };
                    for (terms, at) in parts {
                        // The last lanes may overlap those before them. Loaded now, they come out the same.
                        let last = inner - ACROSS_LANES;
                        let last_lanes = load(words, at + last);
                        let mut start = 0;
                        loop {
                            let mut lanes = if start == last { last_lanes } else { load(words, at + start) };
                            Self::across(&mut lanes, &terms[start..], [count, inner], first);
                            for (word, lanes) in lanes.iter().enumerate() {
                                words[word * plane + at + start..][..ACROSS_LANES].copy_from_slice(lanes);
                            }
                            if start == last {
                                break;
                            }
                            start = last.min(start + ACROSS_LANES);
                        }
                    }
                },
            );
        }
        for (terms, at) in parts {
            for column in 0..inner {
                let mut total = from_fn(|word| words[word * plane + at + column]);
                for line in 0..count {
                    total = F::add(total, terms[line * inner + column], (first + line) as u32);
                }
                (0..P).for_each(|word| words[word * plane + at + column] = total[word]);
            }
        }
    }

    fn merge(&self, totals: &mut [u8], others: &[u8]) {
        let (words, others) = (cast_slice_mut::<_, F::Word>(totals), planes::<F::Word, P>(others));
        let plane = others[0].len();
        for at in 0..plane {
            let total = F::merge(from_fn(|word| words[word * plane + at]), from_fn(|word| others[word][at]));
            (0..P).for_each(|word| words[word * plane + at] = total[word]);
        }
    }

    fn finish(&self, isa: Isa, totals: &[u8], divisor: f64, dtype: DType, out: &mut [u8]) -> bool {
        let planes = planes::<F::Word, P>(totals);
        let totals = (0..planes[0].len()).map(move |at| from_fn(|word| planes[word][at]));
        fn integers<T: Cell + TryFrom<i128>>(totals: impl Iterator<Item = Option<i128>>, out: &mut [u8]) -> bool {
            let fitted = totals.map(|total| T::try_from(total?).ok());
            cast_slice_mut::<_, T>(out)
                .iter_mut()
                .zip(fitted)
                .all(|(out, total)| total.map(|total| *out = total).is_some())
        }
        match dtype {
            // The reciprocal's rounding is far below that of a `float32`.
            DType::Float32 => isa.run(
                #[inline(always)]
                || {
                    let (out, scale) = (cast_slice_mut::<_, f32>(out), divisor.recip());
                    out.iter_mut().zip(totals).for_each(|(out, total)| *out = (F::float(total) * scale) as f32);
                },
            ),
            DType::Float64 => {
                cast_slice_mut::<_, f64>(out)
                    .iter_mut()
                    .zip(totals)
                    .for_each(|(out, total)| *out = F::float(total) / divisor);
            }
            DType::Int64 => return integers::<i64>(totals.map(F::integer), out),
            DType::UInt64 => return integers::<u64>(totals.map(F::integer), out),
            _ => return integers::<u8>(totals.map(F::integer), out),
        }
        true
    }
}
