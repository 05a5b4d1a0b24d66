//! Passes fields and arrays between Polars' Arrow library and arrow-rs, through the C Data Interface.

use std::mem::transmute;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use polars::prelude::{ArrowField, Column, CompatLevel, Field, PolarsError, PolarsResult, Series};
use polars_arrow::ffi::{self, ArrowArray, ArrowSchema};
use tensql_calls::import_array;

pub fn failed(error: impl std::fmt::Display) -> PolarsError {
    PolarsError::ComputeError(error.to_string().into())
}

pub fn field_to_arrow(field: &Field) -> PolarsResult<FieldRef> {
    let schema = ffi::export_field_to_c(&field.to_arrow(CompatLevel::newest()));
    // SAFETY: both types are the interface's `ArrowSchema`, and the move hands over the duty to release it.
    let schema = unsafe { transmute::<ArrowSchema, FFI_ArrowSchema>(schema) };
    Ok(Arc::new((&schema).try_into().map_err(failed)?))
}

pub fn field_to_polars(field: &FieldRef) -> PolarsResult<ArrowField> {
    let schema = FFI_ArrowSchema::try_from(field).map_err(failed)?;
    // SAFETY: both types are the interface's `ArrowSchema`, and arrow-rs made a valid one.
    unsafe { ffi::import_field_from_c(&transmute::<FFI_ArrowSchema, ArrowSchema>(schema)) }
}

pub fn to_arrow(column: &Column) -> PolarsResult<Vec<ArrayRef>> {
    let (series, field) = (column.as_materialized_series(), field_to_arrow(&column.field())?);
    let chunk = |index| {
        let array = ffi::export_array_to_c(series.to_arrow(index, CompatLevel::newest()));
        // SAFETY: both types are the interface's `ArrowArray`, and Polars made one of the field's type.
        unsafe { import_array(transmute::<ArrowArray, FFI_ArrowArray>(array), field.data_type()) }.map_err(failed)
    };
    (0..series.n_chunks()).map(chunk).collect()
}

pub fn to_polars(field: &FieldRef, chunks: &[ArrayRef]) -> PolarsResult<Column> {
    let field = field_to_polars(field)?;
    let chunk = |chunk: &ArrayRef| {
        let array = FFI_ArrowArray::new(&chunk.to_data());
        // SAFETY: both types are the interface's `ArrowArray`, and arrow-rs made a valid one of the field's type.
        unsafe { ffi::import_array_from_c(transmute::<FFI_ArrowArray, ArrowArray>(array), field.dtype.clone()) }
    };
    Ok(Series::try_from((&field, chunks.iter().map(chunk).collect::<PolarsResult<Vec<_>>>()?))?.into())
}
