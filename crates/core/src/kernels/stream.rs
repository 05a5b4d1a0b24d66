//! Writes that go past the cache.
//!
//! An ordinary store first reads the line that it overwrites. For a result too large to stay in cache that is a third
//! of a copy's traffic, and streaming stores save it.

use super::Cell;

/// The bytes of a cache line, which streaming stores must fill whole to gain anything.
const LINE: usize = 64;

/// Where the writes of a kernel go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Writes {
    Cached,
    Streamed,
}

impl Writes {
    /// What suits a result of this size. Half of a second-level cache is about what a result can count on.
    pub fn for_result(bytes: usize) -> Self {
        if cfg!(target_arch = "x86_64") && bytes >= 256 << 10 { Self::Streamed } else { Self::Cached }
    }

    /// Orders streamed writes before all later ones. Whoever streams calls it before the result is used.
    #[inline(always)]
    pub fn finish(self) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Streamed {
            // SAFETY: every x86-64 processor has SSE.
            unsafe { std::arch::x86_64::_mm_sfence() }
        }
    }
}

/// Writes `len` elements to `target`: those at `source`, or with `REPEAT` the first of them each time.
///
/// # Safety
/// Those elements must be readable and writable, without overlap. [`Writes::finish`] must follow before the target is
/// touched again.
#[inline(always)]
pub(super) unsafe fn stream_run<T: Cell, const REPEAT: bool>(source: *const T, target: *mut T, len: usize) {
    let per_line = LINE / size_of::<T>();
    let head = target.align_offset(LINE).min(len);
    let end = head + (len - head) / per_line * per_line;
    // SAFETY: all positions are below `len`, and the lines from `head` to `end` are aligned. `pattern` has a line's
    // bytes for any element.
    unsafe {
        let pattern = [source.read(); LINE];
        let plain = |start: usize, end: usize| {
            target
                .add(start)
                .copy_from_nonoverlapping(if REPEAT { pattern.as_ptr() } else { source.add(start) }, end - start)
        };
        plain(0, head);
        for start in (head..end).step_by(per_line) {
            stream_line(if REPEAT { pattern.as_ptr() } else { source.add(start) }.cast(), target.add(start).cast());
        }
        plain(end, len);
    }
}

/// # Safety
/// A line must be readable at `source`, and writable at `target`, which is aligned to one.
#[inline(always)]
unsafe fn stream_line(source: *const u8, target: *mut u8) {
    // SAFETY: as the caller promises; and every x86-64 processor has SSE2.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_NTA, _mm_loadu_si128, _mm_prefetch, _mm_stream_si128};
        // The processor's own prefetcher stops at each page. A prefetch of any address is harmless.
        _mm_prefetch::<_MM_HINT_NTA>(source.wrapping_add(32 * LINE).cast());
        for part in (0..LINE).step_by(16) {
            _mm_stream_si128(target.add(part).cast(), _mm_loadu_si128(source.add(part).cast()));
        }
    }
    // SAFETY: as the caller promises.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        target.copy_from_nonoverlapping(source, LINE);
    }
}

/// Asks for `bytes` from `start` on to be brought into cache. Any address is harmless.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(LINE) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}
