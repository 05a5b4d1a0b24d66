//! The loops that fold floats: along long runs, along short ones, and across neighbouring totals.
//!
//! The compiler may not reorder sums of floats, so these are written with vector types.

use super::Pacer;
use super::lanes::{Lanes, each};
use super::partials::{Partial, Pending, Source};
use super::planes::Planes;
use super::reducer::Fold;
use super::stream::LINE;

/// The lines that are added to their totals at once.
const LINES: usize = 8;

/// The short lines that are read once for each vector of their totals, while they are in the nearest cache.
const SHORT_LINES: usize = 64;

/// The bytes of a run that are worth telling the pacer of.
const LEAST_STEP: usize = 256;

/// The bytes of a line that is worth fetching on its own.
const LEAST_PICKED: usize = 512;

// Each halves this many vectors, which `$next` gives in turn, down to one.
macro_rules! two {
    ($next:expr) => {
        $next.halve($next)
    };
}
macro_rules! four {
    ($next:expr) => {
        two!(two!($next))
    };
}
macro_rules! eight {
    ($next:expr) => {
        two!(four!($next))
    };
}
macro_rules! sixteen {
    ($next:expr) => {
        two!(eight!($next))
    };
}

/// A source of terms, on an instruction set, for the partial total `K`.
#[derive(Clone, Copy)]
pub(super) struct Loop<'a, K: Partial<P>, A, const P: usize> {
    pub simd: <K::Lanes as Lanes>::Simd,
    pub pacer: &'a Pacer,
    pub source: A,
}

