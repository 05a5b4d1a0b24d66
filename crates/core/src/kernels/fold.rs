//! The loops that fold tiles into running totals, for any kind of total.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::isa::WithVectors;
use super::pacer::CHUNK;
use super::planes::Planes;
use super::reducer::{Fold, NOWHERE};
use super::vectors::Vectors;
use super::{Cell, Floats, Isa, Pacer, Reducer, Total, Weights};
use crate::types::DType;

/// A fold vectorises along a run of this many terms, or across this many neighbouring totals.
pub const SHORTEST_RUN: usize = 32;

/// Fewer neighbouring totals, down to this many, are computed `NARROW` at a time if they start afresh.
pub(super) const FEWEST_TOTALS: usize = 3;
const NARROW: usize = 8;

/// Many short lines are added this many side by side.
const SIDE_BY_SIDE: usize = 16;
pub const MANY_LINES: usize = 8 * SIDE_BY_SIDE;

/// The segments that are sorted by length at once, and the longest whose length is told apart.
const SORTED: usize = 256;
const LONGEST_SORTED: usize = 31;

/// Bytes that are fetched this far ahead are still in cache when their turn comes.
const LONGEST_LEAD: usize = 128 << 10;

/// The sets of such totals that share one loop.
const PARTS: usize = 4;

/// Whether a reducer has a loop that vectorises for terms of this form, which must else be rearranged.
pub fn suits_as_stored(total: Total, [outer, count, inner]: [usize; 3], starts_afresh: bool) -> bool {
    match inner {
        1 => count >= SHORTEST_RUN,
        SHORTEST_RUN.. => true,
        _ if count >= MANY_LINES => !total.is_position(),
        _ => starts_afresh && inner >= FEWEST_TOTALS && outer > 2 * PARTS,
    }
}

