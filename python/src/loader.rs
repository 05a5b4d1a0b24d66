//! Padded batches for training, as Python's iterators.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::prelude::DataFrame;
use pyo3::prelude::*;
use tensql::internal::{Seed, Share};
use tensql::{BatchOptions, PadValue};
use tensql_core::eval::Side;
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
        let loader = tensql::internal::Loader::new(frame, options.parsed().map_err(raise_core)?).map_err(raise)?;
        Ok(Self { loader, runtime })
    }
}

#[pymethods]
impl Loader {
    /// `wrap(block, dtype, shape)` makes an array. A seed shuffles, and comes with whether the user chose it.
    fn start(&self, wrap: Bound<PyAny>, seed: Option<(u64, bool)>, worker: (usize, usize)) -> PyResult<Pass> {
        let seed = seed.map(|(value, is_chosen)| Seed { value, is_chosen });
        // A padded batch is a result, which no limit counts.
        let (bounds, worker) = (Bounds::new(None), Share { index: worker.0, count: worker.1 });
        let pass = self.runtime.wait_quietly(wrap.py(), &bounds, self.loader.start(seed, worker))?;
        Ok(Pass {
            pass: Mutex::new(Some(pass)),
            wrap: wrap.unbind(),
            runtime: self.runtime.clone(),
            bounds,
            process: std::process::id(),
        })
    }
}

#[pyclass(frozen, module = "tensql._native")]
pub struct Pass {
    pass: Mutex<Option<tensql::internal::Pass>>,
    wrap: Py<PyAny>,
    runtime: Arc<Runtime>,
    bounds: Arc<Bounds>,
    process: u32,
}

#[pymethods]
impl Pass {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.process != std::process::id() {
            return Err(Error::new_err(
                "this pass over the batches was started before a fork; start another in the worker",
            ));
        }
        let slot = || self.pass.lock().unwrap_or_else(PoisonError::into_inner);
        // The pass is put back only after a good batch, so that nothing follows an error as if it were whole.
        let Some(mut pass) = slot().take() else {
            return Err(Error::new_err("these batches have failed, or another thread is reading them"));
        };
        let value = match pass.ready() {
            Some(value) => value.map(Some).map_err(raise),
            None => self.runtime.wait_quietly(py, &self.bounds, pass.wait()),
        };
        let batch = value.and_then(|value| value.map(|value| python_value(value, self.wrap.bind(py))).transpose());
        pass.check_files().map_err(raise)?;
        let batch = batch?;
        *slot() = Some(pass);
        Ok(batch)
    }
}
