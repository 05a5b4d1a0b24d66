//! Values that a forked process must make again.

use std::sync::{Mutex, PoisonError};

/// A value of the process that made it. A fork has none of its threads, may find its locks held and must not close its
/// connections, so there it is neither used nor dropped.
pub struct ByProcess<T>(Mutex<Option<(u32, T)>>);

impl<T: Clone> ByProcess<T> {
    /// Nothing is made until it is needed.
    pub const fn empty() -> Self {
        Self(Mutex::new(None))
    }

    /// This process's value, which is made now if it has none.
    pub fn get<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = slot.as_ref().filter(|(process, _)| *process == std::process::id()) {
            return Ok(known.clone());
        }
        let made = make()?;
        std::mem::forget(slot.replace((std::process::id(), made.clone())));
        Ok(made)
    }
}

impl<T> Drop for ByProcess<T> {
    fn drop(&mut self) {
        let slot = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        std::mem::forget(slot.take_if(|(process, _)| *process != std::process::id()));
    }
}
