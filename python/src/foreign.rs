//! Reads another library's Arrow stream. arrow-rs has a reader of its own, but see [`import_array`].

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tensql_calls::import_array;
use tensql_core::column::batch_of;
use tensql_core::{Result, fault};

pub struct Foreign(FFI_ArrowArrayStream);

type Getter<T> = Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>;

impl Foreign {
    pub fn new(source: &Bound<PyAny>) -> PyResult<Self> {
        let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds a stream, which its reader is to move out.
        Ok(Self(unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) }))
    }

    pub fn read_all(mut self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let schema = Arc::new(Schema::try_from(&self.get(self.0.get_schema, FFI_ArrowSchema::empty())?)?);
        let (rows, mut batches) = (DataType::Struct(schema.fields().clone()), Vec::new());
        while let Some(array) =
            Some(self.get(self.0.get_next, FFI_ArrowArray::empty())?).filter(|array| !array.is_released())
        {
            // SAFETY: a stream's arrays have the type of its schema.
            let array = unsafe { import_array(array, &rows) }?;
            batches.push(batch_of(schema.clone(), array.as_struct().columns().to_vec(), array.len())?);
        }
        Ok((schema, batches))
    }

    /// What one of the stream's functions writes over `empty`.
    fn get<T>(&mut self, getter: Getter<T>, mut empty: T) -> Result<T> {
        let getter =
            getter.filter(|_| self.0.release.is_some()).ok_or_else(|| fault!("the stream has been read already"))?;
        // SAFETY: the stream is not released, and these are its own functions. A message lasts until the next call.
        unsafe {
            if getter(&raw mut self.0, &raw mut empty) == 0 {
                return Ok(empty);
            }
            let message = self.0.get_last_error.map(|get| get(&raw mut self.0)).filter(|message| !message.is_null());
            Err(fault!("{}", message.map_or(c"the stream failed", |message| CStr::from_ptr(message)).to_string_lossy()))
        }
    }
}
