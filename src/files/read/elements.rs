//! The elements of stored arrays, as Arrow's.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, Float32Array, StringArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use tensql_core::kernels::packed::swap_bytes;
use tensql_core::types::DType;
use tensql_core::{Result, fault};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Number(DType),
    /// Read as `float32`, which a grid's scales and fills need.
    BFloat16,
    /// This many characters of four bytes each, padded with zeros.
    Unicode(usize),
    /// This many bytes of UTF-8, padded with zeros.
    Ascii(usize),
}

impl Kind {
    pub fn in_grid(dtype: DType) -> Self {
        if dtype == DType::BFloat16 { Self::BFloat16 } else { Self::Number(dtype) }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Element {
    pub kind: Kind,
    pub is_big_endian: bool,
}

impl Element {
    pub fn width(self) -> usize {
        match self.kind {
            Kind::Number(dtype) => dtype.width(),
            Kind::BFloat16 => 2,
            Kind::Unicode(characters) => characters.saturating_mul(4),
            Kind::Ascii(bytes) => bytes,
        }
    }

    /// `None` for text.
    pub fn dtype(self) -> Option<DType> {
        match self.kind {
            Kind::Number(dtype) => Some(dtype),
            Kind::BFloat16 => Some(DType::Float32),
            _ => None,
        }
    }

    fn is_swapped(self) -> bool {
        self.is_big_endian != cfg!(target_endian = "big") && self.width() > 1
    }

    pub fn decode(self, bytes: Bytes, count: usize) -> Result<ArrayRef> {
        let texts = || (0..count).map(|index| &bytes[index * self.width()..][..self.width()]);
        let bad_text = || fault!("its text is not valid Unicode");
        Ok(match self.kind {
            Kind::Number(DType::Bool) => Arc::new(BooleanArray::from_iter(bytes.iter().map(|&byte| byte != 0))),
            Kind::Number(dtype) if self.is_swapped() => {
                let mut bytes = Vec::from(bytes);
                swap_bytes(dtype.width(), &mut bytes);
                numbers(dtype.to_arrow(), bytes.into(), count)?
            }
            Kind::Number(dtype) => numbers(dtype.to_arrow(), bytes.into(), count)?,
            Kind::BFloat16 => {
                let read = if self.is_big_endian { half::bf16::from_be_bytes } else { half::bf16::from_le_bytes };
                let halves = bytes.as_chunks().0.iter().map(|&half| read(half).to_f32());
                Arc::new(Float32Array::from_iter_values(halves))
            }
            Kind::Unicode(_) => {
                let code = if self.is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
                let text = |text: &[u8]| text.as_chunks().0.iter().map(|&bytes| char::from_u32(code(bytes))).collect();
                unpadded(texts().map(text).collect::<Option<Vec<String>>>().ok_or_else(bad_text)?)
            }
            Kind::Ascii(_) => {
                unpadded(texts().map(str::from_utf8).collect::<Result<Vec<_>, _>>().map_err(|_| bad_text())?)
            }
        })
    }
}

fn numbers(data_type: DataType, bytes: Buffer, count: usize) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type).len(count).add_buffer(bytes).align_buffers(true).build()?))
}

fn unpadded(texts: Vec<impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts.iter().map(|text| text.as_ref().trim_end_matches('\0'))))
}
