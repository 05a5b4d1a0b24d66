//! What one scan keeps of the chunks that it has decoded, while rows of them are still to be read.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::array::ArrayRef;
use tensql_core::Result;
use tensql_core::types::Region;

/// A larger band lies in a temporary file, unless it is only a chunk or two.
pub const BAND_BYTES: usize = 32 << 20;

/// Bands that rows were skipped of are dropped once they pass this, and no recent request has used them.
const KEPT_BYTES: usize = 2 * BAND_BYTES;
const RECENT: u64 = 8;

#[derive(Clone, PartialEq)]
pub enum Part {
    /// The chunks with this index along the rows.
    Band(usize),
    /// A variable that lacks the rows' dimension, this many times.
    Repeats(usize),
}

#[derive(Clone, PartialEq)]
pub struct Key {
    /// The address of its variable, which the scan keeps alive.
    pub variable: usize,
    pub regions: Vec<Region>,
    pub part: Part,
}

struct Entry {
    key: Key,
    values: Arc<OnceLock<Result<Vec<ArrayRef>>>>,
    bytes: usize,
    rows_left: usize,
    last_request: u64,
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    requests: u64,
    seen: HashSet<usize>,
}

#[derive(Default)]
pub struct Bands(Mutex<State>);

impl Bands {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin_request(&self) {
        let state = &mut *self.state();
        state.requests += 1;
        let mut bytes: usize = state.entries.iter().map(|entry| entry.bytes).sum();
        state.entries.retain(|entry| {
            let goes = bytes > KEPT_BYTES && state.requests - entry.last_request > RECENT;
            bytes -= if goes { entry.bytes } else { 0 };
            !goes
        });
    }

    /// Whether the scan meets what has this address for the first time.
    pub(super) fn is_new(&self, address: usize) -> bool {
        self.state().seen.insert(address)
    }

    /// What `decode` gives, of `bytes`. One thread runs it, and it is kept until all its `rows` have been `taken`.
    pub(super) fn get(
        &self,
        key: Key,
        [bytes, rows, taken]: [usize; 3],
        decode: impl FnOnce() -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<ArrayRef>> {
        let mut state = self.state();
        let mut entry = match state.entries.iter().position(|entry| entry.key == key) {
            Some(at) => state.entries.remove(at),
            None => {
                Entry { key, values: Arc::default(), bytes: bytes.min(BAND_BYTES), rows_left: rows, last_request: 0 }
            }
        };
        (entry.rows_left, entry.last_request) = (entry.rows_left.saturating_sub(taken), state.requests);
        let values = entry.values.clone();
        state.entries.extend(Some(entry).filter(|entry| entry.rows_left > 0));
        drop(state);
        // The query may only have been stopped.
        let forget = |_: &_| self.state().entries.retain(|entry| !Arc::ptr_eq(&entry.values, &values));
        values.get_or_init(decode).clone().inspect_err(forget)
    }
}
