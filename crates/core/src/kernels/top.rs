//! The largest elements of each run.
//!
//! One pass finds the maxima of small groups. Those give a threshold that at least `k` elements reach and few pass,
//! and only the groups that pass it are read again.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use bytemuck::{cast_slice, cast_slice_mut};

use super::order::{Key, Ordered};
use super::{Isa, Pacer, Rounding, Tile, convert};
use crate::types::DType;

/// The elements in a group. Group `g` of `n` is the elements `g`, `g + n` and so on.
const GROUP: usize = 16;

/// In a run of up to this many, each element's rank is counted.
const FEW: usize = 16;

/// Up to this many candidates are ranked by comparing every pair, in vectors.
const COUNTED: usize = 4 * RANKED_AT_ONCE;

/// The keys whose ranks are counted side by side.
const RANKED_AT_ONCE: usize = 16;

/// The elements that are converted at a time, and stay in cache.
const CONVERTED: usize = 8 << 10;

/// The narrowest dtype that is ranked as it is, and holds every value of this one.
pub fn ranked(dtype: DType) -> DType {
    if dtype.width() <= 2 { DType::Float32 } else { dtype.comparable() }
}

/// For each run of `len` elements, writes its `k` largest and their positions, ties by lowest position.
///
/// `k` is from 1 to `len`, and the values have the [`ranked`] dtype.
pub fn top_k(isa: Isa, (dtype, runs): (DType, &[u8]), [len, k]: [usize; 2], values: &mut [u8], positions: &mut [i64]) {
    let (wide, count) = (ranked(dtype), CONVERTED.div_ceil(len));
    if wide != dtype {
        let (pacer, mut tile) = (Pacer::new(isa), Tile::default());
        pacer.follow(runs, 0);
        let results = values.chunks_mut(count * k * wide.width()).zip(positions.chunks_mut(count * k));
        for (runs, (values, positions)) in runs.chunks(count * len * dtype.width()).zip(results) {
            let cells = tile.resized(runs.len() / dtype.width() * wide.width());
            convert(&pacer, (dtype, runs), (wide, cells), Rounding::Allowed).expect("it holds every value");
            top_k(isa, (wide, cells), [len, k], values, positions);
        }
        return;
    }
    match dtype {
        DType::Float32 => each_run::<f32>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        DType::Float64 => each_run::<f64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        DType::Int64 => each_run::<i64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        _ => each_run::<u64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
    }
}

fn each_run<T: Ordered>(isa: Isa, runs: &[T], [len, k]: [usize; 2], values: &mut [T], positions: &mut [i64]) {
    if len <= FEW {
        return each_short_run(runs, [len, k], values, positions);
    }
    let (mut search, pacer) = (Search::default(), Pacer::new(isa));
    for ((run, values), positions) in runs.chunks(len).zip(values.chunks_mut(k)).zip(positions.chunks_mut(k)) {
        pacer.begin();
        let end = run.as_ptr_range().end.addr() - runs.as_ptr().addr();
        pacer.want_next(cast_slice(runs), end..end + size_of_val(run));
        search.candidates(&pacer, run, k);
        if search.found.len() > COUNTED {
            search.sort_many(run, k);
        } else {
            search.sort_few(&pacer, run);
        }
        for ((value, position), &at) in values.iter_mut().zip(positions).zip(&search.found) {
            (*value, *position) = (run[at as usize], at.into());
        }
    }
}

/// Compares every pair, which takes no branch.
fn each_short_run<T: Ordered>(runs: &[T], [len, k]: [usize; 2], values: &mut [T], positions: &mut [i64]) {
    let (mut keys, mut by_rank) = ([T::Key::ZERO; FEW], [0; FEW]);
    for ((run, values), positions) in runs.chunks(len).zip(values.chunks_mut(k)).zip(positions.chunks_mut(k)) {
        let mut ranks = [0u8; FEW];
        for (at, cell) in run.iter().enumerate() {
            let (key, mut rank) = (cell.key(), 0);
            for (before, rank_before) in keys[..at].iter().zip(&mut ranks) {
                rank += u8::from(*before >= key);
                *rank_before += u8::from(*before < key);
            }
            (keys[at], ranks[at]) = (key, rank);
        }
        ranks[..len].iter().enumerate().for_each(|(at, &rank)| by_rank[usize::from(rank) % FEW] = at);
        for ((value, position), &at) in values.iter_mut().zip(positions).zip(&by_rank) {
            (*value, *position) = (run[at], at as i64);
        }
    }
}