/// How far ahead to fetch segments of about `bytes` that have `inner` totals each. Those with few are read out of order.
pub fn lead_of_segments(bytes: usize, inner: usize) -> usize {
    if inner < SHORTEST_RUN { (SORTED * bytes).min(LONGEST_LEAD) } else { 0 }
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
    /// Adds `N` lines of terms, one term of each to each total. Those of the first have the position `first`.
    #[inline(always)]
    fn add_lines<const N: usize>(pacer: &Pacer, totals: Planes<F::Word, P>, terms: &[F::Term], first: usize) {
        let terms = &terms[..N * totals.len];
        pacer.chunks(
            totals.len,
            [CHUNK / N.min(2), N * size_of::<F::Term>()],
            #[inline(always)]
            |chunk| {
                let part = totals.part(chunk.start, chunk.len());
                for at in 0..part.len {
                    let mut own = [F::Term::zeroed(); N];
                    for (line, term) in own.iter_mut().enumerate() {
                        // SAFETY: there are `N` lines of `len` terms.
                        *term = unsafe { *terms.get_unchecked(line * totals.len + chunk.start + at) };
                    }
                    part.set(at, F::add_several(part.get(at), own, first as u32));
                }
            },
        );
    }

    /// Adds whole lines of terms, several at a time, which saves loading and storing the totals for each.
    #[inline(always)]
    fn add_all(pacer: &Pacer, totals: Planes<F::Word, P>, terms: &[F::Term], count: usize, first: usize) {
        for line in (0..count / 4).map(|group| 4 * group) {
            Self::add_lines::<4>(pacer, totals, &terms[line * totals.len..], first + line);
        }
        for line in count / 4 * 4..count {
            Self::add_lines::<1>(pacer, totals, &terms[line * totals.len..], first + line);
        }
    }

    /// Adds many short lines as fewer long ones, whose totals are then merged.
    fn add_side_by_side(&self, pacer: &Pacer, terms: &[F::Term], totals: Planes<F::Word, P>) {
        let width = SIDE_BY_SIDE * totals.len;
        let (whole, rest) = terms.split_at(terms.len() - terms.len() % width);
        let mut words = vec![F::Word::zeroed(); P * width];
        self.start_with(pacer, cast_slice(whole), [1, whole.len() / width, width], cast_slice_mut(&mut words));
        let wide = Planes::<F::Word, P>::new(&mut words);
        rest.iter().enumerate().for_each(|(at, &term)| wide.set(at, F::add(wide.get(at), term, 0)));
        for at in 0..totals.len {
            let column = (0..SIDE_BY_SIDE).map(|side| wide.get(side * totals.len + at));
            totals.set(at, column.fold(totals.get(at), F::merge));
        }
    }

    /// For each of `PARTS` parts of the shape `[count, inner]`, sets `NARROW` totals from number `at` on.
    ///
    /// # Safety
    /// All those terms are readable, and the planes have those totals.
    #[inline(always)]
    unsafe fn narrow(terms: *const F::Term, [count, inner]: [usize; 2], totals: Planes<F::Word, P>, at: usize) {
        let mut parts = [[[F::Word::zeroed(); NARROW]; P]; PARTS];
        for lanes in &mut parts {
            (0..P).for_each(|plane| lanes[plane] = [F::START[plane]; NARROW]);
        }
        for line in 0..count {
            for (part, lanes) in parts.iter_mut().enumerate() {
                // SAFETY: as the caller promises.
                let terms = unsafe { terms.add((part * count + line) * inner).cast::<[F::Term; NARROW]>().read() };
                for (lane, &term) in terms.iter().enumerate() {
                    let mut total = F::START;
                    (0..P).for_each(|plane| total[plane] = lanes[plane][lane]);
                    let total = F::add(total, term, line as u32);
                    (0..P).for_each(|plane| lanes[plane][lane] = total[plane]);
                }
            }
        }
        for (part, lanes) in parts.iter().enumerate() {
            for (plane, words) in lanes.iter().enumerate() {
                // SAFETY: as the caller promises.
                unsafe { totals.word(plane, at + part * inner).cast::<[F::Word; NARROW]>().write(*words) };
            }
        }
    }

    /// Sets the totals of each segment, `LANES` at a time. The last of those may overlap the ones before.
    #[inline(always)]
    fn segments<const LANES: usize>(
        pacer: &Pacer,
        terms: &[F::Term],
        starts: &[u32],
        [lines, inner]: [usize; 2],
        totals: Planes<F::Word, P>,
    ) {
        let mut sorted = [0; SORTED];
        for number in 0..starts.len() - 1 {
            if number % SORTED == 0 {
                sort_by_length(&starts[number..starts.len().min(number + SORTED + 1)], &mut sorted);
            }
            let segment = number - number % SORTED + usize::from(sorted[number % SORTED]);
            let terms = &terms[starts[segment] as usize * lines * inner..starts[segment + 1] as usize * lines * inner];
            pacer.step(size_of_val(terms));
            for set in 0..inner.div_ceil(LANES) {
                let column = (set * LANES).min(inner - LANES);
                let mut lanes = [[F::Word::zeroed(); LANES]; P];
                (0..P).for_each(|plane| lanes[plane] = [F::START[plane]; LANES]);
                let (mut at, mut position) = (column, 0);
                while let Some(line) = terms.get(at..).and_then(<[_]>::first_chunk::<LANES>) {
                    for (lane, &term) in line.iter().enumerate() {
                        let total = F::add(from_fn(|plane| lanes[plane][lane]), term, position);
                        (0..P).for_each(|plane| lanes[plane][lane] = total[plane]);
                    }
                    (at, position) = (at + inner, position.wrapping_add(1));
                }
                let part = totals.part(segment * inner + column, LANES);
                (0..LANES).for_each(|lane| part.set(lane, from_fn(|plane| lanes[plane][lane])));
            }
        }
    }
}

/// Numbers the segments from the shortest on, so that the processor foresees where each one's loop ends.
#[inline(never)]
fn sort_by_length(starts: &[u32], sorted: &mut [u8; SORTED]) {
    let lengths = || starts.iter().zip(&starts[1..]).map(|(start, end)| LONGEST_SORTED.min((end - start) as usize));
    let mut places = [0u16; LONGEST_SORTED + 1];
    lengths().for_each(|length| places[length] += 1);
    places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
    for (segment, length) in lengths().enumerate() {
        sorted[usize::from(places[length]) % SORTED] = segment as u8;
        places[length] += 1;
    }
}

/// Adds a run of `count` terms to each total.
struct Runs<'a, F: Fold<P>, const P: usize> {
    pacer: &'a Pacer,
    terms: &'a [F::Term],
    count: usize,
    first: u32,
    totals: Planes<'a, F::Word, P>,
}

