//! A query that has been planned, and the ways to read it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow_pyarrow::{IntoPyArrow, ToPyArrow};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use pyo3::prelude::*;
use tensql::internal::{render_table, with_tagged_results};
use tensql_core::types::describe;

use crate::format::{Format, Padding};
use crate::loader::Loader;
use crate::raise_core;
use crate::runtime::Runtime;

#[pyclass(frozen, module = "tensql._native")]
pub struct Frame {
    frame: DataFrame,
    runtime: Arc<Runtime>,
}

impl Frame {
    pub fn new(frame: DataFrame, runtime: Arc<Runtime>) -> Self {
        Self { frame, runtime }
    }
}

#[pymethods]
impl Frame {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.frame.schema().as_arrow().to_pyarrow(py)
    }

    fn columns(&self) -> Vec<(String, String)> {
        self.frame.schema().fields().iter().map(|field| (field.name().clone(), describe(field))).collect()
    }

    fn count(&self, py: Python) -> PyResult<usize> {
        self.runtime.wait(py, self.frame.clone().count())
    }

    fn preview(&self, py: Python, rows: usize) -> PyResult<String> {
        self.runtime.wait(py, async { render_table(self.frame.clone().execute_stream().await?, rows).await })
    }

    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (schema, batches) = self.runtime.wait(py, async {
            let batches = self.frame.clone().execute_stream().await?;
            Ok((batches.schema(), batches.try_collect::<Vec<_>>().await?))
        })?;
        let reader: Box<dyn RecordBatchReader + Send> =
            Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema));
        reader.into_pyarrow(py)?.call_method0("read_all")
    }

    /// `wrap(block, dtype, shape)` makes an array. The fills are numbers as text: one for all, or some by column.
    #[pyo3(signature = (size, wrap, *, fill, fills, side, drop_last))]
    fn batches(
        this: &Bound<Self>,
        size: usize,
        wrap: Py<PyAny>,
        fill: Option<String>,
        fills: HashMap<String, String>,
        side: &str,
        drop_last: bool,
    ) -> PyResult<Loader> {
        let Self { frame, runtime } = this.get();
        let padding = Padding { fill, fills, side: side.parse().map_err(raise_core)? };
        let batches = runtime.wait(this.py(), async { with_tagged_results(frame.clone())?.execute_stream().await })?;
        let format = Format::of_batch(&batches.schema(), &padding).map_err(raise_core)?;
        Ok(Loader::start(runtime.clone(), batches, format, size, drop_last, wrap))
    }
}
