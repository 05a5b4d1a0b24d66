//! Padded batches for training, as Python's iterators.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, TryLockError};

use datafusion::prelude::DataFrame;
use pyo3::prelude::*;
use tensql::internal::{Seed, Share, parse_bytes};
use tensql::{BatchOptions, PadValue, Position};
use tensql_core::eval::Side;
use tensql_core::fault;
use tensql_core::threads::Bounds;

use crate::runtime::Runtime;
use crate::values::python_value;
use crate::{Error, raise, raise_core};

/// The fills are numbers as text: one for all columns, or some by column.
#[derive(FromPyObject)]
pub struct Options {
    size: usize,
    fill: Option<String>,
    fills: HashMap<String, String>,
    side: String,
    masks: bool,
    bucket_by: Option<String>,
    drop_last: bool,
    shard: (usize, usize),
    even: bool,
    shuffle: bool,
    /// Only for a shuffle of blocks.
    window: Option<String>,
    max_tokens: Option<usize>,
    sequence: Option<usize>,
    sequence_by: Option<String>,
    pack: Option<(String, usize)>,
}

impl Options {
    fn parsed(self) -> tensql_core::Result<BatchOptions> {
        let mut options = BatchOptions::new(self.size);
        options.pad_value = self.fill.map(|text| text.parse()).transpose()?;
        for (name, text) in self.fills {
            options.pad_values.insert(name, text.parse::<PadValue>()?);
        }
        options.pad_left = matches!(self.side.parse()?, Side::Left);
        (options.masks, options.bucket_by) = (self.masks, self.bucket_by);
        (options.drop_last, options.shard) = (self.drop_last, self.shard);
        (options.even, options.max_tokens, options.pack) = (self.even, self.max_tokens, self.pack);
        (options.sequence, options.sequence_by) = (self.sequence, self.sequence_by);
        options.window =
            self.window.map(|text| parse_bytes(&text)).transpose().map_err(|why| fault!("window: {why}"))?;
        Ok(options)
    }
}

#[pyclass(frozen, module = "tensql._native")]
pub struct Loader {
    loader: tensql::internal::Loader,
    runtime: Arc<Runtime>,
}

impl Loader {
    pub fn new(frame: DataFrame, runtime: Arc<Runtime>, options: Options) -> PyResult<Self> {
        let shuffles = options.shuffle;
        let loader =
            tensql::internal::Loader::new(frame, options.parsed().map_err(raise_core)?, shuffles).map_err(raise)?;
        Ok(Self { loader, runtime })
    }
}

/// A seed, with whether the user chose it.
fn seed_of(seed: Option<(u64, bool)>) -> Option<Seed> {
    seed.map(|(value, is_chosen)| Seed { value, is_chosen })
}

#[pymethods]
impl Loader {
    fn count(&self, py: Python, epoch: u64, seed: Option<(u64, bool)>) -> PyResult<usize> {
        self.runtime.wait(py, self.loader.len(epoch, seed_of(seed)))
    }

    /// That of a pass that has not begun, as JSON.
    fn position(&self, epoch: u64, seed: Option<(u64, bool)>) -> String {
        self.loader.position(epoch, seed_of(seed), Share { index: 0, count: 1 }).to_string()
    }

    /// The epoch of a position, which it checks.
    #[staticmethod]
    fn epoch_of(position: &str) -> PyResult<u64> {
        Ok(position.parse::<Position>().map_err(raise_core)?.epoch())
    }

    /// `wrap(block, dtype, shape)` makes an array. A seed shuffles.
    fn start(
        &self,
        wrap: Bound<PyAny>,
        epoch: u64,
        seed: Option<(u64, bool)>,
        worker: (usize, usize),
        saved: Option<&str>,
    ) -> PyResult<Pass> {
        let saved = saved.map(str::parse).transpose().map_err(raise_core)?;
        // A padded batch is a result, which no limit counts.
        let (bounds, worker) = (Bounds::new(None), Share { index: worker.0, count: worker.1 });
        let start = self.loader.start(epoch, seed_of(seed), worker, saved.as_ref());
        let pass = self.runtime.wait_quietly(wrap.py(), &bounds, start)?;
        Ok(Pass {
            position: Mutex::new(pass.position().clone()),
            pass: Mutex::new(Some(pass)),
            wrap: wrap.unbind(),
            runtime: self.runtime.clone(),
            bounds,
            process: std::process::id(),
            turn: Mutex::default(),
        })
    }
}

#[pyclass(frozen, module = "tensql._native")]
pub struct Pass {
    pass: Mutex<Option<tensql::internal::Pass>>,
    /// After the last batch that Python got.
    position: Mutex<Position>,
    wrap: Py<PyAny>,
    runtime: Arc<Runtime>,
    bounds: Arc<Bounds>,
    process: u32,
    /// Held while a thread waits for a batch.
    turn: Mutex<()>,
}

#[pymethods]
impl Pass {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// As JSON.
    fn position(&self) -> String {
        self.position.lock().unwrap_or_else(PoisonError::into_inner).to_string()
    }

    /// Stops its work. Its position stays.
    fn close(&self) {
        let pass = self.pass.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Its tasks belong to threads that a fork has left behind.
        if self.process != std::process::id() {
            std::mem::forget(pass);
        }
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.process != std::process::id() {
            return Err(Error::new_err(
                "this pass over the batches was started before a fork; start another in the worker",
            ));
        }
        let turn = self.turn.try_lock();
        if matches!(turn, Err(TryLockError::WouldBlock)) {
            return Err(Error::new_err("another thread is reading these batches; start a pass for each thread"));
        }
        let slot = || self.pass.lock().unwrap_or_else(PoisonError::into_inner);
        // The pass is put back only after a good batch, so that nothing follows an error as if it were whole.
        let Some(mut pass) = slot().take() else {
            return Err(Error::new_err("these batches have failed, or were closed"));
        };
        let value = match pass.ready() {
            Some(value) => value.map(Some).map_err(raise),
            None => self.runtime.wait_quietly(py, &self.bounds, pass.wait()),
        };
        let batch = value.and_then(|value| value.map(|value| python_value(value, self.wrap.bind(py))).transpose());
        pass.check_files().map_err(raise)?;
        let batch = batch?;
        self.position.lock().unwrap_or_else(PoisonError::into_inner).clone_from(pass.position());
        *slot() = Some(pass);
        Ok(batch)
    }
}
