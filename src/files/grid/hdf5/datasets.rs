//! The elements and attributes of one HDF5 dataset.

use std::sync::Arc;

use arrow::array::StringArray;
use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use hdf5_reader::datatype_api::{StringSize, VarLenKind};
use hdf5_reader::{Attribute, ByteOrder, Dataset, Datatype, H5Type, Hdf5File, SliceInfo, SliceInfoElem};
use serde_json::Value;
use tensql_core::types::{Constant, DType};
use tensql_core::{Result, bail, fault};

use super::failed;
use super::index::Index;
use crate::files::grid::attributes::{Attributes, of_float, of_items};
use crate::files::grid::{Cells, Chunk, Chunks, SLAB_BYTES, Variable, extent, held, slabs};
use crate::files::read::check_room;
use crate::files::read::elements::{Element, Kind};

/// What HDF5 and NetCDF keep for themselves.
const HIDDEN: [&str; 9] = [
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
];

/// An element as it is stored, whatever its type.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<const N: usize>([u8; N]);

// SAFETY: it has the layout of an array of bytes.
unsafe impl<const N: usize> Zeroable for Raw<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Pod for Raw<N> {}

impl<const N: usize> H5Type for Raw<N> {
    fn hdf5_type() -> Datatype {
        Datatype::Opaque { size: N as u32, tag: String::new() }
    }

    fn from_bytes(bytes: &[u8], _: &Datatype) -> hdf5_reader::error::Result<Self> {
        bytes.first_chunk().map(|cell| Self(*cell)).ok_or_else(|| super::passed_on(fault!("an element is cut short")))
    }

    fn element_size(_: &Datatype) -> usize {
        N
    }

    fn decode_vec(bytes: &[u8], _: &Datatype, count: usize) -> Option<hdf5_reader::error::Result<Vec<Self>>> {
        Some(Ok(bytemuck::cast_slice(bytes.get(..count.checked_mul(N)?)?).to_vec()))
    }

    fn native_copy_compatible(_: &Datatype) -> bool {
        true
    }
}

struct RawCells<const N: usize>(Vec<Raw<N>>);

impl<const N: usize> AsRef<[u8]> for RawCells<N> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

fn raw<const N: usize>(dataset: &Dataset, part: &SliceInfo) -> Result<Bytes> {
    Ok(Bytes::from_owner(RawCells::<N>(dataset.read_slice(part).map_err(failed)?.into_raw_vec_and_offset().0)))
}

fn element(dtype: DType, order: ByteOrder) -> Element {
    Element { kind: Kind::Number(held(dtype)), is_big_endian: order == ByteOrder::BigEndian }
}

/// An enumeration is its numbers, or booleans if it is h5py's.
fn number(stored: &Datatype) -> Option<(DType, ByteOrder)> {
    let sized = |family: &str, size: u8| format!("{family}{}", 8 * usize::from(size)).parse().ok();
    match stored {
        &Datatype::FixedPoint { size, signed, byte_order } => {
            Some((sized(if signed { "int" } else { "uint" }, size)?, byte_order))
        }
        &Datatype::FloatingPoint { size, byte_order } => Some((sized("float", size)?, byte_order)),
        Datatype::Enum { base, members } => {
            let (dtype, order) = number(base)?;
            let mut names = members.iter().map(|member| (member.name.as_str(), &member.value[..]));
            Some((
                if names.len() == 2 && names.all(|member| matches!(member, ("FALSE", [0]) | ("TRUE", [1]))) {
                    DType::Bool
                } else {
                    dtype
                },
                order,
            ))
        }
        _ => None,
    }
}

/// The library drops a type's offset, precision and size of exponent, so they are read from its message.
fn has_unusual_bits(dataset: &Dataset, dtype: DType) -> bool {
    const VAX_ORDER: u8 = 0x40;
    let (message, bits) = (dataset.raw_datatype().unwrap_or_default(), 8 * dtype.width() as u8);
    let exponent = match bits {
        16 => 5,
        32 => 8,
        _ => 11,
    };
    match (message.first().map(|class| class & 15), message.get(8..).unwrap_or_default()) {
        (Some(0), fields) => !fields.starts_with(&[0, 0, bits, 0]),
        (Some(1), fields) => {
            !fields.starts_with(&[0, 0, bits, 0, bits - 1 - exponent, exponent]) || message[1] & VAX_ORDER != 0
        }
        _ => false,
    }
}

struct Numbers {
    dataset: Dataset,
    index: Option<Index>,
    element: Element,
    shape: Vec<usize>,
    chunk: Vec<usize>,
}

