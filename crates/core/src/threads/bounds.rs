//! What a query's long loops look up as they go: whether it was stopped, and how large a result may be.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};

use crate::{Result, bail};

/// Smaller results are batches on their way, which no limit counts.
const UNCOUNTED_BYTES: usize = 64 << 20;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Bounds>>> = const { RefCell::new(None) };
    static WATCH: Cell<Option<Box<dyn FnMut()>>> = const { Cell::new(None) };
    static TICKS: Cell<u8> = const { Cell::new(0) };
}

/// Shared by all the threads that work on one query.
#[derive(Debug, Default)]
pub struct Bounds {
    memory_limit: Option<usize>,
    stopped: OnceLock<String>,
}

/// Puts back what a thread had, also after a panic.
struct Restore<F: FnMut()>(F);

impl<F: FnMut()> Drop for Restore<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Bounds {
    pub fn new(memory_limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { memory_limit, stopped: OnceLock::new() })
    }

    /// Those of the query that this thread works on.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub fn during<R>(bounds: Option<Arc<Self>>, work: impl FnOnce() -> R) -> R {
        let mut outside = CURRENT.replace(bounds);
        let _restore = Restore(|| CURRENT.set(outside.take()));
        work()
    }

    /// From now on every [`checkpoint`] of the query fails, with the first reason that was given.
    pub fn stop(&self, reason: String) {
        _ = self.stopped.set(reason);
    }
}

/// Runs `work`, in which each [`checkpoint`] of this thread first calls `watch`.
pub fn watched<R>(watch: impl FnMut() + 'static, work: impl FnOnce() -> R) -> R {
    let mut outside = WATCH.replace(Some(Box::new(watch)));
    let _restore = Restore(|| WATCH.set(outside.take()));
    work()
}

/// Fails if the query has been stopped.
pub fn checkpoint() -> Result<()> {
    if let Some(mut watch) = WATCH.take() {
        watch();
        WATCH.set(Some(watch));
    }
    CURRENT.with_borrow(|bounds| match bounds.as_ref().and_then(|bounds| bounds.stopped.get()) {
        Some(reason) => bail!("{reason}"),
        None => Ok(()),
    })
}

/// A [`checkpoint`] every 256 calls, for steps of a microsecond.
#[inline]
pub(crate) fn tick() -> Result<()> {
    if TICKS.replace(TICKS.get().wrapping_add(1)) == u8::MAX { checkpoint() } else { Ok(()) }
}

/// Fails unless the query may make an array of this size.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    if bytes > UNCOUNTED_BYTES
        && let Some(limit) = Bounds::current().and_then(|bounds| bounds.memory_limit).filter(|&limit| bytes > limit)
    {
        bail!("a result of {} MB needs more than the memory limit of {} MB", bytes.div_ceil(1 << 20), limit >> 20);
    }
    Ok(())
}
