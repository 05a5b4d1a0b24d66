//! Scratch memory that any dtype can use, and that starts on a cache line.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};

use crate::threads::run_all;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

// SAFETY: a line is 64 bytes with no padding, and any bits are valid for them.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// Beyond this many bytes, a growing tile's room only doubles.
const MOST_SPARE: usize = 32 << 20;

/// The lines that one thread zeroes at a time.
const ZEROED: usize = 16 << 10;

#[derive(Default)]
pub struct Tile {
    lines: Vec<Line>,
    len: usize,
}

impl Tile {
    /// Sets the size in bytes. What the bytes hold is left from earlier uses.
    #[inline]
    pub fn resized(&mut self, len: usize) -> &mut [u8] {
        if len > size_of_val(&self.lines[..]) {
            self.lines.resize(len.div_ceil(size_of::<Line>()), Line::zeroed());
        }
        self.len = len;
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..len]
    }

    /// Adds zeros to a tile that has only ever grown, up to `len` bytes. Room takes no memory until it is written, so it
    /// grows in large steps and is seldom copied.
    pub fn grow(&mut self, len: usize) {
        let (before, lines) = (self.lines.len(), len.div_ceil(size_of::<Line>()));
        if lines > self.lines.capacity() {
            let step = (15 * self.lines.capacity()).min(MOST_SPARE / size_of::<Line>()).max(self.lines.capacity());
            self.lines.reserve_exact(lines - before + step);
        }
        if lines > before + 2 * ZEROED {
            let zeroed =
                run_all(self.lines.spare_capacity_mut()[..lines - before].chunks_mut(ZEROED).collect(), |part| {
                    part.fill(MaybeUninit::new(Line::zeroed()));
                    Ok(())
                });
            zeroed.expect("filling cannot fail");
            // SAFETY: the vector has room for that many lines, and all were just written.
            unsafe { self.lines.set_len(lines) };
        }
        self.resized(len);
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.resized(self.len)
    }
}
