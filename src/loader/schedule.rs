//! Cuts the positions of a pass into each rank's batches.
//!
//! Positions that are still to come count from 0 here, end to end. Each rank gets one run of them.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tensql_core::{Result, bail};

/// One of `count` readers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// Counted from 0.
    pub index: usize,
    /// At least 1.
    pub count: usize,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    /// This reader's run of some units. The readers' counts differ by at most one.
    pub(super) fn of(self, units: usize) -> Range<usize> {
        let start = |index: usize| index * (units / self.count) + index.min(units % self.count);
        start(self.index)..start(self.index + 1)
    }
}

/// Ascending runs of positions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Runs(Vec<(usize, usize)>);

impl Runs {
    pub fn all(count: usize) -> Self {
        Self(vec![(0, count)])
    }

    fn len(&self) -> usize {
        self.0.iter().map(|run| run.1 - run.0).sum()
    }

    pub fn are_within(&self, count: usize) -> bool {
        self.0.iter().flat_map(|run| [run.0, run.1]).chain([count]).is_sorted()
    }

    /// The positions that some of them are, counted end to end.
    pub fn part(&self, own: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = self.0.iter().scan(0, move |before, &(start, end)| {
            let first = std::mem::replace(before, *before + end - start);
            let [from, to] = [own.start, own.end].map(|bound| start + (bound.clamp(first, *before) - first));
            Some(from..to)
        });
        runs.filter(|run| !run.is_empty())
    }

    /// All but these, which ascend and are counted end to end.
    pub fn without(&self, taken: impl Iterator<Item = Range<usize>>) -> Self {
        let bounds: Vec<_> =
            [0].into_iter().chain(taken.flat_map(|run| [run.start, run.end])).chain([self.len()]).collect();
        Self(bounds.chunks(2).flat_map(|gap| self.part(gap[0]..gap[1])).map(|run| (run.start, run.end)).collect())
    }

    /// Where the batches that end at these positions do, counted end to end. None reaches over a gap.
    fn ends(&self, ends: &[usize]) -> Vec<usize> {
        let (mut own, mut before) = (Vec::new(), 0);
        for &(start, end) in &self.0 {
            let inside = ends[ends.partition_point(|&other| other <= start)..].iter().take_while(|&&other| other < end);
            own.extend(inside.chain([&end]).map(|other| before + other - start));
            before += end - start;
        }
        own.dedup();
        own.retain(|&end| end > 0);
        own
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub size: usize,
    pub ranks: usize,
    pub drop_last: bool,
    pub even: bool,
}

/// One rank's batches.
pub struct Schedule {
    start: usize,
    /// The first `whole` have `size` samples, and `ends` has where each later one ends.
    size: usize,
    whole: usize,
    ends: Vec<usize>,
}

/// All the batches, before they are shared out.
pub struct Cuts {
    count: usize,
    /// Only where the order has its own.
    ends: Option<Vec<usize>>,
}

impl Cuts {
    pub fn new(left: &Runs, ends: Option<&[usize]>) -> Self {
        Self { count: left.len(), ends: ends.map(|ends| left.ends(ends)) }
    }

    pub fn schedule(&self, rank: usize, Rules { size, ranks, drop_last, even }: Rules) -> Result<Schedule> {
        let share = |units: usize| {
            Share { index: rank, count: ranks }.of(if drop_last { units - units % ranks } else { units })
        };
        let Some(ends) = &self.ends else {
            let own = share(self.count);
            let ends = Vec::from_iter((!drop_last && !own.len().is_multiple_of(size)).then_some(own.end));
            let own = Schedule { start: own.start, size, whole: own.len() / size, ends };
            return if even && !drop_last {
                own.with_batches(self.count.div_ceil(ranks).div_ceil(size), 1)
            } else {
                Ok(own)
            };
        };
        let all = Schedule { start: 0, size, whole: 0, ends: ends.clone() };
        let all = if even && !drop_last { all.with_batches(ends.len().div_ceil(ranks), ranks)? } else { all };
        let own = share(all.len());
        Ok(Schedule { start: all.start_of(own.start), ends: all.ends[own].to_vec(), ..all })
    }

    /// As [`Self::schedule`], but every rank fails if one does, or the others would wait for it.
    pub fn checked(&self, rank: usize, rules: Rules) -> Result<Schedule> {
        self.schedule(rules.ranks - 1, rules)?;
        self.schedule(rank, rules)
    }
}

impl Schedule {
    pub fn len(&self) -> usize {
        self.whole + self.ends.len()
    }

    /// Where a batch starts, which may be one past the last.
    fn start_of(&self, step: usize) -> usize {
        step.checked_sub(self.whole + 1).map_or_else(|| self.start + step * self.size, |later| self.ends[later])
    }

    /// The positions of some batches.
    pub fn of(&self, steps: Range<usize>) -> Range<usize> {
        self.start_of(steps.start.min(self.len()))..self.start_of(steps.end.min(self.len()))
    }

    /// With the last batches that can be halved, until there are `count` for each of `ranks`.
    pub fn with_batches(mut self, count: usize, ranks: usize) -> Result<Self> {
        while self.len() < count * ranks {
            let Some(step) = (0..self.len()).rfind(|&step| self.size > 1 && self.of(step..step + 1).len() > 1) else {
                bail!(
                    "there are too few samples to give every rank {count} batches; leave some out with drop_last=True, or \
                     let the numbers differ with even=False"
                );
            };
            let own = self.of(step..step + 1);
            let later = (step.min(self.whole)..self.whole).map(|whole| self.start_of(whole + 1));
            self.ends = later.chain(self.ends.iter().copied()).collect();
            self.whole = self.whole.min(step);
            self.ends.insert(step - self.whole, own.end - own.len() / 2);
        }
        Ok(self)
    }
}
