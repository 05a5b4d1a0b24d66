//! Runs the kernels of one tile while the next tile arrives from memory.
//!
//! Only a tile's first kernel touches memory, which would stand idle during the rest. Asking for the whole next tile
//! at once stalls until most of it is there. So every kernel works in chunks, and asks for a few lines before each.

use std::cell::Cell;
use std::ops::Range;

use super::Isa;
use super::stream::{LINE, prefetch};

/// Memory is asked for in blocks of this size, and at most this many for a tile.
const BLOCK: usize = 4 * LINE;
const BLOCKS: usize = 256;

/// The elements in a chunk.
pub const CHUNK: usize = 256;

pub struct Pacer {
    pub isa: Isa,
    /// The addresses of `count` blocks, of which `done` have been asked for.
    blocks: [Cell<usize>; BLOCKS],
    count: Cell<usize>,
    done: Cell<usize>,
    /// The chunks since the tile began, and the blocks to ask for before each.
    chunks: Cell<usize>,
    share: Cell<usize>,
}

impl Pacer {
    pub fn new(isa: Isa) -> Self {
        let (count, done, chunks, share) = Default::default();
        Self { isa, blocks: [const { Cell::new(0) }; BLOCKS], count, done, chunks, share }
    }

    /// Begins a tile, which is taken to have as many chunks and to want as many blocks as the last.
    #[inline]
    pub fn begin(&self) {
        self.share.set((self.count.take() as u32).div_ceil(self.chunks.take().max(1) as u32) as usize);
        self.done.set(0);
    }

    /// Has `bytes` from `start` on fetched during this tile. Any address is harmless.
    #[inline]
    pub fn want(&self, start: *const u8, bytes: usize) {
        let room = &self.blocks[self.count.get()..];
        let count = bytes.div_ceil(BLOCK).min(room.len());
        room[..count]
            .iter()
            .enumerate()
            .for_each(|(number, block)| block.set(start.addr().wrapping_add(number * BLOCK)));
        self.count.update(|before| before + count);
    }

    /// Asks for the next few lines.
    #[inline(always)]
    pub(super) fn step(&self) {
        self.chunks.update(|chunks| chunks + 1);
        let (mut block, end) = (self.done.get(), self.count.get().min(self.done.get() + self.share.get()));
        self.done.set(end);
        while block < end {
            let address = self.blocks[block % BLOCKS].get();
            (0..BLOCK / LINE).for_each(|line| prefetch(address.wrapping_add(line * LINE)));
            block += 1;
        }
    }

    /// Calls `kernel` for each chunk of `0..len`. As for [`Isa::run`], it must be `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn run(&self, len: usize, kernel: impl FnMut(Range<usize>)) {
        self.isa.run(
            #[inline(always)]
            move || self.chunks(len, CHUNK, kernel),
        );
    }

    /// As [`Self::run`], inside code that is already compiled for the instruction set.
    #[inline(always)]
    pub(super) fn chunks(&self, len: usize, chunk: usize, mut kernel: impl FnMut(Range<usize>)) {
        let mut start = 0;
        while start < len {
            self.step();
            let end = len.min(start + chunk);
            kernel(start..end);
            start = end;
        }
    }
}
