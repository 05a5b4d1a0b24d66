//! Which sample stands at each position of a pass. That depends on the seed and the numbers alone.

use std::ops::Range;

use tensql_core::ops::mixed;
use tensql_core::{Result, bail};

/// Up to this many numbers are shuffled in a table. A network on so few bits would favour some orders.
const TABLED: usize = 1 << 16;
const ROUNDS: u64 = 8;

/// The batches whose samples are sorted together. With more, a sample would have the same neighbours in every epoch.
const POOL_BATCHES: usize = 64;

/// Fisher and Yates' shuffle.
pub fn shuffle<T>(items: &mut [T], seed: u64) {
    for last in 1..items.len() {
        items.swap(last, ((u128::from(mixed(seed, mixed(0, last as u64))) * (last as u128 + 1)) >> 64) as usize);
    }
}

/// A random order of the numbers below a count.
pub enum Permutation {
    Table(Vec<usize>),
    /// A Feistel network on the bits of the numbers, which takes no memory.
    Network {
        count: usize,
        seed: u64,
    },
}

impl Permutation {
    pub fn new(count: usize, seed: u64) -> Self {
        if count > TABLED {
            return Self::Network { count, seed };
        }
        let mut table = Vec::from_iter(0..count);
        shuffle(&mut table, seed);
        Self::Table(table)
    }

    fn at(&self, position: usize) -> usize {
        let (count, seed) = match self {
            Self::Table(table) => return table[position],
            &Self::Network { count, seed } => (count as u64, seed),
        };
        let (bits, mut number) = ((count - 1).ilog2() + 1, position as u64);
        // Each round changes one half by the other. A number past the count goes through again.
        loop {
            let mut halves = [number >> (bits / 2), number & ((1 << (bits / 2)) - 1)];
            for round in 0..ROUNDS {
                let (own, width) = if round % 2 == 0 { (0, bits - bits / 2) } else { (1, bits / 2) };
                halves[own] ^= mixed(seed, halves[1 - own] | round << 56) >> (64 - width);
            }
            number = halves[0] << (bits / 2) | halves[1];
            if number < count {
                return number as usize;
            }
        }
    }
}

pub struct Order {
    /// The positions stand for these numbers, which are samples or positions of `outer`.
    among: Range<usize>,
    outer: Option<Permutation>,
    /// Each run of `span` positions is shuffled on its own.
    seed: Option<u64>,
    span: usize,
    /// The run that was last looked at.
    run: Option<(usize, Permutation)>,
    /// Once it is bucketed: the sample at each position, and where each pool starts.
    sorted: Option<(Vec<usize>, usize)>,
}

/// How samples of like length are put together.
pub struct Buckets<'a> {
    pub length: &'a dyn Fn(usize) -> f64,
    pub size: usize,
    pub max_tokens: Option<usize>,
    /// The most samples that may be held at once.
    pub room: usize,
}

impl Order {
    pub fn new(among: Range<usize>, outer: Option<Permutation>, seed: Option<u64>, span: usize) -> Self {
        Self { among, outer, seed, span: if seed.is_some() { span.max(1) } else { 1 }, run: None, sorted: None }
    }

    pub fn len(&self) -> usize {
        self.among.len()
    }

    pub fn at(&mut self, mut position: usize) -> usize {
        if let Some((samples, _)) = &self.sorted {
            return samples[position];
        }
        if let Some(seed) = self.seed {
            let start = position - position % self.span;
            let count = self.span.min(self.len() - start);
            self.run.take_if(|(known, _)| *known != start);
            let (_, run) = self.run.get_or_insert_with(|| (start, Permutation::new(count, mixed(seed, start as u64))));
            position = start + run.at(position - start);
        }
        self.outer.as_ref().map_or(self.among.start + position, |outer| outer.at(self.among.start + position))
    }

    /// Without an outer order, the samples that some positions are among.
    pub fn reach(&self, positions: Range<usize>) -> Range<usize> {
        let widened = |run: Range<usize>, unit: usize| {
            run.start - run.start % unit..run.end.next_multiple_of(unit).min(self.len())
        };
        let own = widened(widened(positions, self.sorted.as_ref().map_or(1, |sorted| sorted.1)), self.span);
        self.among.start + own.start..self.among.start + own.end
    }

    /// Sorts the first `count` positions in pools, and leaves out the rest. Gives where each batch ends.
    pub fn bucket(&mut self, count: usize, Buckets { length, size, max_tokens, room }: Buckets) -> Result<Vec<usize>> {
        let pool = size.saturating_mul((room / size).clamp(1, POOL_BATCHES)).min(count.max(1));
        let (mut samples, mut ends) = (Vec::with_capacity(count), Vec::new());
        for start in (0..count).step_by(pool) {
            let own = (start..count.min(start + pool)).map(|position| self.at(position));
            let mut own: Vec<_> = own.map(|sample| (length(sample), sample)).collect();
            own.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (mut batches, mut rest) = (Vec::new(), &own[..]);
            while let [(shortest, sample), ..] = rest {
                let fits = |(rows, own): &(usize, &(f64, usize))| {
                    max_tokens.is_none_or(|most| *rows as f64 * own.0 <= most as f64)
                };
                let rows = (1..=size).zip(rest).take_while(fits).count();
                if rows == 0 {
                    bail!(
                        "sample {sample} has the length {shortest}, which is above max_tokens; cut it with tensor_slice, or filter it out"
                    );
                }
                batches.push(rest.split_off(..rows).expect("the batch is among the rest"));
            }
            let whole = batches.len() - usize::from(max_tokens.is_none() && !own.len().is_multiple_of(size));
            self.seed.inspect(|&seed| shuffle(&mut batches[..whole], mixed(!seed, start as u64)));
            for batch in batches {
                samples.extend(batch.iter().map(|own| own.1));
                ends.push(samples.len());
            }
        }
        self.sorted = Some((samples, pool));
        Ok(ends)
    }
}
