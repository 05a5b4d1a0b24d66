//! The largest values of each element, with where they were found.
//!
//! Each element collects candidates, and drops the worse half whenever it has `2 * k`. It then has a bar, which a value
//! must reach to be looked at. Soon nearly none does, and a sample costs one comparison of vectors.

use std::cmp::Reverse;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::{AddSparse, SparseRow, Tally};
use crate::Result;
use crate::kernels::{Isa, Key, Ordered};

/// The elements that are compared with their bars at once.
const LANES: usize = 64;

/// The most room that an element's candidates get before they need it.
const FIRST_ROOM: usize = 64;

/// The better one is less: by value, then id, then position.
type Entry<K> = (Reverse<K>, i64, u32);

pub struct Leaders<T: Ordered> {
    elements: usize,
    k: usize,
    /// For each element, in no order.
    candidates: Vec<Vec<Entry<T::Key>>>,
    /// For each element, an entry that `k` candidates reach, or one below all.
    worst: Vec<Entry<T::Key>>,
    bars: Vec<T::Key>,
    /// If a tie would lose at every bar as it stands, the highest id so far.
    strict_after: Option<i64>,
    highest_id: i64,
    /// The zeros of a row with a higher id lose at every element.
    last_id_of_zeros: Option<i64>,
    bytes: usize,
}

impl<T: Ordered> Leaders<T> {
    pub fn new(elements: usize, k: usize) -> Self {
        let (candidates, worst, bars, strict_after, bytes) = Default::default();
        Self {
            elements,
            k,
            candidates,
            worst,
            bars,
            strict_after,
            highest_id: i64::MIN,
            last_id_of_zeros: Some(i64::MAX),
            bytes,
        }
    }

    fn prepare(&mut self) {
        self.candidates.resize_with(self.elements, Vec::new);
        self.worst.resize(self.elements, (Reverse(T::Key::LOWEST), i64::MAX, u32::MAX));
        self.bars.resize(self.elements, T::Key::LOWEST);
    }

    /// True if the element's worst entry has changed.
    #[inline]
    fn offer(&mut self, element: usize, entry: Entry<T::Key>) -> bool {
        if entry >= self.worst[element] {
            return false;
        }
        let own = &mut self.candidates[element];
        if own.len() == own.capacity() {
            own.reserve_exact(own.len().max(FIRST_ROOM).min(2 * self.k - own.len()));
            self.bytes += (own.capacity() - own.len()) * size_of::<Entry<T::Key>>();
        }
        own.push(entry);
        own.len() == 2 * self.k && self.settle(element)
    }

    /// Keeps the best `k`, if there are so many.
    #[inline(never)]
    fn settle(&mut self, element: usize) -> bool {
        let (own, k) = (&mut self.candidates[element], self.k);
        let is_full = own.len() >= k;
        if is_full {
            self.worst[element] = *own.select_nth_unstable(k - 1).1;
            own.truncate(k);
        }
        is_full
    }

    /// Also sets the element's bar for later positions of the same row.
    #[inline(never)]
    fn offer_at_bar(&mut self, element: usize, entry: Entry<T::Key>) {
        if self.offer(element, entry) {
            let (Reverse(key), id, position) = self.worst[element];
            let ties_lose = (id, position) <= (entry.1, entry.2);
            self.bars[element] = if ties_lose { key.next() } else { key };
            self.strict_after.take_if(|_| !ties_lose);
        }
    }

    /// Offers each element its first `k` zeros in the row, unless they would lose.
    fn offer_zeros(&mut self, row: &SparseRow<T>, id: i64) {
        let zero = Reverse(T::zeroed().key());
        let open = (0..self.elements).filter(|&element| (zero, id, 0) < self.worst[element]);
        let mut open: Vec<_> = open.map(|element| (element, self.k)).collect();
        let place = |at: usize| row.positions.get(at).map(|&position| (position as usize, row.elements[at] as usize));
        // A block of elements at a time, whose candidates stay in cache.
        for block in open.chunks_mut(LANES) {
            for position in 0..row.samples {
                if block.iter().all(|&(_, wanted)| wanted == 0) {
                    break;
                }
                let mut kept = row.positions.partition_point(|&own| (own as usize) < position);
                for (element, wanted) in block.iter_mut().filter(|(_, wanted)| *wanted > 0) {
                    while place(kept).is_some_and(|own| own < (position, *element)) {
                        kept += 1;
                    }
                    if place(kept) != Some((position, *element)) {
                        self.offer(*element, (zero, id, position as u32));
                        *wanted -= 1;
                    }
                }
            }
            block.iter().for_each(|&(element, _)| _ = self.settle(element));
        }
        let last_id = |&(key, id, _): &Entry<T::Key>| (key >= zero).then_some(if key == zero { id } else { i64::MAX });
        self.last_id_of_zeros = self.worst.iter().filter_map(last_id).max();
    }
}

impl<T: Ordered> Tally for Leaders<T> {
    type Element = T;

    fn add(&mut self, samples: &[T], id: i64) -> Result<()> {
        self.prepare();
        if self.strict_after.is_none_or(|highest| id <= highest) {
            let bars = self.bars.iter_mut().zip(&self.worst);
            bars.for_each(|(bar, &(Reverse(key), worst_id, _))| *bar = if worst_id < id { key.next() } else { key });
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
                                self.offer_at_bar(element, (Reverse(value.key()), id, position));
                            }
                        }
                    }
                }
            },
        );
        Ok(())
    }

    const ADD_SPARSE: Option<AddSparse<Self>> = Some(|this, row, id| {
        this.prepare();
        (this.strict_after, this.highest_id) = (None, this.highest_id.max(id));
        for ((value, &position), &element) in row.values.iter().zip(row.positions).zip(row.elements) {
            this.offer(element as usize, (Reverse(value.key()), id, position as u32));
        }
        if Some(id) <= this.last_id_of_zeros {
            this.offer_zeros(&row, id);
        }
    });

    // Each entry is its element and its position, as `u32`, its id and its key.
    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        for element in 0..self.candidates.len() {
            self.settle(element);
            for (Reverse(key), id, position) in &self.candidates[element] {
                state.extend_from_slice(bytes_of(&[element as u32, *position]));
                state.extend_from_slice(bytes_of(id));
                state.extend_from_slice(bytes_of(key));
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
        let [values, ids, positions] = parts else { unreachable!("the result has three parts") };
        for own in &mut self.candidates {
            own.sort_unstable();
            let found = own.iter().map(|&(Reverse(key), id, position)| (T::of_key(key), id, i64::from(position)));
            for (value, id, position) in found.chain(std::iter::repeat((T::zeroed(), -1, -1))).take(self.k) {
                values.extend_from_slice(bytes_of(&value));
                ids.extend_from_slice(bytes_of(&id));
                positions.extend_from_slice(bytes_of(&position));
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let each = size_of::<Vec<Entry<T::Key>>>() + size_of::<Entry<T::Key>>() + size_of::<T::Key>();
        self.candidates.len() * each + self.bytes
    }
}
