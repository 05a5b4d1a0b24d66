//! Record batches in memory, on their way between libraries or processes.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_pyarrow::IntoPyArrow;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyType};
use tensql::internal::cut;
use tensql_core::Result;
use tensql_core::column::{Rewrite, batch_of};
use tensql_core::eval::{export, import};

use crate::foreign::Foreign;
use crate::{Error, raise_core};

/// The most bytes in one batch. The canonical form counts a batch's elements in 32 bits.
const MOST_BYTES: usize = 1 << 30;

#[pyclass(frozen, module = "tensql._native")]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub async fn collect(batches: SendableRecordBatchStream) -> datafusion::error::Result<Self> {
        Ok(Self { schema: batches.schema(), batches: batches.try_collect().await? })
    }

    fn read(reader: impl RecordBatchReader) -> Result<Self> {
        Ok(Self { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? })
    }

    fn reader(&self) -> Box<dyn RecordBatchReader + Send> {
        Box::new(RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone()))
    }

    fn recoded(&self) -> Result<Self> {
        let in_column = |name: &str, error: tensql_core::Error| error.context(format_args!("column '{name}'"));
        let plan = |field| {
            import(field).and_then(|tagged| {
                export(&tagged.field, tensql_core::types::Compact::RESULTS).map(|out| tagged.then(out))
            })
        };
        let rewrites =
            self.schema.fields().iter().map(|field| plan(field).map_err(|error| in_column(field.name(), error)));
        let rewrites = rewrites.collect::<Result<Vec<Rewrite>>>()?;
        let fields: Vec<_> = rewrites.iter().map(|rewrite| rewrite.field.clone()).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, self.schema.metadata().clone()));
        let recode = |batch: RecordBatch| {
            let columns = rewrites
                .iter()
                .zip(batch.columns())
                .map(|(rewrite, column)| rewrite.apply(column).map_err(|error| in_column(rewrite.field.name(), error)));
            Ok(batch_of(schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())?)
        };
        let batches = self.batches.iter().flat_map(|batch| cut(batch, usize::MAX, MOST_BYTES));
        Ok(Self { batches: batches.map(recode).collect::<Result<_>>()?, schema })
    }
}

/// What `__arrow_c_stream__` returns.
pub fn capsule(py: Python, reader: Box<dyn RecordBatchReader + Send>) -> PyResult<Bound<PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(reader), c"arrow_array_stream")
}

#[pymethods]
impl Table {
    /// Reads all of an object with `__arrow_c_stream__`, or the bytes that a table was pickled as.
    #[new]
    fn new(source: &Bound<PyAny>) -> PyResult<Self> {
        let unreadable = |error: &dyn std::fmt::Display| Error::new_err(format!("cannot read the table: {error}"));
        if let Ok(bytes) = source.cast::<PyBytes>() {
            let reader = StreamReader::try_new(bytes.as_bytes(), None).map_err(|error| unreadable(&error))?;
            return Self::read(reader).map_err(|error| unreadable(&error));
        }
        let stream = Foreign::new(source).map_err(|error| unreadable(&error))?;
        let (schema, batches) = source.py().detach(|| stream.read_all()).map_err(|error| unreadable(&error))?;
        Ok(Self { schema, batches })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Vec<u8>,))> {
        let write = || {
            let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
            self.batches.iter().try_for_each(|batch| writer.write(batch))?;
            Ok(writer.into_inner()?)
        };
        Ok((py.get_type::<Self>(), (py.detach(write).map_err(raise_core)?,)))
    }

    /// The same rows, with each tensor in the form that both pyarrow and Polars keep whole.
    fn canonical(&self, py: Python) -> PyResult<Self> {
        py.detach(|| self.recoded()).map_err(raise_core)
    }

    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.reader().into_pyarrow(py)?.call_method0("read_all")
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer give its own schema whatever is asked for.
        _ = requested_schema;
        capsule(py, self.reader())
    }
}
