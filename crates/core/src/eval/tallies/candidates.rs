//! The entries that may be among the best `k` of their elements.
//!
//! Each element has only its best `k` keys, whose least is its bar. An entry that reaches the bar goes to the end of one
//! list for all, which is thinned out when it is full. So an offer touches little memory, and seldom sorts.

use std::cmp::Reverse;

use crate::kernels::{Isa, Key, Pacer, prefetch, rank_by_counting};
use crate::threads::run_all;

/// Up to this many keys are kept in order, this many at a time and without branches. More are a heap.
const MOST_ORDERED: usize = 64;
const LANES: usize = 8;

/// Up to this many entries are sorted by counting, in vectors and without branches.
const COUNTED: usize = 128;

/// The entries that a thread sorts at a time.
const SHARE: usize = 1 << 17;

/// The better one is less: by value, then id, then position.
pub(super) type Entry<K> = (Reverse<K>, i64, u32);

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(super) struct Candidate<K> {
    pub element: u32,
    pub key: K,
    pub id: i64,
    pub position: u32,
}

pub(super) struct Candidates<K> {
    k: usize,
    /// Each element's best keys, the least first. Those that are in order are padded with the highest key.
    keys: Vec<K>,
    stride: usize,
    /// For each element, a key that `k` of its entries reach: the first of those, or a higher one.
    pub bars: Vec<K>,
    /// For each element, its `k`-th entry when the list was last sorted, or one below all.
    settled: Vec<Entry<K>>,
    list: Vec<Candidate<K>>,
}

/// Sorts by the first 25 bits of the values, and keeps the order of ties. That is most often the whole order.
fn sort_by_counting<K: Key>(pacer: &Pacer, entries: &mut [Entry<K>], sorted: &mut Vec<Entry<K>>) {
    let (mut keys, mut ranks) = ([i32::MIN; COUNTED], [0u32; COUNTED]);
    for ((packed, (Reverse(key), ..)), place) in keys.iter_mut().zip(&*entries).zip((0..COUNTED as i32).rev()) {
        *packed = (((*key).into() >> (8 * size_of::<K>()).saturating_sub(25)) as i32) << COUNTED.ilog2() | place;
    }
    rank_by_counting(pacer, &keys, entries.len(), &mut ranks);
    entries.clone_into(sorted);
    sorted.iter().zip(&ranks).for_each(|(&entry, &rank)| entries[rank as usize] = entry);
}

/// Puts `key` in place of the least of a heap, which is below it.
fn replace_least<K: Key>(heap: &mut [K], key: K) {
    let mut at = 0;
    while let Some(child) = (2 * at + 1..heap.len().min(2 * at + 3)).min_by_key(|&child| heap[child])
        && heap[child] < key
    {
        (heap[at], at) = (heap[child], child);
    }
    heap[at] = key;
}

impl<K: Key> Candidates<K> {
    pub fn new(k: usize) -> Self {
        let stride = if k <= MOST_ORDERED { k.next_multiple_of(LANES) + 1 } else { k };
        Self { k, keys: Vec::new(), stride, bars: Vec::new(), settled: Vec::new(), list: Vec::new() }
    }

    /// Makes room for the elements, unless there is.
    pub fn prepare(&mut self, elements: usize) {
        if self.bars.len() < elements {
            let first = (0..self.stride).map(|at| if at < self.k { K::LOWEST } else { K::HIGHEST });
            self.keys = Vec::from_iter(first).repeat(elements);
            self.bars = vec![K::LOWEST; elements];
            self.settled = vec![(Reverse(K::LOWEST), i64::MAX, u32::MAX); elements];
        }
    }

    /// An entry that `k` of an element's reach, or one below all.
    #[inline(always)]
    pub fn worst(&self, element: usize) -> Entry<K> {
        self.settled[element].min((Reverse(self.bars[element]), i64::MAX, u32::MAX))
    }

    /// Asks for the memory that an offer to the element will need.
    #[inline(always)]
    pub fn fetch(&self, element: usize) {
        let first = self.keys.as_ptr().wrapping_add(element * self.stride);
        for at in [0, self.stride / 2, self.stride - 1] {
            prefetch(first.wrapping_add(at).addr());
        }
    }