#[derive(Default)]
struct Search<K> {
    maxima: Vec<K>,
    coarse: Vec<K>,
    groups: Vec<u32>,
    /// Positions in the run.
    found: Vec<u32>,
    keys: Vec<K>,
    ranks: Vec<u32>,
    pairs: Vec<(Reverse<K>, u32)>,
}

/// Writes the positions that pass `test` to the start of `kept`, and counts them. It writes every one and keeps only
/// those, as a branch would often be mispredicted.
#[inline(always)]
fn keep(positions: impl ExactSizeIterator<Item = usize>, test: impl Fn(usize) -> bool, kept: &mut [u32]) -> usize {
    assert!(positions.len() <= kept.len());
    positions.fold(0, |count, at| {
        // SAFETY: `count` is less than the number of positions, for which there is room.
        unsafe { *kept.get_unchecked_mut(count) = at as u32 };
        count + usize::from(test(at))
    })
}

/// The maxima of `count` groups.
#[inline(always)]
fn group_maxima<T: Copy, K: Key>(pacer: &Pacer, cells: &[T], key: impl Fn(T) -> K, count: usize, maxima: &mut Vec<K>) {
    maxima.clear();
    maxima.resize(count, K::LOWEST);
    for line in cells.chunks(count) {
        pacer.step(size_of_val(line));
        maxima.iter_mut().zip(line).for_each(|(most, &cell)| *most = key(cell).max(*most));
    }
}

/// The `k`th largest key, by halving the range in which it lies. Counting takes vectors and no branch, unlike a
/// quickselect.
#[inline(always)]
fn kth_largest<K: Key>(pacer: &Pacer, keys: &[K], k: usize) -> K {
    let least_from =
        |bound: K| keys.iter().fold(K::HIGHEST, |least, &key| least.min(if key < bound { K::HIGHEST } else { key }));
    let (mut low, mut high) = (least_from(K::LOWEST), keys.iter().fold(K::LOWEST, |most, &key| most.max(key)));
    let count_above = |bound: K| keys.iter().map(|&key| u32::from(key > bound)).sum::<u32>() as usize;
    // Where most keys are the least, as in a sparse run, halving would take a step for each bit.
    if count_above(low) < k {
        return low;
    }
    while low < high {
        pacer.step(GROUP * GROUP * size_of::<K>());
        let middle = low.middle(high);
        let above = count_above(middle);
        if above == k {
            return least_from(middle.next());
        }
        (low, high) = select_unpredictable(above > k, (middle.next(), high), (low, middle));
    }
    low
}

/// For each of the first `count` keys, writes how many of those are above it. Both slices are padded to a multiple of
/// [`RANKED_AT_ONCE`].
#[inline]
pub fn rank_by_counting<K: Key>(pacer: &Pacer, keys: &[K], count: usize, ranks: &mut [u32]) {
    let padded = count.next_multiple_of(RANKED_AT_ONCE);
    let blocks = keys[..padded].as_chunks::<RANKED_AT_ONCE>().0.iter().zip(ranks[..padded].as_chunks_mut().0);
    pacer.isa.run(
        #[inline(always)]
        || {
            for (&own, ranks) in blocks {
                pacer.step(count * size_of_val(&own));
                let mut above = [0; RANKED_AT_ONCE];
                for &key in &keys[..count] {
                    // Otherwise the compiler makes its vectors along this loop, and not of the lanes.
                    std::hint::black_box(());
                    above.iter_mut().zip(own).for_each(|(above, own)| *above += u32::from(key > own));
                }
                *ranks = above;
            }
        },
    );
}

