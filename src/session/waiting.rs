//! Runs a query from a thread of the program's, and stops it on Ctrl-C, or before the machine's memory runs out.
//!
//! No timer of the runtime is used, because all its threads may be in kernels. This thread keeps watch while it is
//! idle, and from the checkpoints of whatever it plans or computes itself.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::BoxFuture;
use tensql_core::threads::{Bounds, checkpoint, watched};
use tokio::runtime::Handle;

use crate::error::running;
use crate::memory::{Memory, give_back_freed_memory, limit_of};

const PERIOD: Duration = Duration::from_millis(40);

/// The memory limit of a context.
pub fn memory_limit(context: &SessionContext) -> Option<usize> {
    limit_of(&*context.runtime_env().memory_pool)
}

/// Waits for `work`, which runs within `bounds` as do all the tasks that it starts. The outer error is the first that
/// `signal` gave.
pub fn wait<T, E: 'static>(
    runtime: &Handle,
    bounds: &Arc<Bounds>,
    mut signal: impl FnMut() -> Result<(), E> + 'static,
    work: impl Future<Output = Result<T>>,
) -> Result<Result<T>, E> {
    _ = set_join_set_tracer(&PassOnBounds);
    let (signalled, mut last, mut first_free) = (Rc::new(RefCell::new(None)), Instant::now(), None);
    let (own, found) = (bounds.clone(), signalled.clone());
    let watch = move || {
        if last.elapsed() < PERIOD || found.borrow().is_some() {
            return;
        }
        if let Err(error) = signal() {
            found.replace(Some(error));
            own.stop("the query was stopped".to_owned());
        }
        if let Some(Memory { total, .. }) = filled_memory(&mut first_free) {
            own.stop(format!(
                "the query needs more than this machine's memory limit of {} MB; read a large result in batches, \
                 or COPY it to a file",
                total >> 20
            ));
        }
        last = Instant::now();
    };
    let outcome = watched(watch, || Bounds::during(Some(bounds.clone()), || block_on(runtime, work)));
    signalled.take().map_or(Ok(outcome), Err)
}

/// The machine's memory, if the query has filled it and what was freed makes no room. A machine may be full before the
/// query, which takes the blame only for what it added since `first_free` was set.
fn filled_memory(first_free: &mut Option<usize>) -> Option<Memory> {
    let mut is_filled = |memory: &Memory| {
        memory.free + memory.margin() / 4 < *first_free.get_or_insert(memory.free) && memory.free < memory.margin()
    };
    Memory::now().filter(&mut is_filled)?;
    give_back_freed_memory();
    Memory::now().filter(is_filled)
}

struct Alarm {
    thread: Thread,
    /// The work itself may park the thread, and so use up an unpark.
    has_rung: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

fn block_on<T>(runtime: &Handle, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (alarm, _inside) = (Arc::new(Alarm { thread: thread::current(), has_rung: false.into() }), runtime.enter());
    let (waker, mut work) = (Waker::from(alarm.clone()), pin!(work));
    loop {
        // The runtime gives each poll a budget, after which the work yields.
        let once = poll_fn(|_| Poll::Ready(work.as_mut().poll(&mut Context::from_waker(&waker))));
        if let Poll::Ready(outcome) = runtime.block_on(once) {
            return outcome;
        }
        while !checkpoint().map_err(running).map(|()| alarm.has_rung.swap(false, Ordering::Acquire))? {
            thread::park_timeout(PERIOD);
        }
    }
}

/// Gives each task that DataFusion starts the bounds of the one that starts it.
struct PassOnBounds;

type Outcome = Box<dyn Any + Send>;

impl JoinSetTracer for PassOnBounds {
    fn trace_future(&self, mut task: BoxFuture<'static, Outcome>) -> BoxFuture<'static, Outcome> {
        let bounds = Bounds::current();
        poll_fn(move |context| Bounds::during(bounds.clone(), || task.poll_unpin(context))).boxed()
    }

    fn trace_block(&self, task: Box<dyn FnOnce() -> Outcome + Send>) -> Box<dyn FnOnce() -> Outcome + Send> {
        let bounds = Bounds::current();
        Box::new(move || Bounds::during(bounds, task))
    }
}