impl<F: Fold<P>, const P: usize> WithVectors for Runs<'_, F, P> {
    #[inline(always)]
    fn run<S: Vectors>(self, simd: S) {
        for (at, run) in self.terms.chunks_exact(self.count).enumerate() {
            self.totals.set(at, F::merge(self.totals.get(at), F::of_run(simd, self.pacer, run, self.first)));
        }
    }
}

impl<F: Fold<P>, const P: usize> Reducer for Loops<F, P> {
    fn width(&self) -> usize {
        P * size_of::<F::Word>()
    }

    fn start(&self, totals: &mut [u8]) {
        let words = cast_slice_mut::<_, F::Word>(totals);
        if self.starts_at_zero() {
            return words.fill(F::Word::zeroed());
        }
        words.chunks_mut((words.len() / P).max(1)).zip(F::START).for_each(|(plane, word)| plane.fill(word));
    }

    fn starts_at_zero(&self) -> bool {
        cast_slice::<_, u8>(&F::START).iter().all(|&byte| byte == 0)
    }

    fn add(
        &self,
        pacer: &Pacer,
        terms: &[u8],
        [outer, count, inner]: [usize; 3],
        first: usize,
        totals: &mut [u8],
        at: usize,
    ) {
        let floats = F::FLOATS.map(|dtype| Floats { dtype, cells: terms, weights: Weights::None });
        let is_few = outer * count * inner < SHORTEST_RUN;
        if let Some(floats) = floats.filter(|floats| !is_few && floats.suit(F::TOTAL, [outer, count, inner])) {
            return floats.add(pacer, F::TOTAL, [outer, count, inner], totals, at);
        }
        let (terms, totals) = (cast_slice::<_, F::Term>(terms), Planes::new(cast_slice_mut::<_, F::Word>(totals)));
        let (totals, terms) = (totals.part(at, outer * inner), &terms[..outer * count * inner]);
        if (2..SHORTEST_RUN).contains(&inner) && count >= MANY_LINES && !F::TOTAL.is_position() {
            let parts = terms.chunks(count * inner).enumerate();
            return parts
                .for_each(|(part, terms)| self.add_side_by_side(pacer, terms, totals.part(part * inner, inner)));
        }
        if inner == 1 && count < SHORTEST_RUN {
            for (at, run) in terms.chunks(count.max(1)).enumerate() {
                let terms = run.iter().zip(first as u32..);
                totals.set(at, terms.fold(totals.get(at), |total, (&term, position)| F::add(total, term, position)));
            }
            return;
        }
        if inner == 1 {
            return pacer.isa.dispatch(Runs::<F, P> { pacer, terms, count, first: first as u32, totals });
        }
        pacer.isa.run(
            #[inline(always)]
            move || {
                for part in 0..outer {
                    Self::add_all(
                        pacer,
                        totals.part(part * inner, inner),
                        &terms[part * count * inner..],
                        count,
                        first,
                    );
                }
            },
        );
    }

    fn start_with(&self, pacer: &Pacer, terms: &[u8], [outer, count, inner]: [usize; 3], bytes: &mut [u8]) {
        if !(FEWEST_TOTALS..SHORTEST_RUN).contains(&inner)
            || outer <= PARTS
            || count >= MANY_LINES && !F::TOTAL.is_position()
        {
            self.start(bytes);
            return self.add(pacer, terms, [outer, count, inner], 0, bytes, 0);
        }
        let (terms, totals) = (cast_slice::<_, F::Term>(terms), Planes::<F::Word, P>::new(cast_slice_mut(bytes)));
        assert!(terms.len() == outer * count * inner && totals.len == outer * inner);
        // Lanes past a part's own totals take whatever terms follow, and the next part overwrites them.
        let whole = outer.saturating_sub((inner.next_multiple_of(NARROW) - inner).div_ceil(inner)) / PARTS * PARTS;
        let chunk = CHUNK.div_ceil((PARTS * count * inner).max(1));
        pacer.isa.run(
            #[inline(always)]
            move || {
                pacer.chunks(
                    whole / PARTS,
                    [chunk, PARTS * count * inner * size_of::<F::Term>()],
                    #[inline(always)]
                    |sets| {
                        for part in sets.map(|set| set * PARTS) {
                            for column in (0..inner.div_ceil(NARROW)).rev().map(|set| set * NARROW) {
                                let first = terms.as_ptr().wrapping_add(part * count * inner + column);
                                // SAFETY: the parts after `whole` have a term and a total for each lane that is too many.
                                unsafe { Self::narrow(first, [count, inner], totals, part * inner + column) };
                            }
                        }
                    },
                )
            },
        );
        for (part, column) in (whole..outer).flat_map(|part| (0..inner).map(move |column| (part, column))) {
            let add = |total, line| F::add(total, terms[(part * count + line) * inner + column], line as u32);
            totals.set(part * inner + column, (0..count).fold(F::START, add));
        }
    }

