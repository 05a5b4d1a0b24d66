//! The totals of all an aggregate's groups, end to end.

use std::ops::Range;

use crate::kernels::{Reducer, Tile};

/// Places are handed out first and get their memory when it is next used, so a batch grows the slab once.
pub(super) struct Slab {
    reducer: &'static dyn Reducer,
    tile: Tile,
    len: usize,
    /// The places that have no memory yet.
    fresh: Vec<Range<usize>>,
}

impl Slab {
    pub fn new(reducer: &'static dyn Reducer) -> Self {
        Self { reducer, tile: Tile::default(), len: 0, fresh: Vec::new() }
    }

    /// A place for totals with no terms yet: on a cache line if it fills several, and else on a word.
    pub fn append(&mut self, bytes: usize) -> Range<usize> {
        let start = self.len.next_multiple_of(if bytes < 256 { 8 } else { 64 });
        self.len = start + bytes;
        self.fresh.push(start..self.len);
        start..self.len
    }

    pub fn size(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        if !self.fresh.is_empty() {
            self.grow();
        }
        self.tile.bytes_mut()
    }

    fn grow(&mut self) {
        self.tile.grow(self.len);
        if !self.reducer.starts_at_zero() {
            self.fresh.iter().for_each(|place| self.reducer.start(&mut self.tile.bytes_mut()[place.clone()]));
        }
        self.fresh.clear();
        self.fresh.shrink_to(1);
    }
}
