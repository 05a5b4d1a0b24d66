//! Floats with one zero and one NaN, so that comparing their bits compares their values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float16Type, Float32Type, Float64Type};
use tensql_core::Result;
use tensql_core::column::{Rewrite, plain_values};
use tensql_core::types::{DType, TAG_PREFIX};

/// It reaches floats at any depth, and copies only those of a column that has a value to change.
pub(super) fn plan(field: &FieldRef) -> Result<Rewrite> {
    let change = |field: &FieldRef| Rewrite::new(field.as_ref().clone(), with_plain_floats);
    let brains = |field: &FieldRef| Rewrite::new(field.as_ref().clone(), with_plain_brains);
    Rewrite::plan(field, &mut |field, _| {
        let is_brain = field.name().starts_with(TAG_PREFIX) && *field.data_type() == DType::BFloat16.to_arrow();
        Ok(is_brain.then(|| brains(field)).or_else(|| field.data_type().is_floating().then(|| change(field))))
    })
}

fn with_plain_brains(array: &ArrayRef) -> Result<ArrayRef> {
    let floats = with_plain_floats(&plain_values(array))?;
    let bits = floats.as_primitive::<Float32Type>().values().iter().map(|float| (float.to_bits() >> 16) as u16);
    Ok(Arc::new(FixedSizeBinaryArray::try_new(2, bits.collect(), array.nulls().cloned())?))
}

/// Any other array stays as it is.
pub(crate) fn with_plain_floats(array: &ArrayRef) -> Result<ArrayRef> {
    fn plain<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> ArrayRef {
        use arrow::datatypes::ArrowNativeTypeOp;
        let (floats, zero) = (array.as_primitive::<T>(), T::Native::ZERO);
        let plain = |value: T::Native| match value.partial_cmp(&zero) {
            None => nan,
            Some(std::cmp::Ordering::Equal) => zero,
            Some(_) => value,
        };
        let is_plain = floats.values().iter().fold(true, |all, &value| all & plain(value).is_eq(value));
        if is_plain { array.clone() } else { Arc::new(floats.unary::<_, T>(plain)) }
    }
    Ok(match array.data_type() {
        DataType::Float16 => plain::<Float16Type>(array, half::f16::NAN),
        DataType::Float32 => plain::<Float32Type>(array, f32::NAN),
        DataType::Float64 => plain::<Float64Type>(array, f64::NAN),
        _ => array.clone(),
    })
}
