//! Shares one call's work among the cores that Polars leaves idle.
//!
//! Polars splits a frame by its rows, so a few large ones arrive in one call, while small ones arrive on all of its
//! threads at once. No thread outlives its call, which keeps a later fork safe.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use tensql_core::Result;

/// As many as Polars has.
pub static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("POLARS_MAX_THREADS").ok().and_then(|count| count.parse().ok());
    chosen.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
});

/// The threads that are at work, in all calls.
static BUSY: AtomicUsize = AtomicUsize::new(0);

struct Busy;

impl Busy {
    fn new() -> Self {
        BUSY.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, Relaxed);
    }
}

/// The results of all the tasks, in order, or the first one's error.
pub fn run_all<T: Sync, R: Send + Sync>(tasks: &[T], run: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(tasks.iter().map(|_| OnceLock::new())));
    let run_next = || {
        let index = next.fetch_add(1, Relaxed);
        let failed = tasks.get(index).map(|task| results[index].get_or_init(|| run(task)).is_err());
        if failed == Some(true) {
            next.store(tasks.len(), Relaxed);
        }
        failed == Some(false)
    };
    std::thread::scope(|scope| {
        let _busy = Busy::new();
        loop {
            for _ in
                0..THREADS.saturating_sub(BUSY.load(Relaxed)).min(tasks.len().saturating_sub(next.load(Relaxed) + 1))
            {
                let (busy, run_next) = (Busy::new(), &run_next);
                // If no thread can be had, this one does the work.
                _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    let _busy = busy;
                    while run_next() && BUSY.load(Relaxed) <= *THREADS {}
                });
            }
            if !run_next() {
                break;
            }
        }
    });
    // Tasks start in order, so one that never ran comes after one that failed.
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
