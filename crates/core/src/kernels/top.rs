//! The largest elements of each run.
//!
//! One pass finds the maxima of small groups. Those give a threshold that at least `k` elements reach and few pass,
//! and only the groups that pass it are read again.

use std::cmp::Reverse;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Isa;
use super::order::{Key, Ordered};
use crate::types::DType;

/// The elements in a group. Group `g` of `n` is the elements `g`, `g + n` and so on.
const GROUP: usize = 16;

/// For each run of `len` elements, writes its `k` largest and their positions, ties by lowest position.
///
/// `dtype` is its own [`DType::comparable`], and `k` is from 1 to `len`.
pub fn top_k(isa: Isa, (dtype, runs): (DType, &[u8]), [len, k]: [usize; 2], values: &mut [u8], positions: &mut [i64]) {
    match dtype {
        DType::Float32 => each_run::<f32>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        DType::Float64 => each_run::<f64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        DType::Int64 => each_run::<i64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
        _ => each_run::<u64>(isa, cast_slice(runs), [len, k], cast_slice_mut(values), positions),
    }
}

fn each_run<T: Ordered>(isa: Isa, runs: &[T], [len, k]: [usize; 2], values: &mut [T], positions: &mut [i64]) {
    let mut search = Search { maxima: Vec::new(), coarse: Vec::new(), groups: Vec::new(), found: Vec::new() };
    for ((run, values), positions) in runs.chunks(len).zip(values.chunks_mut(k)).zip(positions.chunks_mut(k)) {
        search.candidates(isa, run, k);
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

struct Search<K> {
    maxima: Vec<K>,
    coarse: Vec<K>,
    groups: Vec<u32>,
    found: Vec<(Reverse<K>, u32)>,
}

/// The maxima of `count` groups.
#[inline(always)]
fn group_maxima<T: Copy, K: Key>(cells: &[T], key: impl Fn(T) -> K, count: usize, maxima: &mut Vec<K>) {
    maxima.clear();
    maxima.resize(count, K::LOWEST);
    for line in cells.chunks(count) {
        maxima.iter_mut().zip(line).for_each(|(most, &cell)| *most = key(cell).max(*most));
    }
}

impl<K: Key> Search<K> {
    /// Finds `k` or more elements, among which are the `k` largest.
    fn candidates<T: Ordered<Key = K>>(&mut self, isa: Isa, run: &[T], k: usize) {
        self.found.clear();
        let coarse = (4 * k).next_multiple_of(GROUP);
        if run.len() < 2 * coarse {
            return self.found.extend(run.iter().zip(0..).map(|(cell, at)| (Reverse(cell.key()), at)));
        }
        let count = (run.len() / GROUP).next_multiple_of(GROUP).max(coarse);
        isa.run(
            #[inline(always)]
            || {
                group_maxima(run, T::key, count, &mut self.maxima);
                group_maxima(&self.maxima, |key| key, coarse, &mut self.coarse);
            },
        );
        let threshold = *self.coarse.select_nth_unstable(coarse - k).1;

        // Both searches write every candidate and keep those that pass, as a branch would often be mispredicted.
        self.groups.resize(count, 0);
        let mut passed = 0;
        for (&most, group) in self.maxima.iter().zip(0..) {
            self.groups[passed] = group;
            passed += usize::from(most > threshold);
        }
        self.found.resize(passed * run.len().div_ceil(count), (Reverse(threshold), 0));
        let mut found = 0;
        for &group in &self.groups[..passed] {
            for at in (group as usize..run.len()).step_by(count) {
                let key = run[at].key();
                self.found[found] = (Reverse(key), at as u32);
                found += usize::from(key > threshold);
            }
        }
        self.found.truncate(found);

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
