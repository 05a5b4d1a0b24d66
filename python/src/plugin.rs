//! The functions through which Polars calls this library as an expression plugin.
//!
//! Version 0.1 of its interface is Arrow's C Data Interface and one struct, so the wheel needs no Polars of its own.
//! Polars checks the version when it loads the library. The `polars-ffi` crate defines the other side.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice::from_raw_parts;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use tensql_calls::{Plan, import_array};
use tensql_core::{Result, fault};

use crate::wire;

/// A column's field and chunks. Whoever receives it takes the chunks, and then releases the rest.
#[repr(C)]
struct Series {
    field: *mut FFI_ArrowSchema,
    chunks: *mut *mut FFI_ArrowArray,
    len: usize,
    release: Option<unsafe extern "C" fn(*mut Series)>,
    owner: *mut c_void,
}

/// What a [`Series`] of ours points into. Polars copies the chunks out without marking them as released.
struct Owner {
    field: FFI_ArrowSchema,
    chunks: Vec<std::mem::ManuallyDrop<FFI_ArrowArray>>,
    pointers: Vec<*mut FFI_ArrowArray>,
}

impl Drop for Series {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: this is the function that the series came with, and a released series has none.
            unsafe { release(self) }
        }
    }
}

impl Series {
    fn new(field: &FieldRef, chunks: &[ArrayRef]) -> Result<Self> {
        let field = FFI_ArrowSchema::try_from(field)?;
        let chunks = chunks.iter().map(|chunk| std::mem::ManuallyDrop::new(FFI_ArrowArray::new(&chunk.to_data())));
        let owner = Box::leak(Box::new(Owner { field, chunks: chunks.collect(), pointers: Vec::new() }));
        owner.pointers = owner.chunks.iter_mut().map(|chunk| &raw mut **chunk).collect();
        let (field, chunks, len) = (&raw mut owner.field, owner.pointers.as_mut_ptr(), owner.pointers.len());
        Ok(Self { field, chunks, len, release: Some(Self::release_ours), owner: std::ptr::from_mut(owner).cast() })
    }

    unsafe extern "C" fn release_ours(series: *mut Self) {
        // SAFETY: Polars passes a series that `new` made, once, so `owner` is the box that was leaked there.
        unsafe {
            drop(Box::from_raw((*series).owner.cast::<Owner>()));
            (*series).release = None;
        }
    }

    /// # Safety
    ///
    /// The series must be one that Polars exported.
    unsafe fn into_arrow(self) -> Result<(FieldRef, Vec<ArrayRef>)> {
        // SAFETY: Polars' series points at a schema and at `len` arrays of its type, which are ours to take.
        unsafe {
            let chunks: Vec<_> = (0..self.len).map(|index| FFI_ArrowArray::from_raw(*self.chunks.add(index))).collect();
            let field = field(&*self.field)?;
            let chunks =
                chunks.into_iter().map(|chunk| import_array(chunk, field.data_type())).collect::<Result<_>>()?;
            Ok((field, chunks))
        }
    }
}

fn field(schema: &FFI_ArrowSchema) -> Result<FieldRef> {
    let name = schema.name().unwrap_or_default();
    Ok(Arc::new(schema.try_into().map_err(|error| fault!("column '{name}' has a type that Arrow lacks: {error}"))?))
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Writes the result. Polars takes one that was left empty for a failure, and then asks this thread for the message.
///
/// # Safety
///
/// `result` must be writable, and hold nothing that needs releasing.
unsafe fn answer<T>(result: *mut T, compute: impl FnOnce() -> Result<T>) {
    match catch_unwind(AssertUnwindSafe(compute)).unwrap_or_else(|_| Err(fault!("tensql has a bug, and panicked"))) {
        // SAFETY: the caller vouches for the pointer.
        Ok(value) => unsafe { result.write(value) },
        Err(error) => LAST_ERROR.set(CString::new(error.to_string().replace('\0', "\\0")).unwrap_or_default()),
    }
}

/// The major version in the upper 16 bits, and the minor one in the lower.
#[unsafe(no_mangle)]
extern "C" fn _polars_plugin_get_version() -> u32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn _polars_plugin_get_last_error_message() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _polars_plugin_field_tensql(
    fields: *const FFI_ArrowSchema,
    count: usize,
    result: *mut FFI_ArrowSchema,
    pickle: *const u8,
    pickle_len: usize,
) {
    // SAFETY: Polars lends two slices for the length of the call, and an empty schema to write to.
    unsafe {
        let (fields, pickle) = (from_raw_parts(fields, count), from_raw_parts(pickle, pickle_len));
        answer(result, || {
            let plan = Plan::new(&wire::nodes(pickle)?, &fields.iter().map(field).collect::<Result<Vec<_>>>()?)?;
            Ok(plan.field().try_into()?)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _polars_plugin_tensql(
    inputs: *const Series,
    count: usize,
    pickle: *const u8,
    pickle_len: usize,
    result: *mut Series,
    _context: *const c_void,
) {
    // SAFETY: Polars hands over `count` series and forgets them, lends the pickle for the length of the call, and
    // gives an empty series to write to.
    unsafe {
        answer(result, || {
            let inputs: Vec<_> = (0..count).map(|index| inputs.add(index).read().into_arrow()).collect();
            let (fields, chunks): (Vec<_>, Vec<_>) = inputs.into_iter().collect::<Result<_>>()?;
            let plan = Plan::new(&wire::nodes(from_raw_parts(pickle, pickle_len))?, &fields)?;
            Series::new(plan.field(), &plan.run(&chunks)?)
        });
    }
}