impl<K: Partial<P>, A: Source<K::Lanes>, const P: usize> Loop<'_, K, A, P> {
    const LANES: usize = K::Lanes::COUNT;

    #[inline(always)]
    fn neutral(self) -> K::Lanes {
        K::Lanes::splat(self.simd, K::NEUTRAL)
    }

    /// # Safety
    /// As for [`Source::load`].
    #[inline(always)]
    unsafe fn one(self, start: usize, within: usize) -> K {
        // SAFETY: as the caller promises.
        K::of(unsafe { self.source.load(self.simd, start + within, within) })
    }

    /// The terms of a run that come after its last whole vector.
    ///
    /// # Safety
    /// The source has the run, which fills a vector.
    #[inline(always)]
    unsafe fn rest(self, start: usize, count: usize) -> K {
        let lanes = Self::LANES;
        // SAFETY: the vector ends where the run does.
        let last = unsafe { self.source.load(self.simd, start + count - lanes, count - lanes) };
        let is_new = K::Lanes::splat(self.simd, (lanes - count % lanes) as f64).le(K::Lanes::numbered(self.simd));
        K::of(last.or_else(is_new, self.neutral()))
    }

    /// The total of the `count` terms from `start` on.
    ///
    /// # Safety
    /// The source has those terms, and they fill a vector.
    #[inline(always)]
    pub unsafe fn run<F: Fold<P, Word = K::Word>>(self, start: usize, count: usize) -> [K::Word; P] {
        let (lanes, whole) = (Self::LANES, count - count % Self::LANES);
        let (mut total, mut at) = (F::START, 0);
        // SAFETY: every vector that is loaded ends at or before the run's end.
        unsafe {
            let mut partial = K::of(self.neutral());
            if whole < count {
                self.pacer.step(count % lanes * A::WIDTH);
                partial = self.rest(start, count);
            }
            while at < whole {
                let end = whole.min(at + K::DEPTH * lanes);
                while at + 8 * lanes <= end {
                    let most = (LEAST_STEP / (8 * lanes * A::WIDTH).max(1)).max(1);
                    let rounds = if most == 1 { 1 } else { most.min((end - at) / (8 * lanes)) };
                    self.pacer.step(rounds * 8 * lanes * A::WIDTH);
                    for _ in 0..rounds {
                        let first = self.four([start; 4], [at, at + lanes, at + 2 * lanes, at + 3 * lanes]);
                        at += 4 * lanes;
                        let second = self.four([start; 4], [at, at + lanes, at + 2 * lanes, at + 3 * lanes]);
                        at += 4 * lanes;
                        partial = partial.join(first.join(second));
                    }
                }
                self.pacer.step((end - at) * A::WIDTH);
                while at < end {
                    partial = partial.join(self.one(start, at));
                    at += lanes;
                }
                total = F::merge(total, partial.words());
                partial = K::of(self.neutral());
            }
        }
        total
    }

    /// # Safety
    /// As for [`Self::one`], of each.
    #[inline(always)]
    unsafe fn four(self, starts: [usize; 4], within: [usize; 4]) -> K {
        // SAFETY: as the caller promises.
        unsafe {
            let first = self.one(starts[0], within[0]).join(self.one(starts[1], within[1]));
            first.join(self.one(starts[2], within[2]).join(self.one(starts[3], within[3])))
        }
    }

    /// Adds a run of `count` terms to each total.
    ///
    /// # Safety
    /// The source has those terms, and each run fills a vector.
    #[inline(always)]
    pub unsafe fn along<F: Fold<P, Word = K::Word>>(self, count: usize, totals: Planes<K::Word, P>) {
        for at in 0..totals.len {
            // SAFETY: as the caller promises.
            totals.set(at, F::merge(totals.get(at), unsafe { self.run::<F>(at * count, count) }));
        }
    }

    /// As [`Self::along`], with several runs side by side, so that a factor that they share is read once for all. The
    /// next as many are fetched meanwhile or, if those would pass the cache, what follows in each.
    ///
    /// # Safety
    /// As for [`Self::along`].
    #[inline(always)]
    pub unsafe fn abreast<F: Fold<P, Word = K::Word>>(self, count: usize, totals: Planes<K::Word, P>) {
        let (lanes, whole, together) = (Self::LANES, count - count % Self::LANES, totals.len - totals.len % LINES);
        let ahead = if count * A::WIDTH <= 8 << 10 { LINES * count } else { (1 << 10) / A::WIDTH };
        // SAFETY: every vector that is loaded ends at or before its run's end.
        unsafe {
            for first in (0..together).step_by(LINES) {
                let starts: [usize; LINES] = each!(line => (first + line) * count);
                let mut partials = each!(line => self.rest(starts[line], count));
                for from in (0..whole).step_by(K::DEPTH / 2 * lanes) {
                    for at in (from..whole.min(from + K::DEPTH / 2 * lanes)).step_by(lanes) {
                        if (at * A::WIDTH).is_multiple_of(LINE) {
                            _ = each!(line => self.source.fetch(starts[line] + at + ahead));
                        }
                        partials = each!(line => partials[line].join(self.one(starts[line], at)));
                    }
                    partials = each!(line => {
                        totals.set(first + line, F::merge(totals.get(first + line), partials[line].words()));
                        K::of(self.neutral())
                    });
                }
            }
            for at in together..totals.len {
                totals.set(at, F::merge(totals.get(at), self.run::<F>(at * count, count)));
            }
        }
    }

    /// As [`Self::along`], for runs of two terms or more that are short.
    ///
    /// A vector takes as many runs as fit when each is padded to a power of two. Joining neighbouring lanes then makes
    /// one vector of two, until each lane is a run's total. Weights that repeat fill a vector more than a run has.
    ///
    /// # Safety
    /// The source has those terms.
    #[inline(always)]
    pub unsafe fn short(
        self,
        count: usize,
        totals: Planes<K::Word, P>,
        merge: impl Fn([K::Word; P], [K::Word; P]) -> [K::Word; P],
    ) {
        let (lanes, padded) = (Self::LANES, count.next_power_of_two().min(Self::LANES));
        let (step, before) = (lanes / padded * count, (count - 1) / lanes * lanes);
        let order = K::Lanes::order(|lane| ((lane >> padded.ilog2()) * count + (lane & (padded - 1))) % lanes);
        let numbers = K::Lanes::numbered(self.simd);
        let is_term =
            numbers.permute(K::Lanes::order(|lane| lane & (padded - 1))).lt(numbers.all((count - before) as f64));
        // The last vector of a round reads past that round's terms.
        let beyond = (before + lanes - step).div_ceil(count);
        let whole = totals.len.saturating_sub(beyond) / lanes * lanes;
        macro_rules! rounds {
            ($halvings:ident, |$start:ident| $vector:expr) => {
                for first in (0..whole).step_by(lanes) {
                    self.pacer.step(lanes * count * A::WIDTH);
                    let mut $start = first * count;
                    macro_rules! one {
                        () => {{
                            let vector = $vector;
                            $start += step;
                            vector
                        }};
                    }
                    // SAFETY: the runs after `whole` have the terms that a round reads past its own.
                    unsafe { $halvings!(one!()).added(totals, first).store(totals, first) };
                    _ = $start;
                }
            };
        }
        macro_rules! with_padding {
            ($halvings:ident) => {
                if count == padded {
                    rounds!($halvings, |start| self.one(start, 0))
                } else if padded < lanes {
                    rounds!($halvings, |start| {
                        K::of(self.source.load(self.simd, start, 0).permute(order).or_else(is_term, self.neutral()))
                    })
                } else {
                    rounds!($halvings, |start| {
                        let last = self.source.load(self.simd, start + before, before);
                        let mut partial = K::of(last.or_else(is_term, self.neutral()));
                        for within in (0..before).step_by(lanes) {
                            partial = partial.join(self.one(start, within));
                        }
                        partial
                    })
                }
            };
        }
        match padded {
            2 => with_padding!(two),
            4 if Self::LANES >= 4 => with_padding!(four),
            8 if Self::LANES >= 8 => with_padding!(eight),
            _ if Self::LANES >= 16 => with_padding!(sixteen),
            _ => unreachable!("a run has two terms"),
        }
        for at in whole..totals.len {
            let mut partial = K::of(self.neutral());
            for within in (0..count).step_by(lanes) {
                let terms = self.source.load_padded(self.simd, at * count + within, within);
                let is_own = numbers.lt(numbers.all((count - within) as f64));
                partial = partial.join(K::of(terms.or_else(is_own, self.neutral())));
            }
            totals.set(at, merge(totals.get(at), partial.words()));
        }
    }

    /// Adds short lines, of the shape `form`, along its middle axis. A line counts unless its byte of the mask is 0.
    ///
    /// A vector takes whatever follows its line too, and those lanes are dropped.
    #[inline(always)]
    pub fn masked_short<F: Fold<P, Word = K::Word>>(self, form: [usize; 3], mask: &[u8], totals: Planes<K::Word, P>) {
        let ([outer, count, inner], zero) = (form, K::Lanes::splat(self.simd, 0.0));
        for part in 0..outer {
            let (mut line, end) = (part * count, (part + 1) * count);
            while line < end {
                let mask = &mask[line..end.min(line + K::DEPTH.min(SHORT_LINES))];
                self.pacer.step(mask.len() * inner * A::WIDTH);
                let mut column = 0;
                while column < inner {
                    let mut partial = K::of(self.neutral());
                    for (number, &counts) in mask.iter().enumerate() {
                        let terms = self.source.load_padded(self.simd, (line + number) * inner + column, 0);
                        partial = partial.join(K::of(terms.or_else(zero.lt(zero.all(counts.into())), self.neutral())));
                    }
                    let (planes, first) = (partial.planes(), part * inner + column);
                    for at in 0..Self::LANES.min(inner - column) {
                        let mut words = F::START;
                        (0..P).for_each(|plane| words[plane] = planes[plane].lane(at).into());
                        totals.set(first + at, F::merge(totals.get(first + at), words));
                    }
                    column += Self::LANES;
                }
                line += mask.len();
            }
        }
    }

    /// Adds the lines that start at these positions, one term of each to each total. With `FETCH`, each has the
    /// one that is listed [`LINES`] later fetched meanwhile.
    ///
    /// # Safety
    /// The source has the terms of the first `N`, and the totals fill a vector.
    #[inline(always)]
    unsafe fn lines<const N: usize, const FETCH: bool>(self, starts: &[usize], totals: Planes<K::Word, P>) {
        let mut own = [0; LINES];
        own[..N].copy_from_slice(&starts[..N]);
        let later: [usize; LINES] = each!(line => starts.get(LINES + line).copied().unwrap_or(own[line]));
        macro_rules! fetch {
            ($at:expr) => {
                _ = each!(line => if line < N { self.source.fetch(later[line] + $at) })
            };
        }
        let [a, b, c, d, e, f, g, h] = own;
        macro_rules! added {
            ($at:expr) => {
                match N {
                    1 => self.one(a, $at),
                    4 => self.four([a, b, c, d], [$at; 4]),
                    _ => self.four([a, b, c, d], [$at; 4]).join(self.four([e, f, g, h], [$at; 4])),
                }
                .added(totals, $at)
            };
        }
        let (last, mut at) = (totals.len - Self::LANES, 0);
        // SAFETY: no vector starts after the last.
        unsafe {
            // It may overlap the one before, so it starts from the totals as they were.
            let at_end = added!(last);
            while at < last {
                let bytes = if FETCH { LINE } else { 2 * LINE };
                let end = last.next_multiple_of(Self::LANES).min(at + bytes / A::WIDTH);
                if FETCH {
                    fetch!(at);
                } else {
                    self.pacer.step(N * (end - at) * A::WIDTH);
                }
                while at < end {
                    added!(at).store(totals, at);
                    at += Self::LANES;
                }
            }
            if FETCH {
                fetch!(last);
                fetch!(totals.len - 1);
            } else {
                self.pacer.step(N * (totals.len - at) * A::WIDTH);
            }
            at_end.store(totals, last);
        }
    }

    /// Adds the first `count` of the lines that start at these positions, and fetches those that follow.
    ///
    /// # Safety
    /// The source has the terms of that many, and a line fills a vector.
    #[inline(always)]
    pub unsafe fn picked(self, starts: &[usize], count: usize, totals: Planes<K::Word, P>) {
        // SAFETY: as the caller promises.
        unsafe {
            for first in (0..count - count % LINES).step_by(LINES) {
                self.lines::<LINES, true>(&starts[first..], totals);
            }
            if count % LINES >= 4 {
                self.lines::<4, true>(&starts[count - count % LINES..], totals);
            }
            for one in count - count % 4..count {
                self.lines::<1, true>(&starts[one..], totals);
            }
        }
    }

    /// Adds terms of the shape `form` along its middle axis. A line counts unless its byte of the mask is 0.
    ///
    /// # Safety
    /// The source has those terms, and a line fills a vector.
    #[inline(always)]
    pub unsafe fn across(self, [outer, count, inner]: [usize; 3], mask: Option<&[u8]>, totals: Planes<K::Word, P>) {
        // Long lines that do not count are not even fetched.
        if let Some(mask) = mask.filter(|_| inner * A::WIDTH >= LEAST_PICKED) {
            // The lines that follow in memory are most likely those of the next call.
            let (mut starts, mut done) = (Vec::with_capacity(outer * count + LINES), 0);
            let is_wanted = |&line: &usize| line >= outer * count || mask[line] != 0;
            starts.extend((0..outer * count + LINES).filter(is_wanted).map(|line| line * inner));
            for part in 0..outer {
                let kept = starts[done..].partition_point(|&start| start < (part + 1) * count * inner);
                // SAFETY: as the caller promises.
                unsafe { self.picked(&starts[done..], kept, totals.part(part * inner, inner)) };
                done += kept;
            }
            return;
        }
        let most = self.pacer.lines_at_once(inner * A::WIDTH);
        for part in 0..outer {
            let (totals, mut line, end) = (totals.part(part * inner, inner), part * count, (part + 1) * count);
            while line < end {
                let (mut starts, mut kept, from) = ([0; LINES], 0, line);
                while kept < most && line < end {
                    starts[kept] = line * inner;
                    kept += usize::from(mask.is_none_or(|mask| mask[line] != 0));
                    line += 1;
                }
                self.pacer.step((line - from - kept) * inner * A::WIDTH);
                // SAFETY: as the caller promises.
                unsafe {
                    if kept == LINES {
                        self.lines::<LINES, false>(&starts, totals);
                        continue;
                    }
                    if kept >= 4 {
                        self.lines::<4, false>(&starts, totals);
                    }
                    for one in kept / 4 * 4..kept {
                        self.lines::<1, false>(&starts[one..], totals);
                    }
                }
            }
        }
    }
}
