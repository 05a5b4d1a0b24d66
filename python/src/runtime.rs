//! Waits for a query without the GIL, and lets Ctrl-C stop it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tokio::runtime::Handle;

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// A session's threads. They start when they are first needed in each process, because a fork leaves them behind.
pub struct Runtime {
    count: Option<usize>,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    process: u32,
    runtime: tokio::runtime::Runtime,
}

impl Threads {
    fn stop(self) {
        if self.process == std::process::id() {
            // Waiting here, with the GIL, would deadlock with a thread that is releasing a buffer of Python's.
            self.runtime.shutdown_background();
        } else {
            // Its locks may have been held, by threads that this process does not have.
            std::mem::forget(self.runtime);
        }
    }
}

impl Runtime {
    pub fn new(count: Option<usize>) -> Self {
        Self { count, threads: Mutex::new(None) }
    }

    /// It takes the GIL's token so that no fork, which needs the GIL too, can find the lock held.
    pub fn handle(&self, _: Python) -> PyResult<Handle> {
        let (mut threads, process) = (self.threads.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        if let Some(threads) = threads.as_ref().filter(|threads| threads.process == process) {
            return Ok(threads.runtime.handle().clone());
        }
        let runtime = tensql::internal::new_runtime(self.count)?;
        let handle = runtime.handle().clone();
        threads.replace(Threads { process, runtime }).into_iter().for_each(Threads::stop);
        Ok(handle)
    }

    pub fn wait<T: Send>(
        &self,
        py: Python,
        work: impl Future<Output = datafusion::error::Result<T>> + Send,
    ) -> PyResult<T> {
        let handle = self.handle(py)?;
        let interrupted = async {
            loop {
                tokio::time::sleep(SIGNAL_CHECK).await;
                if let Err(error) = Python::attach(|py| py.check_signals()) {
                    return error;
                }
            }
        };
        py.detach(|| {
            handle.block_on(async {
                tokio::select! {
                    biased;
                    outcome = work => outcome.map_err(crate::raise),
                    error = interrupted => Err(error),
                }
            })
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.threads.get_mut().unwrap_or_else(PoisonError::into_inner).take().into_iter().for_each(Threads::stop);
    }
}
