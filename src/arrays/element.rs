//! The Rust type of each dtype.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, PrimitiveArray};
use arrow::datatypes::{
    Float16Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use tensql_core::column::Tensors;
use tensql_core::types::DType;

pub(super) mod sealed {
    use super::{ArrayRef, Tensors};

    pub trait Cells: Sized {
        /// The buffer of tensors of this element's dtype.
        fn cells(tensors: &Tensors) -> &[Self];
        fn into_array(cells: Vec<Self>) -> ArrayRef;
    }
}

/// The Rust type of a tensor's elements: `bool`, an integer, `half::f16`, `f32` or `f64`.
pub trait Element: sealed::Cells + Copy + Send + Sync + 'static {
    /// Its dtype.
    const DTYPE: DType;
}

macro_rules! numbers {
    ($($number:ty, $dtype:ident, $arrow:ty;)*) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Cells for $number {
            fn cells(tensors: &Tensors) -> &[Self] {
                tensors.cells()
            }

            fn into_array(cells: Vec<Self>) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::new(cells.into(), None))
            }
        }
    )*};
}

numbers! {
    i8, Int8, Int8Type; i16, Int16, Int16Type; i32, Int32, Int32Type; i64, Int64, Int64Type;
    u8, UInt8, UInt8Type; u16, UInt16, UInt16Type; u32, UInt32, UInt32Type; u64, UInt64, UInt64Type;
    half::f16, Float16, Float16Type; f32, Float32, Float32Type; f64, Float64, Float64Type;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Cells for bool {
    fn cells(tensors: &Tensors) -> &[Self] {
        assert_eq!(tensors.dtype(), DType::Bool);
        let bytes = tensors.cells::<u8>();
        // SAFETY: every byte of a boolean column is 0 or 1, and so a valid `bool`, which has the layout of a byte.
        unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) }
    }

    fn into_array(cells: Vec<Self>) -> ArrayRef {
        Arc::new(BooleanArray::from(cells))
    }
}
