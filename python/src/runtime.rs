//! Waits for a query without the GIL, and lets Ctrl-C stop it.

use std::time::Duration;

use pyo3::prelude::*;

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// A session's threads.
pub struct Runtime {
    pub handle: tokio::runtime::Handle,
    threads: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    pub fn new(threads: Option<usize>) -> PyResult<Self> {
        let threads = tensql::internal::new_runtime(threads)?;
        Ok(Self { handle: threads.handle().clone(), threads: Some(threads) })
    }

    pub fn wait<T: Send>(
        &self,
        py: Python,
        work: impl Future<Output = datafusion::error::Result<T>> + Send,
    ) -> PyResult<T> {
        let interrupted = async {
            loop {
                tokio::time::sleep(SIGNAL_CHECK).await;
                if let Err(error) = Python::attach(|py| py.check_signals()) {
                    return error;
                }
            }
        };
        py.detach(|| {
            self.handle.block_on(async {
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
        // Waiting here, with the GIL, would deadlock with a thread that is releasing a buffer of Python's.
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}