impl<K: Key> Search<K> {
    /// Puts the `k` largest of those that were found first, in order.
    fn sort_many<T: Ordered<Key = K>>(&mut self, run: &[T], k: usize) {
        self.pairs.clear();
        self.pairs.extend(self.found.iter().map(|&at| (Reverse(run[at as usize].key()), at)));
        if self.found.len() > 2 * k {
            self.pairs.select_nth_unstable(k);
            self.pairs.truncate(k);
        }
        let as_one = |&(Reverse(key), at): &(Reverse<K>, u32)| i128::from(!key.into()) << 32 | i128::from(at);
        self.pairs.sort_unstable_by_key(as_one);
        self.found.iter_mut().zip(&self.pairs).for_each(|(at, pair)| *at = pair.1);
    }

    /// Sorts those that were found, which are at most [`COUNTED`].
    fn sort_few<T: Ordered<Key = K>>(&mut self, pacer: &Pacer, run: &[T]) {
        let (count, keys, ranks) = (self.found.len(), &mut self.keys, &mut self.ranks);
        keys.clear();
        keys.extend(self.found.iter().map(|&at| run[at as usize].key()));
        keys.resize(count.next_multiple_of(RANKED_AT_ONCE), K::LOWEST);
        ranks.resize(keys.len(), 0);
        rank_by_counting(pacer, keys, count, ranks);
        // Equal keys have one rank, and fill the places from there on in the order of their positions.
        let (mut sorted, mut ties) = ([0; COUNTED], [0u8; COUNTED]);
        for (&rank, &at) in ranks.iter().zip(&self.found) {
            let (first, ties) = (rank as usize, &mut ties[rank as usize]);
            let mut place = first + usize::from(*ties);
            while place > first && sorted[place - 1] > at {
                sorted[place] = sorted[place - 1];
                place -= 1;
            }
            (sorted[place], *ties) = (at, *ties + 1);
        }
        self.found.copy_from_slice(&sorted[..count]);
    }

    /// Finds `k` or more elements, among which are the `k` largest.
    fn candidates<T: Ordered<Key = K>>(&mut self, pacer: &Pacer, run: &[T], k: usize) {
        self.found.clear();
        let coarse = (4 * k).next_multiple_of(GROUP);
        if run.len() < 2 * coarse {
            return self.found.extend(0..run.len() as u32);
        }
        // An odd number of vectors keeps a group's members out of one another's sets in the cache.
        let count = (run.len() / GROUP).next_multiple_of(GROUP).max(coarse) | GROUP;
        let threshold = pacer.isa.run(
            #[inline(always)]
            || {
                group_maxima(pacer, run, T::key, count, &mut self.maxima);
                group_maxima(pacer, &self.maxima, |key| key, coarse, &mut self.coarse);
                kth_largest(pacer, &self.coarse, k)
            },
        );

        self.groups.resize(count, 0);
        let passed = keep(0..count, |group| self.maxima[group] > threshold, &mut self.groups);
        self.found.resize(run.len().min((passed + 1) * run.len().div_ceil(count)), 0);
        let (bound, mut found) = (T::of_key(threshold), 0);
        for &group in &self.groups[..passed] {
            pacer.step(GROUP * GROUP * size_of::<T>());
            let members = (0..(run.len() - group as usize).div_ceil(count)).map(|line| group as usize + line * count);
            // SAFETY: the members of a group lie in the run.
            let is_above = |at: usize| unsafe { run.get_unchecked(at) }.is_above(bound);
            found += keep(members, is_above, &mut self.found[found..]);
        }
        self.found.truncate(found);

        // The rest are the first that equal the threshold, of which there may be very many.
        self.groups.clear();
        if found < k {
            self.groups.extend(self.maxima.iter().zip(0..).filter(|(most, _)| **most >= threshold).map(|(_, at)| at));
            let lines = (0..run.len()).step_by(count);
            let in_order = lines.flat_map(|line| self.groups.iter().map(move |&group| line + group as usize));
            let ties = in_order.filter(|&at| run.get(at).is_some_and(|cell| cell.key() == threshold));
            self.found.extend(ties.take(k - found).map(|at| at as u32));
        }
    }
}
