//! The largest values of each element, with where they were found.
//!
//! Each element has a bar, which a value must reach to be looked at. Soon nearly none does, and a sample costs one
//! comparison of vectors.

use std::cmp::Reverse;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::candidates::{Candidate, Candidates, Entry};
use super::{AddSparse, SparseRow, Tally};
use crate::Result;
use crate::kernels::{Isa, Key, Ordered};

/// The elements that are compared with their bars at once.
const LANES: usize = 64;

/// How many offers ahead an element's keys are fetched, which lie all over a buffer that passes the cache.
const AHEAD: usize = 16;

pub struct Leaders<T: Ordered> {
    elements: usize,
    k: usize,
    candidates: Candidates<T::Key>,
    /// For dense rows. One is above its element's own bar where a tie would lose.
    bars: Vec<T::Key>,
    /// If the bars hold for any row with a higher id, the highest so far.
    strict_after: Option<i64>,
    highest_id: i64,
    /// The zeros of a row with a higher id lose at every element.
    last_id_of_zeros: Option<i64>,
    /// The sparse row of the lowest id that has `k` zeros at every element. They are offered last, when few can win.
    reserve: Option<Zeros>,
    /// Room for the places of a sparse row's values that reach their bars.
    reaching: Vec<usize>,
}

/// Where a sparse row has none.
struct Zeros {
    id: i64,
    samples: usize,
    /// The position and the element of each value that is kept, in order.
    kept: Vec<(usize, usize)>,
}

impl<T: Ordered> Leaders<T> {
    pub fn new(elements: usize, k: usize) -> Self {
        Self {
            elements,
            k,
            candidates: Candidates::new(k),
            bars: Vec::new(),
            strict_after: None,
            highest_id: i64::MIN,
            last_id_of_zeros: Some(i64::MAX),
            reserve: None,
            reaching: Vec::new(),
        }
    }

    /// Also sets the element's bar for later positions of the same row.
    #[inline(never)]
    fn offer_at_bar(&mut self, element: usize, entry: Entry<T::Key>) {
        self.candidates.offer(element, entry);
        let (Reverse(key), id, position) = self.candidates.worst(element);
        self.bars[element] = if (id, position) <= (entry.1, entry.2) { key.next() } else { key };
    }

    /// Offers each element its first `k` zeros in the row, unless they would lose.
    fn offer_zeros(&mut self, row: &Zeros) {
        let id = row.id;
        let zero = Reverse(T::zeroed().key());
        let open = (0..self.elements).filter(|&element| (zero, id, 0) < self.candidates.worst(element));
        let mut open: Vec<_> = open.map(|element| (element, self.k)).collect();
        let place = |at: usize| row.kept.get(at).copied();
        // A block of elements at a time, whose keys stay in cache.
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
                        self.candidates.offer(*element, (zero, id, position as u32));
                        *wanted -= 1;
                    }
                }
            }
        }
        let last_id = |(key, id, _): Entry<T::Key>| (key >= zero).then_some(if key == zero { id } else { i64::MAX });
        self.last_id_of_zeros =
            (0..self.elements).map(|element| self.candidates.worst(element)).filter_map(last_id).max();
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

    /// Makes the offers that were put off.
    fn catch_up(&mut self) {
        self.candidates.prepare(self.elements);
        self.reserve.take().iter().for_each(|zeros| self.offer_zeros(zeros));
    }
}

impl<T: Ordered> Tally for Leaders<T> {
    type Element = T;

    fn add(&mut self, samples: &[T], id: i64) -> Result<()> {
        self.candidates.prepare(self.elements);
        if self.strict_after.is_none_or(|highest| id <= highest) {
            let worst = (0..self.elements).map(|element| self.candidates.worst(element));
            self.bars.clear();
            self.bars.extend(worst.map(|(Reverse(key), worst_id, _)| if worst_id < id { key.next() } else { key }));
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
        this.candidates.prepare(this.elements);
        (this.strict_after, this.highest_id) = (None, this.highest_id.max(id));
        let (candidates, reaching, mut count) = (&mut this.candidates, &mut this.reaching, 0);
        reaching.resize(row.values.len(), 0);
        // A branch here would be taken at random.
        for (at, (value, &element)) in row.values.iter().zip(row.elements).enumerate() {
            reaching[count] = at;
            count += usize::from(value.key() >= candidates.bars[element as usize]);
        }
        Isa::best().run(
            #[inline(always)]
            || {
                for (done, &at) in reaching[..count].iter().enumerate() {
                    candidates.fetch(row.elements[reaching[(count - 1).min(done + AHEAD)]] as usize);
                    let entry = (Reverse(row.values[at].key()), id, row.positions[at] as u32);
                    candidates.offer(row.elements[at] as usize, entry);
                }
            },
        );
        this.add_zeros(&row, id);
    });

    // Each entry is its element and its position, as `u32`, its id and its key.
    fn write(&mut self, state: &mut Vec<u8>) -> Result<()> {
        self.catch_up();
        let finalists = self.candidates.thinned();
        state.reserve(size_of_val(finalists));
        for &Candidate { element, key, id, position } in finalists {
            state.extend_from_slice(bytes_of(&[element, position]));
            state.extend_from_slice(bytes_of(&id));
            state.extend_from_slice(bytes_of(&key));
        }
        Ok(())
    }

    fn merge(&mut self, state: &[u8]) {
        self.candidates.prepare(self.elements);
        self.strict_after = None;
        self.candidates.extend(state.chunks_exact(16 + size_of::<T::Key>()).map(|entry| {
            let ([element, position], id) =
                (pod_read_unaligned::<[u32; 2]>(&entry[..8]), pod_read_unaligned(&entry[8..16]));
            self.highest_id = self.highest_id.max(id);
            Candidate { element, key: pod_read_unaligned(&entry[16..]), id, position }
        }));
    }

    fn finish(&mut self, parts: &mut [Vec<u8>]) -> Result<()> {
        let [values, ids, positions] = parts else { unreachable!("the result has three parts") };
        for (part, width) in [(&mut *values, size_of::<T>()), (&mut *ids, 8), (&mut *positions, 8)] {
            part.reserve(self.elements * self.k * width);
        }
        self.catch_up();
        self.candidates.each_best(|_, best| {
            let found = best.iter().map(|&(Reverse(key), id, position)| (T::of_key(key), id, i64::from(position)));
            for (value, id, position) in found.chain(std::iter::repeat((T::zeroed(), -1, -1))).take(self.k) {
                values.extend_from_slice(bytes_of(&value));
                ids.extend_from_slice(bytes_of(&id));
                positions.extend_from_slice(bytes_of(&position));
            }
        });
        Ok(())
    }

    fn size(&self) -> usize {
        let kept = self.reserve.as_ref().map_or(0, |zeros| size_of_val(&zeros.kept[..]));
        self.candidates.size() + size_of_val(&self.bars[..]) + kept + size_of_val(&self.reaching[..])
    }
}
