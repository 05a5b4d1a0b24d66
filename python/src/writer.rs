//! Saves a run chunk by chunk.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tensql::internal::{StoreWriter, parse_bytes};

use crate::table::Table;
use crate::{Error, raise_core};

#[pyclass(frozen, module = "tensql._native")]
pub struct Writer {
    /// A forked process must neither write to the shard that is open, nor delete it.
    process: u32,
    writer: Option<Mutex<StoreWriter>>,
}

impl Writer {
    fn with<T: Send>(
        &self,
        py: Python,
        act: impl FnOnce(&mut StoreWriter) -> tensql_core::Result<T> + Send,
    ) -> PyResult<T> {
        let Some(writer) = self.writer.as_ref().filter(|_| self.process == std::process::id()) else {
            return Err(Error::new_err("this writer belongs to another process; make one in each, with append=True"));
        };
        py.detach(|| act(&mut writer.lock().unwrap_or_else(PoisonError::into_inner))).map_err(raise_core)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        std::mem::forget(self.writer.take_if(|_| self.process != std::process::id()));
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        col_cfg: Option<String>,
        format: Option<&str>,
        append: bool,
        shard_bytes: Option<&str>,
    ) -> PyResult<Self> {
        let shard_bytes = shard_bytes
            .map(parse_bytes)
            .transpose()
            .map_err(|error| Error::new_err(format!("shard_bytes: {error}")))?;
        let writer = py.detach(|| StoreWriter::new(&path, col_cfg, format, append, shard_bytes)).map_err(raise_core)?;
        Ok(Self { process: std::process::id(), writer: Some(Mutex::new(writer)) })
    }

    fn write(&self, py: Python, table: &Table) -> PyResult<()> {
        self.with(py, |writer| writer.write(table.schema.clone(), table.batches.clone()))
    }

    fn flush(&self, py: Python) -> PyResult<()> {
        self.with(py, StoreWriter::flush)
    }

    fn rows(&self, py: Python) -> PyResult<usize> {
        self.with(py, |writer| Ok(writer.rows()))
    }
}
