//! The allocator of the command and of the Python package.
//!
//! Large results cost more in page faults than in arithmetic, so freed memory should serve the next query, and go back
//! to the system when none comes. By itself mimalloc does neither: it returns a block of 32 MiB or more at once, and
//! smaller ones only during later allocations, which an idle process never makes.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_long, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use mimalloc::{MiMalloc, sys};

/// Freed memory goes back once no large block has been freed for this long, or for twice as long at the latest.
const QUIET: Duration = Duration::from_secs(4);

/// The bytes of a large block: a batch's worth of 64-bit numbers.
const LARGE: usize = 64 << 10;

/// The KiB from which mimalloc returns a freed block at once. No block that it could keep is so large: it maps and
/// unmaps one of more than 224 MiB by itself.
const RETURNED_AT_ONCE: c_long = 1 << 20;

/// Whether a large block was freed since the waiting thread last looked.
static HAS_FREED: AtomicBool = AtomicBool::new(false);

/// The process in which a thread waits for quiet, or 0. A fork leaves that thread behind.
static WAITING_IN: AtomicU32 = AtomicU32::new(0);

/// mimalloc, which keeps freed memory for a few seconds and no longer.
pub struct Allocator;

// SAFETY: every call goes to `MiMalloc` as it came, and `after_freeing` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { MiMalloc.dealloc(block, layout) };
        if layout.size() >= LARGE {
            after_freeing();
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller promises.
        let moved = unsafe { MiMalloc.realloc(block, layout, size) };
        if layout.size() >= LARGE {
            after_freeing();
        }
        moved
    }
}

/// Returns the memory that mimalloc keeps to the system, now.
pub(crate) fn give_back_freed_memory() {
    // SAFETY: any thread may call it at any time.
    unsafe { sys::mi_arenas_purge() }
}

#[cold]
fn after_freeing() {
    HAS_FREED.store(true, Ordering::SeqCst);
    let process = std::process::id();
    if WAITING_IN.swap(process, Ordering::SeqCst) == process {
        return;
    }
    // A block may be freed while its thread's locals are destroyed, where `std::thread::spawn` would panic.
    let mut thread = MaybeUninit::uninit();
    // SAFETY: the option takes any size. The thread ignores its argument, and is detached only if it was created.
    unsafe {
        sys::mi_option_set_default(sys::mi_option_arena_purge_immediate_size, RETURNED_AT_ONCE);
        if libc::pthread_create(thread.as_mut_ptr(), ptr::null(), give_back_when_quiet, ptr::null_mut()) == 0 {
            libc::pthread_detach(thread.assume_init());
        } else {
            WAITING_IN.store(0, Ordering::SeqCst);
        }
    }
}

extern "C" fn give_back_when_quiet(_: *mut c_void) -> *mut c_void {
    while HAS_FREED.swap(false, Ordering::SeqCst) {
        std::thread::sleep(QUIET);
    }
    // What is freed from here on starts another thread.
    WAITING_IN.store(0, Ordering::SeqCst);
    give_back_freed_memory();
    ptr::null_mut()
}
