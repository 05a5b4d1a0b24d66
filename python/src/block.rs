//! An array's memory, handed to Python for good.

use std::ffi::c_int;

use arrow::buffer::MutableBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensql::internal::Dense;

use crate::Error;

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

/// What `wrap(block, dtype, shape)` makes of an array, whose memory it takes over.
pub fn python_array<'py>(Dense { tensors, shape }: Dense, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let dtype = tensors.dtype();
    let bytes = tensors.into_buffer().into_mutable().map_err(|_| Error::new_err("a batch's memory is shared"))?;
    wrap.call1((Block(bytes), dtype.name(), PyTuple::new(wrap.py(), shape)?))
}