    #[inline(always)]
    pub fn offer(&mut self, element: usize, entry @ (Reverse(key), id, position): Entry<K>) {
        if key > self.bars[element] {
            let own = &mut self.keys[element * self.stride..][..self.stride];
            if self.k <= MOST_ORDERED {
                for first in (0..self.stride - 1).step_by(LANES) {
                    let old = &own[first..=first + LANES];
                    let new: [K; LANES] = std::array::from_fn(|lane| old[lane].max(key).min(old[lane + 1]));
                    own[first..first + LANES].copy_from_slice(&new);
                }
            } else {
                replace_least(own, key);
            }
            self.bars[element] = self.bars[element].max(own[0]);
        } else if key < self.bars[element] || entry >= self.settled[element] {
            return;
        }
        self.push(Candidate { element: element as u32, key, id, position });
    }

    /// Adds entries of which most will be among the best, so that no bar is worth raising for them.
    pub fn extend(&mut self, entries: impl ExactSizeIterator<Item = Candidate<K>>) {
        // Two full sets fit without sorting.
        if self.list.len() + entries.len() > 2 * self.most() {
            self.thinned();
        }
        if self.list.capacity() - self.list.len() < entries.len() {
            self.list.reserve_exact(entries.len() + entries.len() * 5 / 4);
        }
        for own in entries {
            if { own.key } >= self.bars[own.element as usize] {
                self.push(own);
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, candidate: Candidate<K>) {
        if self.list.len() == self.list.capacity() {
            self.make_room();
        }
        self.list.push(candidate);
    }

    /// The length at which the list is thinned out.
    fn most(&self) -> usize {
        2 * self.k * self.bars.len()
    }

    #[inline(never)]
    fn make_room(&mut self) {
        if self.list.len() >= self.most() {
            self.thinned();
        } else {
            self.list.reserve_exact((7 * self.list.len()).max(self.bars.len()).min(self.most() - self.list.len()));
        }
    }

    /// Those that can still win, and perhaps half as many more that tie with them.
    pub fn thinned(&mut self) -> &[Candidate<K>] {
        let mut count = 0;
        // A branch here would be taken at random.
        for at in 0..self.list.len() {
            let own = self.list[at];
            self.list[count] = own;
            count += usize::from({ own.key } >= self.bars[own.element as usize]);
        }
        self.list.truncate(count);
        if 2 * count > 3 * self.k * self.bars.len() {
            let (mut list, mut settled) = (Vec::with_capacity(self.list.capacity()), std::mem::take(&mut self.settled));
            self.each_best(|element, best| {
                settled[element] = best.get(self.k - 1).copied().unwrap_or(settled[element]);
                let element = element as u32;
                list.extend(best.iter().map(|&(Reverse(key), id, position)| Candidate { element, key, id, position }));
            });
            self.bars.iter_mut().zip(&settled).for_each(|(bar, &(Reverse(key), ..))| *bar = key.max(*bar));
            (self.list, self.settled) = (list, settled);
        }
        &self.list
    }

    /// Gives each element's best entries, in order.
    pub fn each_best(&self, mut take: impl FnMut(usize, &[Entry<K>])) {
        let mut ends = vec![0; self.bars.len()];
        self.list.iter().for_each(|own| ends[own.element as usize] += 1);
        ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        let mut entries = vec![(Reverse(K::ZERO), 0, 0); self.list.len()];
        for own in &self.list {
            let end = &mut ends[own.element as usize];
            entries[*end] = (Reverse(own.key), own.id, own.position);
            *end += 1;
        }
        let (mut rest, mut start) = (&mut entries[..], 0);
        let own = |end: usize| rest.split_off_mut(..end - std::mem::replace(&mut start, end)).expect("ends ascend");
        let mut each = Vec::from_iter(ends.into_iter().map(own));
        let share = SHARE.div_ceil(self.list.len() / each.len().max(1) + 1);
        let sorted = run_all(each.chunks_mut(share).collect(), |share: &mut [&mut [Entry<K>]]| {
            let (pacer, mut spare) = (Pacer::new(Isa::best()), Vec::new());
            for own in share {
                if own.len() <= COUNTED {
                    sort_by_counting(&pacer, own, &mut spare);
                }
                if !own.is_sorted() {
                    own.sort_unstable();
                }
            }
            Ok(())
        });
        sorted.expect("sorting cannot fail");
        each.iter().enumerate().for_each(|(element, own)| take(element, &own[..own.len().min(self.k)]));
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.keys[..])
            + size_of_val(&self.bars[..])
            + size_of_val(&self.settled[..])
            + self.list.capacity() * size_of::<Candidate<K>>()
    }
}
