//! A context and its tables.

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::FromPyArrow;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use pyo3::prelude::*;
use tensql::internal::{new_context, parse_bytes};
use tensql::{ReadOptions, TensorTable};

use crate::frame::Frame;
use crate::runtime::Runtime;
use crate::{Error, raise};

#[pyclass(frozen, module = "tensql._native")]
pub struct Session {
    context: SessionContext,
    runtime: Arc<Runtime>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(memory_limit: Option<&str>, threads: Option<usize>) -> PyResult<Self> {
        let memory_limit = memory_limit.map(parse_bytes).transpose().map_err(Error::new_err)?;
        Ok(Self {
            context: new_context(threads, memory_limit).map_err(raise)?,
            runtime: Arc::new(Runtime::new(threads)),
        })
    }

    fn register_path(&self, py: Python, name: &str, path: &str, col_cfg: Option<String>) -> PyResult<()> {
        py.detach(|| self.replace(name, TensorTable::open(path, &options(col_cfg))?)).map_err(raise)
    }

    fn register_stream(&self, py: Python, name: &str, source: &Bound<PyAny>, col_cfg: Option<String>) -> PyResult<()> {
        let reader = ArrowArrayStreamReader::from_pyarrow_bound(source)
            .map_err(|error| Error::new_err(format!("cannot read '{name}' as a table: {error}")))?;
        let register = || {
            let (schema, batches) = (reader.schema(), reader.collect::<Result<_, _>>()?);
            self.replace(name, TensorTable::from_batches(name, schema, batches, &options(col_cfg))?)
        };
        py.detach(register).map_err(raise)
    }

    fn sql(&self, py: Python, query: &str) -> PyResult<Frame> {
        let frame = self.runtime.wait(py, async {
            let frame = tensql::sql(&self.context, query).await?;
            // DataFusion leaves a statement that writes until its result is read, and would run it again each time.
            if matches!(frame.logical_plan(), LogicalPlan::Dml(_) | LogicalPlan::Copy(_)) {
                return self.context.read_batches(frame.collect().await?);
            }
            Ok(frame)
        })?;
        Ok(Frame::new(frame, self.runtime.clone()))
    }

    fn table(&self, py: Python, name: &str) -> PyResult<Frame> {
        let frame =
            self.runtime.wait(py, async { tensql::resolve(self.context.table(TableReference::from(name)).await?) })?;
        Ok(Frame::new(frame, self.runtime.clone()))
    }
}

impl Session {
    fn replace(&self, name: &str, table: TensorTable) -> Result<()> {
        self.context.deregister_table(name)?;
        self.context.register_table(name, Arc::new(table)).map(drop)
    }
}

fn options(col_cfg: Option<String>) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.col_cfg = col_cfg;
    options
}
