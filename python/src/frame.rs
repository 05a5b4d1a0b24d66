//! A query that has been planned, and the ways to read it.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::compute::concat_batches;
use arrow_pyarrow::ToPyArrow;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, ident};
use pyo3::prelude::*;
use tensql::internal::{
    Detail, Objects, RowReader, execute_resolved, notes_of, render_column, render_table, whole_columns,
    with_tagged_results,
};
use tensql_core::column::check_distinct;
use tensql_core::types::{ColumnType, describe};

use crate::loader::{Loader, Options};
use crate::metadata::{Axis, axis_of};
use crate::rows::Rows;
use crate::runtime::Runtime;
use crate::stream::Stream;
use crate::table::Table;
use crate::values::{python_rows, python_value};
use crate::{Error, raise, raise_core};

/// A column's previews and values, by row.
type Shown<'py> = (Vec<String>, Vec<Bound<'py, PyAny>>);

#[pyclass(frozen, module = "tensql._native")]
pub struct Frame {
    /// Apart, because a `DataFrame` runs only once and its copy is dear.
    state: Arc<SessionState>,
    /// It is resolved.
    plan: LogicalPlan,
    runtime: Arc<Runtime>,
    rows: OnceLock<Py<Rows>>,
}

impl Frame {
    pub fn new(frame: DataFrame, runtime: Arc<Runtime>) -> Self {
        let (state, plan) = frame.into_parts();
        Self { state: Arc::new(state), plan, runtime, rows: OnceLock::new() }
    }

    pub fn state(&self) -> &Arc<SessionState> {
        &self.state
    }

    fn frame(&self) -> DataFrame {
        DataFrame::new(SessionState::clone(&self.state), self.plan.clone())
    }

    fn with_distinct_names(&self) -> PyResult<DataFrame> {
        check_distinct(self.plan.schema().fields()).map_err(raise_core)?;
        Ok(self.frame())
    }

    /// All the rows of a frame, with their tensors tagged, in at least one batch.
    fn tagged_rows(&self, py: Python, frame: DataFrame) -> PyResult<Table> {
        let mut table = self.runtime.wait(py, async {
            let (state, plan) = tensql::resolve(with_tagged_results(frame)?)?.into_parts();
            Table::collect(execute_resolved(&state, &plan).await?).await
        })?;
        table.batches.retain(|batch| batch.num_rows() > 0);
        if table.batches.is_empty() {
            table.batches.push(RecordBatch::new_empty(table.schema.clone()));
        }
        Ok(table)
    }
}

#[pymethods]
impl Frame {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.plan.schema().as_arrow().to_pyarrow(py)
    }

    /// With their types inside the query, where `bfloat16` is still itself.
    fn columns(&self) -> PyResult<Vec<(String, String)>> {
        let frame = match self.plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => self.frame(),
            _ => with_tagged_results(self.frame()).and_then(tensql::resolve).map_err(raise)?,
        };
        Ok(frame.schema().fields().iter().map(|field| (field.name().clone(), describe(field))).collect())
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

    fn select(&self, wanted: Vec<String>) -> PyResult<Self> {
        let names = || self.plan.schema().fields().iter().map(|field| field.name().as_str());
        if let Some(name) = wanted.iter().find(|name| !names().any(|known| known == *name)) {
            return Err(Error::new_err(format!("no column '{name}'{}", tensql_core::suggestion(name, names()))));
        }
        Ok(Self::new(self.frame().select(wanted.iter().map(ident)).map_err(raise)?, self.runtime.clone()))
    }

    fn limit(&self, rows: usize) -> PyResult<Self> {
        Ok(Self::new(self.frame().limit(0, Some(rows)).map_err(raise)?, self.runtime.clone()))
    }

    /// For each column, its dimensions if it holds tensors.
    fn axes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Option<Vec<Axis<'py>>>>> {
        let axes = |column: ColumnType| column.tensor.dims().iter().map(|dim| axis_of(py, dim)).collect();
        self.plan
            .schema()
            .fields()
            .iter()
            .map(|field| ColumnType::declared(field).ok().flatten().map(axes).transpose())
            .collect()
    }

    /// As JSON, those of the columns that pass through unchanged, of the dimensions, and of the whole.
    fn attributes(&self) -> String {
        let (mut notes, fields) = (notes_of(&self.plan), self.plan.schema().fields());
        for column in fields.iter().filter_map(|field| ColumnType::declared(field).ok()?) {
            let coords = |name: &str| column.tensor.dims()[column.tensor.position(name)?].coords.as_ref();
            notes.dims.retain(|name, about| about.holds_for(coords(name)));
        }
        notes.text()
    }

    fn preview(&self, py: Python, rows: usize) -> PyResult<String> {
        self.runtime.wait(py, async { render_table(&mut execute_resolved(&self.state, &self.plan).await?, rows).await })
    }

    /// The first rows, by column. Only tensors have values.
    fn head<'py>(&self, rows: usize, wrap: &Bound<'py, PyAny>) -> PyResult<Vec<Shown<'py>>> {
        let table = match self.plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => self.collect(wrap.py())?,
            _ => self.tagged_rows(wrap.py(), self.frame().limit(0, Some(rows)).map_err(raise)?)?,
        };
        let batch = concat_batches(&table.schema, &table.batches).map_err(|error| raise(error.into()))?;
        let column = |(field, array): (&Arc<_>, &ArrayRef)| {
            let texts = render_column(field, array, Detail::Preview).map_err(raise)?;
            let tensors = ColumnType::is_tagged(array.data_type()).then(|| Objects::new(field, array).ok()).flatten();
            Ok((texts, tensors.map_or(Ok(Vec::new()), |tensors| python_rows(tensors, wrap))?))
        };
        table.schema.fields().iter().zip(batch.columns()).map(column).collect()
    }

    /// As `collect`, for a table of ours.
    fn collect_compact(&self, py: Python) -> PyResult<Table> {
        let frame = tensql::internal::with_compact_results(self.frame());
        self.runtime.wait(py, async { Table::collect(frame.execute_stream().await?).await })
    }

    fn collect(&self, py: Python) -> PyResult<Table> {
        self.runtime.wait(py, async { Table::collect(execute_resolved(&self.state, &self.plan).await?).await })
    }

    fn stream(&self, py: Python) -> PyResult<Stream> {
        let bounds = self.runtime.bounds();
        let batches = self.runtime.wait_quietly(py, &bounds, execute_resolved(&self.state, &self.plan))?;
        Ok(Stream::new(batches, self.runtime.clone(), bounds))
    }

    /// A dict of whole columns. `wrap(block, dtype, shape)` makes an array.
    fn arrays<'py>(&self, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let Table { schema, batches } = self.tagged_rows(wrap.py(), self.with_distinct_names()?)?;
        let parts: Vec<_> = batches.into_iter().map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef).collect();
        python_value(wrap.py().detach(move || whole_columns(schema.fields(), &parts)).map_err(raise_core)?, wrap)
    }

    fn loader(&self, options: Options) -> PyResult<Loader> {
        Loader::new(self.with_distinct_names()?, self.runtime.clone(), options)
    }
}
