//! A running query's batches, one at a time.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tensql_core::threads::Bounds;

use crate::Error;
use crate::runtime::Runtime;
use crate::table::{Table, capsule};

#[pyclass(frozen, module = "tensql._native")]
pub struct Stream {
    schema: SchemaRef,
    /// Put back only after a good batch, so that nothing follows an error as if it were whole.
    batches: Mutex<Option<SendableRecordBatchStream>>,
    runtime: Arc<Runtime>,
    bounds: Arc<Bounds>,
    process: u32,
}

impl Stream {
    pub fn new(batches: SendableRecordBatchStream, runtime: Arc<Runtime>, bounds: Arc<Bounds>) -> Self {
        Self {
            schema: batches.schema(),
            batches: Mutex::new(Some(batches)),
            runtime,
            bounds,
            process: std::process::id(),
        }
    }

    fn next_batch(&self, py: Python) -> PyResult<Option<RecordBatch>> {
        let slot = || self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut batches) = (self.process == std::process::id()).then(|| slot().take()).flatten() else {
            return Err(Error::new_err("this stream has failed, or belongs to another thread or process"));
        };
        let batch = self.runtime.wait_quietly(py, &self.bounds, batches.try_next())?;
        *slot() = Some(batches);
        Ok(batch)
    }
}

/// Only text passes through an Arrow stream, so Ctrl-C is signalled again for the reader's caller to get.
fn message(py: Python, error: PyErr) -> String {
    // Making the text would itself take the signal.
    let text = error.to_string();
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // SAFETY: it has no preconditions, and may be called from any thread.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    }
    text
}

#[pymethods]
impl Stream {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Table>> {
        Ok(self.next_batch(py)?.map(|batch| Table { schema: self.schema.clone(), batches: vec![batch] }))
    }

    /// What `__arrow_c_stream__` returns.
    fn capsule(this: Bound<Self>) -> PyResult<Bound<PyCapsule>> {
        let (py, schema, stream) = (this.py(), this.get().schema.clone(), this.unbind());
        // A reader may hold the GIL, which our threads need to release Python's buffers. Taking it lets us give it up.
        let batches = std::iter::from_fn(move || {
            let next = Python::try_attach(|py| stream.get().next_batch(py).map_err(|error| message(py, error)));
            next.unwrap_or_else(|| Err("Python has ended".to_owned()))
                .map_err(|error| ArrowError::ExternalError(error.into()))
                .transpose()
        });
        capsule(py, Box::new(RecordBatchIterator::new(batches, schema)))
    }
}
