//! A query that has been planned, and the ways to read it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow_pyarrow::{IntoPyArrow, ToPyArrow};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use pyo3::prelude::*;
use tensql::internal::{RowReader, execute_resolved, render_table, with_tagged_results};
use tensql_core::types::describe;

use crate::format::{Format, Padding};
use crate::loader::Loader;
use crate::rows::Rows;
use crate::runtime::Runtime;
use crate::{Error, raise, raise_core};

#[pyclass(frozen, module = "tensql._native")]
pub struct Frame {
    /// Apart, because a `DataFrame` runs only once and its copy is dear. The plan is resolved.
    state: SessionState,
    plan: LogicalPlan,
    runtime: Arc<Runtime>,
    rows: OnceLock<Py<Rows>>,
}

impl Frame {
    pub fn new(frame: DataFrame, runtime: Arc<Runtime>) -> Self {
        let (state, plan) = frame.into_parts();
        Self { state, plan, runtime, rows: OnceLock::new() }
    }

    fn frame(&self) -> DataFrame {
        DataFrame::new(self.state.clone(), self.plan.clone())
    }

    /// Rows and batches are dicts, in which a repeated name would hide a column.
    fn with_distinct_names(&self) -> PyResult<DataFrame> {
        let mut names = std::collections::HashSet::new();
        match self.plan.schema().fields().iter().find(|field| !names.insert(field.name())) {
            Some(field) => {
                Err(Error::new_err(format!("two columns are called '{}'; rename one with AS", field.name())))
            }
            None => Ok(self.frame()),
        }
    }
}

#[pymethods]
impl Frame {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.plan.schema().as_arrow().to_pyarrow(py)
    }

    fn columns(&self) -> Vec<(String, String)> {
        self.plan.schema().fields().iter().map(|field| (field.name().clone(), describe(field))).collect()
    }

    fn count(&self, py: Python) -> PyResult<usize> {
        self.rows.get().map_or_else(|| self.runtime.wait(py, self.frame().count()), |rows| Ok(rows.get().0.count()))
    }

    fn rows(&self, py: Python) -> PyResult<Py<Rows>> {
        if let Some(rows) = self.rows.get() {
            return Ok(rows.clone_ref(py));
        }
        let rows = Py::new(py, Rows(self.runtime.wait(py, RowReader::new(self.with_distinct_names()?))?))?;
        Ok(self.rows.get_or_init(|| rows).clone_ref(py))
    }

    fn column(&self, name: &str) -> PyResult<Self> {
        let names = || self.plan.schema().fields().iter().map(|field| field.name().as_str());
        if !names().any(|known| known == name) {
            return Err(Error::new_err(format!("no column '{name}'{}", tensql_core::suggestion(name, names()))));
        }
        Ok(Self::new(self.frame().select([datafusion::prelude::ident(name)]).map_err(raise)?, self.runtime.clone()))
    }

    fn preview(&self, py: Python, rows: usize) -> PyResult<String> {
        self.runtime.wait(py, async { render_table(&mut execute_resolved(&self.state, &self.plan).await?, rows).await })
    }

    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (schema, batches) = self.runtime.wait(py, async {
            let batches = execute_resolved(&self.state, &self.plan).await?;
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
        let (frame, runtime) = (this.get().with_distinct_names()?, &this.get().runtime);
        let padding = Padding { fill, fills, side: side.parse().map_err(raise_core)? };
        let batches = runtime.wait(this.py(), async { with_tagged_results(frame)?.execute_stream().await })?;
        let format = Format::of_batch(&batches.schema(), &padding).map_err(raise_core)?;
        Loader::start(runtime.clone(), batches, format, size, drop_last, wrap.into_bound(this.py()))
    }
}
