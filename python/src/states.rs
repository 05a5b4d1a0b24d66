//! Hands one query's copy of the session's state on to the next, once no frame holds it.
//!
//! A new copy has the names of hundreds of functions, which cost a tenth of a small query.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use pyo3::Python;

/// Each method takes the GIL's token so that no fork, which needs the GIL too, can find the lock held.
#[derive(Default)]
pub struct States(Mutex<Last>);

#[derive(Default)]
struct Last {
    state: Option<Arc<SessionState>>,
    version: Version,
}

/// Counts the statements that may have changed the session.
#[derive(Default, Clone, Copy, PartialEq)]
pub struct Version(u64);

impl States {
    fn last(&self, _: Python) -> MutexGuard<'_, Last> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state for a statement that starts now.
    pub fn take(&self, py: Python, context: &SessionContext) -> (SessionState, Version) {
        let mut last = self.last(py);
        let mut spare = last.state.take().and_then(Arc::into_inner);
        spare.iter_mut().for_each(SessionState::mark_start_execution);
        (spare.unwrap_or_else(|| context.state()), last.version)
    }

    /// Keeps the state of a query, unless the session may have changed since it was taken.
    pub fn keep(&self, py: Python, state: &Arc<SessionState>, taken: Version) {
        let mut last = self.last(py);
        if last.version == taken {
            last.state = Some(state.clone());
        }
    }

    /// After any statement that is no query.
    pub fn forget(&self, py: Python) {
        let mut last = self.last(py);
        *last = Last { state: None, version: Version(last.version.0 + 1) };
    }
}
