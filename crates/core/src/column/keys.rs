//! Tensors as strings of bytes, which an engine hashes and compares whole, and not element by element.
//!
//! A row is its stored sizes and its elements. If any of those is null, a byte for each follows: whether it is valid.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanBufferBuilder, LargeBinaryBuilder, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;

use super::{Extents, Stored, cast_exactly};
use crate::Result;
use crate::types::{ColumnType, DType};

const SIZE: usize = size_of::<i32>();

/// The type of the elements in whole bytes.
fn in_bytes(dtype: DType) -> DataType {
    if dtype == DType::Bool { DataType::UInt8 } else { dtype.to_arrow() }
}

/// Two rows have the same bytes only if they have the same shape and bits.
pub fn to_keys(array: &ArrayRef, column: &ColumnType) -> Result<ArrayRef> {
    let (stored, dtype) = (Stored::read(array, column)?, column.tensor.dtype());
    let (values, width) = (cast_exactly(&stored.values, &in_bytes(dtype))?.to_data(), dtype.width());
    let bytes = &values.buffers()[0][values.offset() * width..][..values.len() * width];
    let mut keys = LargeBinaryBuilder::with_capacity(stored.len, bytes.len() + stored.len * column.order.len() * SIZE);
    for row in 0..stored.len {
        if !stored.is_valid(row) {
            keys.append_null();
            continue;
        }
        let mut write = |bytes: &[u8]| std::io::Write::write_all(&mut keys, bytes);
        let cells = stored.extents.start(row)..stored.extents.start(row + 1);
        stored.extents.shape(row).try_for_each(|size| write(&(size as i32).to_ne_bytes()))?;
        if stored.has_null_element(row) {
            let element = |cell| if values.is_valid(cell) { &bytes[cell * width..] } else { &[0; 8] };
            cells.clone().try_for_each(|cell| write(&element(cell)[..width]))?;
            write(&Vec::from_iter(cells.map(|cell| u8::from(values.is_valid(cell)))))?;
        } else {
            write(&bytes[cells.start * width..cells.end * width])?;
        }
        keys.append_value([]);
    }
    Ok(Arc::new(keys.finish()))
}

/// The tagged tensors that [`to_keys`] was given.
pub fn from_keys(array: &ArrayRef, column: &ColumnType) -> Result<ArrayRef> {
    let (keys, dtype, rank) = (array.as_binary::<i64>(), column.tensor.dtype(), column.order.len());
    let size = keys.value_offsets()[keys.len()] - keys.value_offsets()[0];
    let (mut bytes, mut valid) = (MutableBuffer::with_capacity(size as usize), BooleanBufferBuilder::new(0));
    let (mut offsets, mut shapes) = (vec![0], Vec::with_capacity(keys.len() * rank));
    for key in keys {
        if let Some((sizes, rest)) = key.map(|key| key.split_at(rank * SIZE)) {
            shapes.extend(sizes.as_chunks().0.iter().map(|&size| i32::from_ne_bytes(size)));
            let count =
                shapes[shapes.len() - rank..].iter().fold(1, |count, &size| usize::wrapping_mul(count, size as _));
            let (elements, flags) = rest.split_at(count * dtype.width());
            bytes.extend_from_slice(elements);
            flags.iter().for_each(|&flag| valid.append(flag == 1));
            valid.append_n(count - flags.len(), true);
        } else {
            shapes.resize(shapes.len() + rank, 0);
        }
        offsets.push(valid.len() as i64);
    }
    let values = ArrayData::builder(in_bytes(dtype)).len(valid.len()).nulls(Some(NullBuffer::new(valid.finish())));
    let values = cast_exactly(&make_array(values.add_buffer(bytes.into()).build()?), &dtype.to_arrow())?;
    let extents = Extents::new(rank, offsets, shapes);
    Stored { values, len: keys.len(), nulls: keys.nulls().cloned(), extents }.to_array(column, &column.tagged())
}
