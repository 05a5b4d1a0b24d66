//! The largest values of each element, with where they were found.
//!
//! Each element collects candidates, and drops the worse half whenever it has `2 * k`. It then has a bar, which a value
//! must reach to be looked at. Soon nearly none does, and a sample costs one comparison of vectors.

use std::cmp::Reverse;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::{AddSparse, SparseRow, Tally};
use crate::Result;
use crate::kernels::{Isa, Key, Ordered, prefetch};

/// The elements that are compared with their bars at once.
const LANES: usize = 64;

/// The most room that an element's candidates get before they need it.
const FIRST_ROOM: usize = 64;

/// How many offers ahead an element's candidates are fetched, which lie all over a buffer that passes the cache.
const AHEAD: usize = 16;

/// Up to this many candidates are sorted by counting, in vectors and without branches.
const COUNTED: usize = 128;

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
    /// The sparse row of the lowest id that has `k` zeros at every element. They are offered last, when few can win.
    reserve: Option<Zeros>,
    /// Room for the places of a sparse row's values that reach their bars, and for candidates as they are sorted.
    reaching: Vec<usize>,
    sorted: Vec<Entry<T::Key>>,
    bytes: usize,
}

/// Where a sparse row has none.
struct Zeros {
    id: i64,
    samples: usize,
    /// The position and the element of each value that is kept, in order.
    kept: Vec<(usize, usize)>,
}

/// Sorts by the first 25 bits of the values, and keeps the order of ties. That is most often the whole order.
fn sort_by_counting<K: Key>(entries: &mut [Entry<K>], sorted: &mut Vec<Entry<K>>) {
    const WIDTH: usize = 16;
    let (mut keys, mut ranks) = ([i32::MIN; COUNTED], [0u32; COUNTED]);
    for ((packed, (Reverse(key), ..)), place) in keys.iter_mut().zip(&*entries).zip((0..COUNTED as i32).rev()) {
        *packed = (((*key).into() >> (8 * size_of::<K>()).saturating_sub(25)) as i32) << COUNTED.ilog2() | place;
    }
    Isa::best().run(
        #[inline(always)]
        || {
            let blocks = keys.as_chunks::<WIDTH>().0.iter().zip(ranks.as_chunks_mut::<WIDTH>().0);
            for (&own, ranks) in blocks.take(entries.len().div_ceil(WIDTH)) {
                let mut counts = [0u32; WIDTH];
                for &other in &keys[..entries.len()] {
                    // Keeps the vectors across the lanes; the compiler would lay them along this loop.
                    let other = std::hint::black_box(other);
                    for (count, own) in counts.iter_mut().zip(own) {
                        *count = count.wrapping_add(u32::from(other > own));
                    }
                }
                *ranks = counts;
            }
        },
    );
    entries.clone_into(sorted);
    sorted.iter().zip(&ranks).for_each(|(&entry, &rank)| entries[rank as usize] = entry);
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
            reserve: None,
            reaching: Vec::new(),
            sorted: Vec::new(),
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
            if own.len() <= COUNTED {
                sort_by_counting(own, &mut self.sorted);
            }
            let is_sorted = own.is_sorted();
            self.worst[element] = if is_sorted { own[k - 1] } else { *own.select_nth_unstable(k - 1).1 };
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
    fn offer_zeros(&mut self, row: &Zeros) {
        let id = row.id;
        let zero = Reverse(T::zeroed().key());
        let open = (0..self.elements).filter(|&element| (zero, id, 0) < self.worst[element]);
        let mut open: Vec<_> = open.map(|element| (element, self.k)).collect();
        let place = |at: usize| row.kept.get(at).copied();
        // A block of elements at a time, whose candidates stay in cache.
        for block in open.chunks_mut(LANES) {
            for position in 0..row.samples {
                if block.iter().all(|&(_, wanted)| wanted == 0) {
                    break;
                }
                let mut kept = row.kept.partition_point(|own| own.0 < position);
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

    fn add_zeros(&mut self, row: &SparseRow<T>, id: i64) {
        if Some(id) > self.last_id_of_zeros || self.reserve.as_ref().is_some_and(|reserve| reserve.id < id) {
            return;
        }
        let places = row.positions.iter().zip(row.elements);
        let kept = Vec::from_iter(places.map(|(&position, &element)| (position as usize, element as usize)));
        let mut elements = Vec::from_iter(kept.iter().map(|place| place.1));
        elements.sort_unstable();
        let fewest = row.samples - elements.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0);
        let zeros = Zeros { id, samples: row.samples, kept };
        if fewest >= self.k && self.reserve.as_ref().is_none_or(|reserve| reserve.id > id) {
            self.reserve = Some(zeros);
        } else {
            self.offer_zeros(&zeros);
        }
    }

    /// Leaves each element its best `k`.
    fn settle_all(&mut self) {
        (0..self.candidates.len()).for_each(|element| _ = self.settle(element));
        self.reserve.take().iter().for_each(|zeros| self.offer_zeros(zeros));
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
        let (mut reaching, mut count) = (std::mem::take(&mut this.reaching), 0);
        reaching.resize(row.values.len(), 0);
        // A branch here would be taken at random.
        for (at, (value, &element)) in row.values.iter().zip(row.elements).enumerate() {
            reaching[count] = at;
            count += usize::from(value.key() >= this.worst[element as usize].0.0);
        }
        for (done, &at) in reaching[..count].iter().enumerate() {
            let later = |by: usize| row.elements[reaching[(count - 1).min(done + by)]] as usize;
            prefetch(std::ptr::from_ref(&this.candidates[later(2 * AHEAD)]).addr());
            let own = &this.candidates[later(AHEAD)];
            prefetch(own.as_ptr_range().end.addr());
            if own.len() + 1 == 2 * this.k {
                own.iter().step_by(2).for_each(|entry| prefetch(std::ptr::from_ref(entry).addr()));
            }
            this.offer(row.elements[at] as usize, (Reverse(row.values[at].key()), id, row.positions[at] as u32));
        }
        this.reaching = reaching;
        this.add_zeros(&row, id);
    });

    // Each entry is its element and its position, as `u32`, its id and its key.
    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        self.settle_all();
        state.reserve(self.candidates.iter().map(Vec::len).sum::<usize>() * (16 + size_of::<T::Key>()));
        for element in 0..self.candidates.len() {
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
        self.settle_all();
        for (part, width) in [(&mut *values, size_of::<T>()), (&mut *ids, 8), (&mut *positions, 8)] {
            part.reserve(self.elements * self.k * width);
        }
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
        let kept = self.reserve.as_ref().map_or(0, |zeros| size_of_val(&zeros.kept[..]));
        self.candidates.len() * each + self.bytes + kept + size_of_val(&self.reaching[..])
    }
}
