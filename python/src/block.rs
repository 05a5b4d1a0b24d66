//! An array's memory, handed to Python for good.

use std::ffi::c_int;

use arrow::buffer::MutableBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensql_core::column::Tensors;
use tensql_core::types::DType;
use tensql_core::{Result, fault};

/// Writable bytes that nothing else refers to, so writing to an array over them changes no file and no table.
#[pyclass(module = "tensql._native")]
struct Block(MutableBuffer);

#[pymethods]
impl Block {
    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = this.try_borrow_mut()?.0.as_slice_mut() as *mut [u8];
        // SAFETY: Python passes a valid `view`, which takes a reference to this block. The bytes live as long as the
        // block, are never moved, and are not touched from Rust again.
        let status =
            unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), bytes.cast(), bytes.len() as isize, 0, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

/// A row-major array that is ready for Python.
pub struct Dense {
    bytes: MutableBuffer,
    dtype: DType,
    pub shape: Vec<usize>,
}

impl Dense {
    /// Takes over the buffer of a new column of one tensor.
    pub fn new(tensors: Tensors) -> Result<Self> {
        let (dtype, shape) = (tensors.dtype(), tensors.row_view(0).shape().to_vec());
        let bytes = tensors.into_buffer().into_mutable().map_err(|_| fault!("a batch's memory is shared"))?;
        Ok(Self { bytes, dtype, shape })
    }

    pub fn into_python<'py>(self, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        wrap.call1((Block(self.bytes), self.dtype.name(), PyTuple::new(wrap.py(), self.shape)?))
    }
}
