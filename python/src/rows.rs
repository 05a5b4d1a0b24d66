//! Rows of a frame by number, formatted without padding.

use arrow::array::{ArrayRef, RecordBatch};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensql::internal::RowReader;

use crate::format::{Value, unpadded};
use crate::objects::Objects;
use crate::{raise, raise_core};

#[pyclass(frozen, module = "tensql._native")]
pub struct Rows(pub RowReader);

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.0.count()
    }

    /// A dict by column of these rows, which are in range. With `stack`, a column is one array where its rows' shapes
    /// agree; otherwise it is a list.
    fn take<'py>(&self, rows: Vec<usize>, stack: bool, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let columns = wrap.py().detach(|| {
            let runs = rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
            let batches = self.0.read(runs).map_err(raise)?;
            let names = batches[0].schema_ref().fields().iter().map(|field| field.name());
            let column = |(index, name): (usize, &String)| {
                let value = format_column(&batches, index, stack)
                    .map_err(|error| error.context(format_args!("column '{name}'")));
                Ok((name.clone(), value.map_err(raise_core)?))
            };
            names.enumerate().map(column).collect::<PyResult<Vec<_>>>()
        })?;
        Ok(Value::Dict(columns).into_python(wrap)?.cast_into()?)
    }
}

fn format_column(batches: &[RecordBatch], index: usize, stack: bool) -> tensql_core::Result<Value> {
    let parts: Vec<ArrayRef> = batches.iter().map(|batch| batch.column(index).clone()).collect();
    if stack && let Some(array) = unpadded(batches[0].schema_ref().field(index), &parts)? {
        return Ok(Value::Array(array));
    }
    let objects = batches.iter().zip(&parts).map(|(batch, part)| Objects::new(batch.schema_ref().field(index), part));
    Ok(Value::List(objects.collect::<tensql_core::Result<_>>()?))
}
