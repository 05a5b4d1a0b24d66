//! Has memory arrive while kernels compute.
//!
//! Asking for much at once stalls until most of it is there. So every kernel tells how far it has come, and a few lines
//! are asked for each time. Where memory is read in order, those are one line from each of eight pages that lie ahead:
//! most processors fetch from several pages at once faster than from one. Under a fold, AMD's are faster with one stream.

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;

use super::Isa;
use super::stream::{LINE, prefetch};

/// Lines are asked for in blocks of this many, and at most this many blocks for a tile.
const LINES: usize = 8;
const BLOCK: usize = LINES * LINE;
const BLOCKS: usize = 128;

const PAGE: usize = 4096;
const SPAN: usize = LINES * PAGE;

/// Marks the address of a block whose lines lie a page apart.
const SPREAD: usize = 1;

/// The elements in a chunk.
pub const CHUNK: usize = 256;

/// How far ahead of a fold the next lines are fetched, where one stream is faster than eight pages.
const NEAR: usize = 4 << 10;

/// A fold takes shorter lines several at a time, so they count as having this many cells.
const SHORTEST_LINE: usize = 256;

/// Lines that are read side by side over more than this are left to the processor to fetch.
const LONGEST_LEAD: usize = 64 << 10;

static IS_AMD: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// The block to ask for when the one at `address` is read. Those of one span together cover the next.
#[inline(always)]
fn ahead_of(address: usize) -> usize {
    (address - address % SPAN).wrapping_add(SPAN + address % SPAN / BLOCK * LINE) | SPREAD
}

pub struct Pacer {
    pub isa: Isa,
    /// The blocks that a tile wants, of which `done` have been asked for.
    blocks: [Cell<usize>; BLOCKS],
    count: Cell<usize>,
    done: Cell<usize>,
    /// The memory that is followed instead, from the next block on.
    followed: [Cell<usize>; 2],
    is_one_stream: Cell<bool>,
    /// Whether folds are to read one stream. Tests set it either way.
    pub(super) prefers_one_stream: bool,
    /// In bytes that kernels have passed: those so far, when the next block is due, and those between two.
    work: Cell<usize>,
    due: Cell<usize>,
    interval: Cell<usize>,
}

impl Pacer {
    pub fn new(isa: Isa) -> Self {
        let (count, done, followed, is_one_stream, work, due, interval) = Default::default();
        Self {
            isa,
            blocks: [const { Cell::new(0) }; BLOCKS],
            count,
            done,
            followed,
            is_one_stream,
            prefers_one_stream: *IS_AMD,
            work,
            due,
            interval,
        }
    }

    /// Begins a tile, which is taken to be as much work and to want as many blocks as the last.
    #[inline]
    pub fn begin(&self) {
        let (work, count) = (self.work.take(), self.count.take());
        self.interval.set(if count == 0 { BLOCK } else { (work as u32 / count as u32) as usize });
        self.followed[1].set(0);
        self.due.set(0);
        self.done.set(0);
    }

    /// Has `bytes` from `start` on fetched during this tile. Any address is harmless.
    #[inline]
    pub fn want(&self, start: *const u8, bytes: usize) {
        self.add(bytes.div_ceil(BLOCK), |block| (start.addr() & !SPREAD).wrapping_add(block * BLOCK));
    }

    /// Has what follows these bytes of `memory` fetched during this tile.
    #[inline]
    pub fn want_after(&self, memory: &[u8], bytes: Range<usize>) {
        let [start, end] = [bytes.start, bytes.end.min(memory.len().saturating_sub(SPAN))]
            .map(|offset| (memory.as_ptr().addr() + offset) / BLOCK);
        // An expression often names a column twice.
        if self.count.get() == 0 || self.blocks[0].get() != ahead_of(start * BLOCK) {
            self.add(end.saturating_sub(start), |block| ahead_of((start + block) * BLOCK));
        }
    }

    /// Has `memory` fetched during this tile for a next one, which reads these bytes of it in order.
    #[inline]
    pub(super) fn want_next(&self, memory: &[u8], bytes: Range<usize>) {
        if self.prefers_one_stream {
            self.want(memory.as_ptr().wrapping_add(bytes.start), bytes.len());
        } else {
            self.want_after(memory, bytes);
        }
    }

    #[inline]
    fn add(&self, count: usize, address: impl Fn(usize) -> usize) {
        let room = &self.blocks[self.count.get()..];
        let count = count.min(room.len());
        room[..count].iter().enumerate().for_each(|(number, block)| block.set(address(number)));
        self.count.update(|before| before + count);
        self.due.update(|due| due.min(self.work.get()));
    }

    /// In place of tiles: the next kernels read `memory` in order, from `start` on.
    #[inline]
    pub fn follow(&self, memory: &[u8], start: usize) {
        self.count.set(0);
        self.begin();
        self.is_one_stream.set(false);
        self.followed[0].set(memory.as_ptr().addr() + start);
        self.followed[1].set(memory.as_ptr().addr() + memory.len().saturating_sub(SPAN));
    }

    /// How many lines of this many bytes a fold of floats reads side by side.
    #[inline]
    pub(super) fn lines_at_once(&self, line: usize) -> usize {
        if self.prefers_one_stream && LINES / 2 * line <= LONGEST_LEAD { LINES / 2 } else { LINES }
    }

    /// As [`Self::follow`], for a fold across lines of `inner` cells of this width, or along runs if that is 1. Only one
    /// that `is_quick`, as those of floats are, gains from one stream.
    #[inline]
    pub fn follow_fold(&self, memory: &[u8], start: usize, [inner, width]: [usize; 2], is_quick: bool) {
        let line = if inner == 1 { 0 } else { inner.max(SHORTEST_LINE) * width };
        let lead = line * if is_quick { self.lines_at_once(line) } else { LINES };
        self.follow(if lead <= LONGEST_LEAD { memory } else { &[] }, start + lead);
        self.is_one_stream.set(is_quick && self.prefers_one_stream);
    }

    /// Tells that a kernel is about to pass this many bytes.
    #[inline(always)]
    pub(super) fn step(&self, bytes: usize) {
        let (work, mut due) = (self.work.get() + bytes, self.due.get());
        self.work.set(work);
        while due < work {
            due += self.interval.get();
            self.due.set(due);
            let block = if self.followed[0].get() < self.followed[1].get() {
                let read = self.followed[0].replace(self.followed[0].get() + BLOCK);
                if self.is_one_stream.get() { read.wrapping_add(NEAR) & !SPREAD } else { ahead_of(read) }
            } else if self.done.get() < self.count.get() {
                self.blocks[self.done.replace(self.done.get() + 1) % BLOCKS].get()
            } else {
                return self.due.set(usize::MAX);
            };
            if block & SPREAD == 0 {
                (0..LINES).for_each(|line| prefetch(block.wrapping_add(line * LINE)));
                // Otherwise the compiler merges the two branches into one that computes each address.
                std::hint::black_box(());
            } else {
                (0..LINES).for_each(|line| prefetch(block.wrapping_add(line * PAGE)));
            }
        }
    }

    /// Calls `kernel` for each chunk of `0..len`, whose positions each stand for `bytes`.
    #[inline(always)]
    pub(super) fn chunks(&self, len: usize, [chunk, bytes]: [usize; 2], mut kernel: impl FnMut(Range<usize>)) {
        let mut start = 0;
        while start < len {
            let end = len.min(start + chunk);
            self.step((end - start) * bytes);
            kernel(start..end);
            start = end;
        }
    }
}