impl Chunks for Numbers {
    fn read(&self, index: &[usize]) -> Result<Chunk> {
        let (first, sizes) = extent(&self.shape, &self.chunk, index);
        let (count, width) = (self.chunk.iter().product::<usize>(), self.element.width());
        check_room(count * width)?;
        if let Some(own) = self.index.as_ref().filter(|own| own.reaches(first.iter().zip(&sizes).map(|(a, b)| a + b))) {
            let Some(bytes) = own.read(index, count * width)? else {
                let fill =
                    self.dataset.fill_value().and_then(|fill| fill.value.clone()).filter(|fill| fill.len() == width);
                let values = self.element.decode(fill.unwrap_or_else(|| vec![0; width]).into(), 1)?;
                return Ok(Chunk { values, strides: vec![0; index.len()] });
            };
            return Ok(Chunk::dense(self.element.decode(bytes.into(), count)?, &self.chunk));
        }
        let run = |(&start, size): (&usize, &usize)| SliceInfoElem::Slice {
            start: start as u64,
            end: (start + size) as u64,
            step: 1,
        };
        let part = SliceInfo { selections: first.iter().zip(&sizes).map(run).collect() };
        let bytes = match width {
            1 => raw::<1>(&self.dataset, &part),
            2 => raw::<2>(&self.dataset, &part),
            4 => raw::<4>(&self.dataset, &part),
            _ => raw::<8>(&self.dataset, &part),
        };
        Ok(Chunk::dense(self.element.decode(bytes?, sizes.iter().product())?, &sizes))
    }
}

/// The library reads text only as a whole.
struct Texts(Dataset, Vec<usize>);

impl Chunks for Texts {
    fn read(&self, _: &[usize]) -> Result<Chunk> {
        let texts = self.0.read_strings().map_err(failed)?;
        if texts.len() != self.1.iter().product::<usize>() {
            bail!("it has {} texts, which is not its shape", texts.len());
        }
        Ok(Chunk::dense(Arc::new(StringArray::from(texts)), &self.1))
    }
}

pub(super) fn texts(attribute: &Attribute) -> Option<Vec<String>> {
    attribute.decoded_strings.clone().or_else(|| attribute.read_strings().ok())
}

/// Those of text and numbers, and the names of those that are `float32`.
pub(super) fn attributes(all: &[Attribute]) -> (Attributes, Vec<String>) {
    let value = |attribute: &Attribute| {
        let Some((dtype, order)) = number(&attribute.datatype) else {
            return Some(of_items(texts(attribute)?.into_iter().map(Value::from).collect()));
        };
        let count = attribute.raw_data.len() / dtype.width();
        let values =
            element(dtype, order).decode(attribute.raw_data[..count * dtype.width()].to_vec().into(), count).ok()?;
        let json = |value| match value {
            Constant::Int(value) if dtype == DType::Bool => Some((value != 0).into()),
            Constant::Int(value) => serde_json::Number::from_i128(value).map(Value::Number),
            other => other.as_float().ok().map(of_float),
        };
        Constant::from_array(&values).ok()?.into_iter().map(json).collect::<Option<_>>().map(of_items)
    };
    let shown = all.iter().filter(|attribute| !HIDDEN.contains(&attribute.name.as_str()));
    let singles =
        shown.clone().filter(|attribute| matches!(attribute.datatype, Datatype::FloatingPoint { size: 4, .. }));
    (
        shown.filter_map(|attribute| Some((attribute.name.clone(), value(attribute)?))).collect(),
        singles.map(|own| own.name.clone()).collect(),
    )
}

/// With whether it holds NetCDF's characters. `sizes` may pass the dataset's own on unlimited axes.
pub(super) fn variable(
    name: String,
    dims: Vec<Option<String>>,
    file: &Arc<Hdf5File>,
    dataset: &Dataset,
    sizes: &[u64],
) -> (Variable, bool) {
    let shape: Vec<_> = sizes.iter().map(|&size| size as usize).collect();
    let is_characters = matches!(dataset.dtype(), Datatype::String { size: StringSize::Fixed(1), .. });
    let cells = dataset.clone().with_padded_shape(sizes).map_err(failed).and_then(|padded| {
        let (dtype, order) = match (number(dataset.dtype()), dataset.dtype()) {
            (Some((dtype, _)), _) if has_unusual_bits(dataset, dtype) => {
                bail!("its numbers have an unusual layout of bits, which is not read")
            }
            (Some(number), _) => number,
            _ if is_characters => (DType::UInt8, ByteOrder::LittleEndian),
            (_, Datatype::String { .. } | Datatype::VarLen { kind: VarLenKind::String, .. }) => {
                return Cells::new(
                    None,
                    &shape,
                    shape.iter().map(|&size| size.max(1)).collect(),
                    Texts(padded, shape.clone()),
                );
            }
            (_, other) => {
                let kind = format!("{other:?}").split([' ', '(']).next().unwrap_or_default().to_lowercase();
                bail!("it has HDF5's {kind} type; only booleans, integers, floats and text can be read")
            }
        };
        let own = dataset.chunks().map(|chunk| chunk.iter().take(shape.len()).map(|&size| size as usize).collect());
        let chunk: Vec<_> = own.unwrap_or_else(|| slabs(&shape, dtype.width(), SLAB_BYTES));
        Cells::new(
            Some(dtype),
            &shape,
            chunk.clone(),
            Numbers {
                dataset: padded,
                index: Index::of(file, dataset, dtype.width())?,
                element: element(dtype, order),
                shape: shape.clone(),
                chunk,
            },
        )
    });
    let (attributes, singles) = attributes(&dataset.attributes());
    (Variable { name, dims, shape, attributes, singles, cells }, is_characters)
}
