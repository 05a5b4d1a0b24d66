//! Lends a call the cores that the query leaves idle, as it does when a few rows are very large.

use tensql_core::threads::with_threads;
use tokio::runtime::Handle;

pub(crate) fn with_idle_cores<R>(work: impl FnOnce() -> R) -> R {
    with_threads(Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers()), work)
}
