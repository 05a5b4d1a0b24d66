//! The largest elements of each run.
//!
//! One pass finds the maxima of small groups. Those give a threshold that at least `k` elements reach and few pass,
//! and only the groups that pass it are read again.

use std::cmp::Reverse;

use bytemuck::{cast_slice, cast_slice_mut};

use super::order::{Key, Ordered};
use super::{Isa, Pacer, Rounding, Tile, convert};
use crate::types::DType;

/// The elements in a group. Group `g` of `n` is the elements `g`, `g + n` and so on.
const GROUP: usize = 16;

/// In a run of up to this many, each element's rank is counted.
const FEW: usize = 16;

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
    let mut search =
        Search { maxima: Vec::new(), coarse: Vec::new(), groups: Vec::new(), positions: Vec::new(), found: Vec::new() };
    let pacer = Pacer::new(isa);
    for ((run, values), positions) in runs.chunks(len).zip(values.chunks_mut(k)).zip(positions.chunks_mut(k)) {
        let start = run.as_ptr().addr() - runs.as_ptr().addr();
        pacer.begin();
        pacer.want_after(cast_slice(runs), start + size_of_val(run)..start + 2 * size_of_val(run));
        search.candidates(&pacer, run, k);
        if search.found.len() > 2 * k {
            search.found.select_nth_unstable(k);
            search.found.truncate(k);
        }
        search
            .found
            .sort_unstable_by_key(|&(Reverse(key), at)| i128::from(!Into::<i64>::into(key)) << 32 | i128::from(at));
        for ((value, position), &(_, at)) in values.iter_mut().zip(positions).zip(&search.found) {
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

struct Search<K> {
    maxima: Vec<K>,
    coarse: Vec<K>,
    groups: Vec<u32>,
    positions: Vec<u32>,
    found: Vec<(Reverse<K>, u32)>,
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

impl<K: Key> Search<K> {
    /// Finds `k` or more elements, among which are the `k` largest.
    fn candidates<T: Ordered<Key = K>>(&mut self, pacer: &Pacer, run: &[T], k: usize) {
        self.found.clear();
        let coarse = (4 * k).next_multiple_of(GROUP);
        if run.len() < 2 * coarse {
            return self.found.extend(run.iter().zip(0..).map(|(cell, at)| (Reverse(cell.key()), at)));
        }
        let count = (run.len() / GROUP).next_multiple_of(GROUP).max(coarse);
        pacer.isa.run(
            #[inline(always)]
            || {
                group_maxima(pacer, run, T::key, count, &mut self.maxima);
                group_maxima(pacer, &self.maxima, |key| key, coarse, &mut self.coarse);
            },
        );
        let threshold = *self.coarse.select_nth_unstable(coarse - k).1;

        self.groups.resize(count, 0);
        let passed = keep(0..count, |group| self.maxima[group] > threshold, &mut self.groups);
        self.positions.resize(run.len().min((passed + 1) * run.len().div_ceil(count)), 0);
        let (bound, mut found) = (T::of_key(threshold), 0);
        for &group in &self.groups[..passed] {
            pacer.step(GROUP * GROUP * size_of::<T>());
            let members = (0..(run.len() - group as usize).div_ceil(count)).map(|line| group as usize + line * count);
            // SAFETY: the members of a group lie in the run.
            let is_above = |at: usize| unsafe { run.get_unchecked(at) }.is_above(bound);
            found += keep(members, is_above, &mut self.positions[found..]);
        }
        self.found.extend(self.positions[..found].iter().map(|&at| (Reverse(run[at as usize].key()), at)));

        // The rest are the first that equal the threshold, of which there may be very many.
        self.groups.clear();
        if found < k {
            self.groups.extend(self.maxima.iter().zip(0..).filter(|(most, _)| **most >= threshold).map(|(_, at)| at));
            let lines = (0..run.len()).step_by(count);
            let in_order = lines.flat_map(|line| self.groups.iter().map(move |&group| line + group as usize));
            let ties = in_order.filter(|&at| run.get(at).is_some_and(|cell| cell.key() == threshold));
            self.found.extend(ties.take(k - found).map(|at| (Reverse(threshold), at as u32)));
        }
    }
}
