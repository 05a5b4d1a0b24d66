//! Rows of a frame by number.

use pyo3::prelude::*;
use tensql::internal::{RowReader, by_column};

use crate::values::python_value;
use crate::{raise, raise_core};

#[pyclass(frozen, module = "tensql._native")]
pub struct Rows(pub RowReader);

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.0.count()
    }

    /// These rows, which are in range, as [`by_column`] gives them.
    fn take<'py>(&self, rows: Vec<usize>, stack: bool, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let runs = rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
        let columns = wrap.py().detach(|| by_column(&self.0.read(runs).map_err(raise)?, stack).map_err(raise_core))?;
        python_value(columns, wrap)
    }
}
