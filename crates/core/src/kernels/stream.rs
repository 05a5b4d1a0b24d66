//! Reads that come early into the cache, and writes that go past it.
//!
//! An ordinary store first reads the line that it overwrites. For a result too large to stay in cache that is a third
//! of a copy's traffic, and streaming stores save it.

use std::mem::MaybeUninit;

use super::{Cell, Isa};

/// The bytes of a cache line, which streaming stores must fill whole to gain anything.
pub(super) const LINE: usize = 64;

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

/// Asks for a line. The non-temporal hint would suit data that is read once, but halves a copy's speed on Xeons.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(address));
    }
    // SAFETY: a prefetch reads nothing.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Copies a finished piece of a result.
///
/// # Safety
/// [`Writes::finish`] must follow before the target is touched again.
#[inline(never)]
pub unsafe fn write_bytes(isa: Isa, source: &[u8], target: &mut [MaybeUninit<u8>], writes: Writes) {
    if writes == Writes::Cached || source.len() < 2 * LINE {
        target.write_copy_of_slice(source);
        return;
    }
    assert_eq!(source.len(), target.len());
    // SAFETY: both slices have these bytes, and the rest is as the caller promises.
    unsafe { stream_run::<u8, false>(isa, source.as_ptr(), target.as_mut_ptr().cast(), source.len()) }
}

/// Writes `len` elements to `target`: those at `source`, or with `REPEAT` the first of them each time.
///
/// # Safety
/// Those elements must be readable and writable, without overlap. [`Writes::finish`] must follow before the target is
/// touched again.
#[inline(always)]
pub(super) unsafe fn stream_run<T: Cell, const REPEAT: bool>(isa: Isa, source: *const T, target: *mut T, len: usize) {
    let per_line = LINE / size_of::<T>();
    let head = target.align_offset(LINE).min(len);
    let lines = (len - head) / per_line;
    // SAFETY: all positions are below `len`, and the lines after `head` are aligned. `pattern` has a line's bytes for
    // any element.
    unsafe {
        let pattern = [source.read(); LINE];
        let from = |start: usize| if REPEAT { pattern.as_ptr() } else { source.add(start) };
        stream_lines(isa, from(head).cast(), if REPEAT { 0 } else { LINE }, target.add(head).cast(), lines);
        for (start, end) in [(0, head), (head + lines * per_line, len)] {
            if start < end {
                target.add(start).copy_from_nonoverlapping(from(start), end - start);
            }
        }
    }
}

/// # Safety
/// `count` lines must be readable from `source`, `step` bytes apart, and writable at `target`, which is aligned to one.
#[inline(always)]
unsafe fn stream_lines(isa: Isa, source: *const u8, step: usize, target: *mut u8, count: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        macro_rules! with_vectors {
            ($feature:literal, $bytes:literal, $load:ident, $stream:ident) => {{
                #[target_feature(enable = $feature)]
                unsafe fn lines(source: *const u8, step: usize, target: *mut u8, count: usize) {
                    for line in 0..count {
                        let (source, target) = (source.wrapping_add(line * step), target.wrapping_add(line * LINE));
                        // The processor's own prefetcher stops at each page.
                        prefetch(source.addr().wrapping_add(32 * step));
                        for part in (0..LINE).step_by($bytes) {
                            // SAFETY: as the caller promises.
                            unsafe { $stream(target.add(part).cast(), $load(source.add(part).cast())) };
                        }
                    }
                }
                // SAFETY: as the caller promises, and the instruction set has this feature.
                unsafe { lines(source, step, target, count) }
            }};
        }
        match isa.arch() {
            pulp::Arch::V4(_) => with_vectors!("avx512f", 64, _mm512_loadu_si512, _mm512_stream_si512),
            pulp::Arch::V3(_) => with_vectors!("avx", 32, _mm256_loadu_si256, _mm256_stream_si256),
            _ => with_vectors!("sse2", 16, _mm_loadu_si128, _mm_stream_si128),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    for line in 0..count {
        let _ = isa;
        // SAFETY: as the caller promises.
        unsafe { target.add(line * LINE).copy_from_nonoverlapping(source.add(line * step), LINE) };
    }
}
