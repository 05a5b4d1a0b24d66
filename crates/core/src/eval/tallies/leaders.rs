//! The largest values of each element, with where they were found.
//!
//! Each element has a bar, which a value must reach to be looked at. Soon nearly none does, and a sample costs one
//! comparison of vectors.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::Tally;
use crate::Result;
use crate::kernels::{Isa, Key, Ordered};

/// The elements that are compared with their bars at once.
const LANES: usize = 64;

/// The better one is less: by value, then id, then position.
type Entry<K> = (Reverse<K>, i64, u32);

pub struct Leaders<T: Ordered> {
    elements: usize,
    k: usize,
    /// For each element. The worst is on top.
    heaps: Vec<BinaryHeap<Entry<T::Key>>>,
    /// The key and id on top of each heap, or the lowest key and the highest id while it has room.
    worst: Vec<(T::Key, i64)>,
    bars: Vec<T::Key>,
    /// If a tie would lose at every bar as it stands, the highest id so far.
    strict_after: Option<i64>,
    highest_id: i64,
    heap_bytes: usize,
}

impl<T: Ordered> Leaders<T> {
    pub fn new(elements: usize, k: usize) -> Self {
        let (heaps, worst, bars) = Default::default();
        Self { elements, k, heaps, worst, bars, strict_after: None, highest_id: i64::MIN, heap_bytes: 0 }
    }

    fn prepare(&mut self) {
        self.heaps.resize_with(self.elements, BinaryHeap::new);
        self.worst.resize(self.elements, (T::Key::LOWEST, i64::MAX));
        self.bars.resize(self.elements, T::Key::LOWEST);
    }

    /// Also sets the element's bar for later positions of the same row.
    #[inline(never)]
    fn offer(&mut self, element: usize, entry: Entry<T::Key>) {
        let heap = &mut self.heaps[element];
        if heap.len() < self.k {
            let room = heap.capacity();
            heap.push(entry);
            self.heap_bytes += (heap.capacity() - room) * size_of::<Entry<T::Key>>();
        } else if let Some(mut worst) = heap.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
        if let Some(&(Reverse(key), id, position)) = heap.peek().filter(|_| heap.len() == self.k) {
            let ties_lose = (id, position) <= (entry.1, entry.2);
            (self.worst[element], self.bars[element]) = ((key, id), if ties_lose { key.next() } else { key });
            self.strict_after.take_if(|_| !ties_lose);
        }
    }
}

impl<T: Ordered> Tally for Leaders<T> {
    type Element = T;

    fn add(&mut self, samples: &[T], id: i64) -> Result<()> {
        self.prepare();
        if self.strict_after.is_none_or(|highest| id <= highest) {
            let bars = self.bars.iter_mut().zip(&self.worst);
            bars.for_each(|(bar, &(key, worst_id))| *bar = if worst_id < id { key.next() } else { key });
        }
        self.strict_after = Some(id).filter(|_| id > self.highest_id);
        self.highest_id = self.highest_id.max(id);
        Isa::chosen()?.run(
            #[inline(always)]
            || {
                for (sample, position) in samples.chunks(self.elements.max(1)).zip(0..) {
                    for (values, first) in sample.chunks(LANES).zip((0..).step_by(LANES)) {
                        let bars = self.bars[first..][..values.len()].iter();
                        if !values.iter().zip(bars).fold(false, |any, (value, &bar)| any | (value.key() >= bar)) {
                            continue;
                        }
                        for (value, element) in values.iter().zip(first..) {
                            if value.key() >= self.bars[element] {
                                self.offer(element, (Reverse(value.key()), id, position));
                            }
                        }
                    }
                }
            },
        );
        Ok(())
    }

    // Each entry is its element and its position, as `u32`, its id and its key.
    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        for (heap, element) in self.heaps.iter().zip(0u32..) {
            for (Reverse(key), id, position) in heap {
                for part in [bytes_of(&element), bytes_of(position), bytes_of(id), bytes_of(key)] {
                    state.extend_from_slice(part);
                }
            }
        }
        Ok(())
    }

    fn merge(&mut self, state: &[u8]) {
        self.prepare();
        for entry in state.chunks_exact(16 + size_of::<T::Key>()) {
            let ([element, position], id) =
                (pod_read_unaligned::<[u32; 2]>(&entry[..8]), pod_read_unaligned(&entry[8..16]));
            self.offer(element as usize, (Reverse(pod_read_unaligned(&entry[16..])), id, position));
            self.highest_id = self.highest_id.max(id);
        }
        self.strict_after = None;
    }

    fn finish(&mut self, parts: &mut [Vec<u8>]) -> Result<()> {
        self.prepare();
        for heap in &self.heaps {
            let found = heap.clone().into_sorted_vec().into_iter();
            let found = found.map(|(Reverse(key), id, position)| (T::of_key(key), id, i64::from(position)));
            for (value, id, position) in found.chain(std::iter::repeat((T::zeroed(), -1, -1))).take(self.k) {
                let cells = [bytes_of(&value), bytes_of(&id), bytes_of(&position)];
                parts.iter_mut().zip(cells).for_each(|(part, cell)| part.extend_from_slice(cell));
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let each = size_of::<BinaryHeap<Entry<T::Key>>>() + size_of::<(T::Key, i64)>() + size_of::<T::Key>();
        self.heaps.len() * each + self.heap_bytes
    }
}
