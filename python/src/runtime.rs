//! Waits for a query without the GIL, and lets Ctrl-C stop it.

use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tensql::internal::{runtime_builder, wait, with_progress};
use tensql_core::threads::{Bounds, ByProcess};
use tokio::runtime::Handle;

/// The longest that a fork waits for the threads to come to rest.
const FORK_PATIENCE: Duration = Duration::from_secs(2);

/// How long a thread for blocking work waits for more.
const IDLE_LIFE: Duration = Duration::from_millis(20);

/// The process of each runtime, and how many of its threads are awake. It is locked only with the GIL.
static AWAKE: Mutex<Vec<(u32, std::sync::Weak<AtomicIsize>)>> = Mutex::new(Vec::new());

/// Lets prefetching finish before a fork. A lock that a thread held then would stay locked in the child.
#[pyfunction]
pub fn come_to_rest(py: Python) {
    let all = AWAKE.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let ours: Vec<_> = all.into_iter().filter(|(process, _)| *process == std::process::id()).collect();
    let is_busy =
        || ours.iter().any(|(_, awake)| awake.upgrade().is_some_and(|awake| awake.load(Ordering::SeqCst) > 0));
    let start = Instant::now();
    // A thread that was just given work has not woken yet, so rest counts only after a pause.
    py.detach(|| {
        while !ours.is_empty() && start.elapsed() < FORK_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
            if !is_busy() {
                break;
            }
        }
    });
}

/// A runtime whose threads are counted in [`AWAKE`].
fn start(count: Option<usize>) -> std::io::Result<tokio::runtime::Runtime> {
    let awake = Arc::new(AtomicIsize::new(0));
    let add = |change| {
        let awake = awake.clone();
        move || _ = awake.fetch_add(change, Ordering::SeqCst)
    };
    let mut builder = runtime_builder(count);
    builder.on_thread_start(add(1)).on_thread_stop(add(-1)).on_thread_unpark(add(1)).on_thread_park(add(-1));
    // A thread that waits for a server never parks, so it counts until it ends.
    let runtime = builder.thread_keep_alive(IDLE_LIFE).build()?;
    let mut all = AWAKE.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(_, awake)| awake.strong_count() > 0);
    all.push((std::process::id(), Arc::downgrade(&awake)));
    Ok(runtime)
}

/// A session's threads. They start when they are first needed in each process, because a fork leaves them behind.
pub struct Runtime {
    count: Option<usize>,
    memory_limit: Option<usize>,
    threads: ByProcess<Arc<Threads>>,
}

struct Threads {
    handle: Handle,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Waiting here, with the GIL, would deadlock with a thread that is releasing a buffer of Python's.
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

impl Runtime {
    pub fn new(count: Option<usize>, memory_limit: Option<usize>) -> Self {
        Self { count, memory_limit, threads: ByProcess::empty() }
    }

    /// Those of a new query.
    pub fn bounds(&self) -> Arc<Bounds> {
        Bounds::new(self.memory_limit)
    }

    /// It takes the GIL's token so that no fork, which needs the GIL too, can find the lock held.
    pub fn handle(&self, _: Python) -> PyResult<Handle> {
        let own =
            |runtime: tokio::runtime::Runtime| Threads { handle: runtime.handle().clone(), runtime: Some(runtime) };
        Ok(self.threads.get(|| start(self.count).map(own).map(Arc::new))?.handle.clone())
    }

    /// With a progress bar, if the work is long.
    pub fn wait<T: Send>(
        &self,
        py: Python,
        work: impl Future<Output = datafusion::error::Result<T>> + Send,
    ) -> PyResult<T> {
        self.wait_quietly(py, &self.bounds(), with_progress(work))
    }

    /// The tasks that the work leaves running keep `bounds`, so a query that is read in steps has the same for all.
    pub fn wait_quietly<T: Send>(
        &self,
        py: Python,
        bounds: &Arc<Bounds>,
        work: impl Future<Output = datafusion::error::Result<T>> + Send,
    ) -> PyResult<T> {
        let handle = self.handle(py)?;
        py.detach(|| wait(&handle, bounds, || Python::attach(|py| py.check_signals()), work)?.map_err(crate::raise))
    }
}