    fn start_with_segments(&self, pacer: &Pacer, terms: &[u8], starts: &[u32], sizes: [usize; 2], bytes: &mut [u8]) {
        let ([lines, inner], segments) = (sizes, starts.len() - 1);
        let mean_count = (starts[segments] - starts[0]) as usize * lines / segments;
        if inner >= SHORTEST_RUN || inner == 1 && mean_count >= SHORTEST_RUN {
            self.start(bytes);
            for (segment, (&start, &end)) in starts.iter().zip(&starts[1..]).enumerate() {
                let terms = &terms[start as usize * lines * inner * size_of::<F::Term>()..];
                self.add(pacer, terms, [1, (end - start) as usize * lines, inner], 0, bytes, segment * inner);
            }
            return;
        }
        let (terms, totals) = (cast_slice(terms), Planes::new(cast_slice_mut(bytes)));
        match inner {
            1 => Self::segments::<1>(pacer, terms, starts, sizes, totals),
            2 | 3 => Self::segments::<2>(pacer, terms, starts, sizes, totals),
            _ => pacer.isa.run(
                #[inline(always)]
                move || Self::segments::<4>(pacer, terms, starts, sizes, totals),
            ),
        }
    }

    fn scatter(&self, terms: &[u8], numbers: &[isize], totals: &mut [u8]) {
        if !numbers.is_empty() {
            let totals = Planes::<F::Word, P>::new(cast_slice_mut(totals));
            for (&term, &at) in cast_slice(terms).iter().zip(numbers) {
                totals.set(at as usize, F::add(totals.get(at as usize), term, 0));
            }
        }
    }

    fn merge(&self, totals: &mut [u8], others: &[u8]) {
        self.merge_each(Isa::best(), totals, &[0], others, others.len() / self.width());
    }

    fn merge_each(&self, isa: Isa, slab: &mut [u8], places: &[usize], others: &[u8], size: usize) {
        let others = planes::<F::Word, P>(others);
        isa.run(
            #[inline(always)]
            move || {
                for (set, &place) in places.iter().enumerate().filter(|(_, place)| **place != NOWHERE) {
                    let totals = Planes::<F::Word, P>::new(cast_slice_mut(&mut slab[place..][..size * self.width()]));
                    let mut own = others;
                    (0..P).for_each(|plane| own[plane] = &others[plane][set * size..][..totals.len]);
                    #[expect(clippy::needless_range_loop, reason = "it indexes each plane")]
                    for at in 0..totals.len {
                        let mut other = F::START;
                        (0..P).for_each(|plane| other[plane] = own[plane][at]);
                        totals.set(at, F::merge(totals.get(at), other));
                    }
                }
            },
        );
    }

    fn finish(&self, isa: Isa, totals: &[u8], divisor: f64, dtype: DType, out: &mut [u8]) -> bool {
        let planes = planes::<F::Word, P>(totals);
        let totals = (0..planes[0].len()).map(move |at| from_fn(|word| planes[word][at]));
        fn integers<T: Cell + TryFrom<i128>>(totals: impl Iterator<Item = Option<i128>>, out: &mut [u8]) -> bool {
            cast_slice_mut::<_, T>(out).iter_mut().zip(totals).fold(true, |all_fit, (out, total)| {
                let fitted = total.and_then(|total| T::try_from(total).ok());
                *out = fitted.unwrap_or_default();
                all_fit & fitted.is_some()
            })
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
            DType::Float64 => isa.run(
                #[inline(always)]
                || {
                    let out = cast_slice_mut::<_, f64>(out).iter_mut().zip(totals);
                    if divisor == 1.0 {
                        out.for_each(|(out, total)| *out = F::float(total));
                    } else {
                        out.for_each(|(out, total)| *out = F::float(total) / divisor);
                    }
                },
            ),
            DType::Int64 => return integers::<i64>(totals.map(F::integer), out),
            DType::UInt64 => return integers::<u64>(totals.map(F::integer), out),
            _ => return integers::<u8>(totals.map(F::integer), out),
        }
        true
    }
}
