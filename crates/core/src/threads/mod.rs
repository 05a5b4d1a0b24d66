//! Shares one call's work among the cores that its engine leaves idle.
//!
//! Engines split a table by its rows, so a few large ones arrive in one call, while small ones arrive on all threads at
//! once. No thread outlives its call, which keeps a later fork safe.

mod bounds;
mod forks;
mod placement;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;
pub use bounds::{Bounds, checkpoint, watched};
pub(crate) use bounds::{check_room, tick};
pub use forks::ByProcess;

/// The threads that are at work, in all calls.
static BUSY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many may be, for the call that this thread works on. It is 0 outside any.
    static MOST: Cell<usize> = const { Cell::new(0) };
}

/// One of the busy threads.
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

/// A thread that has been called to work. It counts as busy from now on, so that no other is started in its place.
pub struct Expected {
    _busy: Busy,
    callers_core: Option<usize>,
}

impl Expected {
    #[expect(clippy::new_without_default, reason = "making one changes what other threads do")]
    pub fn new() -> Self {
        Self { _busy: Busy::new(), callers_core: placement::current_core() }
    }

    /// For the caller, in case the thread was put on its core.
    pub fn make_way() {
        std::thread::yield_now();
    }

    /// For the thread itself, which then leaves that core.
    pub fn arrive(&self) {
        placement::leave(self.callers_core);
    }
}

/// Runs `work`, which may start helpers while fewer than `most` threads are busy. Other work stays on its own thread.
pub fn with_threads<R>(most: usize, work: impl FnOnce() -> R) -> R {
    struct Outside(usize);
    impl Drop for Outside {
        fn drop(&mut self) {
            MOST.set(self.0);
        }
    }
    let outside = Outside(MOST.replace(most.max(1)));
    let _busy = (outside.0 == 0).then(Busy::new);
    work()
}

/// The results of all the tasks, in order, or the first one's error.
pub fn run_all<T: Send, R: Send>(tasks: Vec<T>, run: impl Fn(T) -> Result<R> + Sync) -> Result<Vec<R>> {
    try_all(tasks, run)
}

/// As [`run_all`], for an engine's own errors.
pub fn try_all<T: Send, R: Send, E: Send>(tasks: Vec<T>, run: impl Fn(T) -> Result<R, E> + Sync) -> Result<Vec<R>, E> {
    const UNPOISONED: &str = "no task runs under the lock";
    let (waiting, done) = (Mutex::new(tasks.into_iter().enumerate()), Mutex::new(Vec::new()));
    let run_next = || {
        let Some((index, task)) = waiting.lock().expect(UNPOISONED).next() else { return false };
        let result = run(task);
        if result.is_err() {
            waiting.lock().expect(UNPOISONED).by_ref().for_each(drop);
        }
        done.lock().expect(UNPOISONED).push((index, result));
        true
    };
    share(&run_next, &|| waiting.lock().expect(UNPOISONED).len());
    // Tasks start in order, so one that never ran comes after one that failed.
    let mut done = done.into_inner().expect(UNPOISONED);
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

fn share(run_next: &(dyn Fn() -> bool + Sync), waiting: &dyn Fn() -> usize) {
    let most = MOST.get();
    std::thread::scope(|scope| {
        loop {
            for _ in 0..most.saturating_sub(BUSY.load(Relaxed)).min(waiting().saturating_sub(1)) {
                let (expected, bounds) = (Expected::new(), Bounds::current());
                // If no thread can be had, this one does the work.
                _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    expected.arrive();
                    MOST.set(most);
                    Bounds::during(bounds, || while run_next() && BUSY.load(Relaxed) <= most {});
                });
                Expected::make_way();
            }
            if !run_next() {
                break;
            }
        }
    });
}
