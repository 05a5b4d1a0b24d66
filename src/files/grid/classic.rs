//! NetCDF's classic formats. `netcdf-reader` reads the header, and the elements lie where that says.

use netcdf_reader::{NcAttrValue, NcAttribute, NcFile, NcType, NcVariable};
use serde_json::Value;
use tensql_core::types::DType;
use tensql_core::{Result, bail, fault};

use super::attributes::{Attributes, of_float, of_items};
use super::characters::join_characters;
use super::hdf5::storage;
use super::{Cells, Chunk, Chunks, Group, SLAB_BYTES, Variable, extent, slabs, strides};
use crate::files::File;
use crate::files::read::elements::{Element, Kind};

/// Records that are no longer than this are read with all that lies between them.
const SHORT_RECORD: usize = 16 << 10;

struct Stored {
    file: File,
    dtype: DType,
    shape: Vec<usize>,
    chunk: Vec<usize>,
    start: usize,
    /// The bytes from one position of the first axis to the next, where other variables' records lie between them.
    record: Option<usize>,
}

impl Chunks for Stored {
    fn read(&self, index: &[usize]) -> Result<Chunk> {
        let ((first, sizes), width) = (extent(&self.shape, &self.chunk, index), self.dtype.width());
        let mut steps: Vec<_> = strides(&self.shape, 0..self.shape.len()).iter().map(|stride| stride * width).collect();
        steps.iter_mut().zip(self.record).for_each(|(step, record)| *step = record);
        let start = first
            .iter()
            .zip(&steps)
            .fold(self.start, |start, (at, step)| start.saturating_add(at.saturating_mul(*step)));
        let count: usize = sizes.iter().product();
        let bytes = match self.record.filter(|_| sizes[0] > 1) {
            Some(record) => {
                let (starts, len) = ((0..sizes[0]).map(|at| at * record), count / sizes[0] * width);
                let all = self.file.part(start, (sizes[0] - 1).saturating_mul(record).saturating_add(len))?;
                if record <= SHORT_RECORD { all.buffered(SLAB_BYTES) } else { all }.read_runs(starts, len)?
            }
            None => self.file.read(start, count * width)?,
        };
        let values = Element { kind: Kind::Number(self.dtype), is_big_endian: true }.decode(bytes, count)?;
        Ok(Chunk::dense(values, &sizes))
    }
}

fn attributes(all: &[NcAttribute]) -> Attributes {
    fn listed<T: Copy + Into<Value>>(values: &[T]) -> Value {
        of_items(values.iter().map(|&value| value.into()).collect())
    }
    let entry = |NcAttribute { name, value }: &NcAttribute| {
        let value = match value {
            NcAttrValue::Chars(text) => text.trim_end_matches('\0').into(),
            NcAttrValue::Int64s(values) => listed(values),
            NcAttrValue::UInt64s(values) => listed(values),
            NcAttrValue::Floats(_) | NcAttrValue::Doubles(_) => {
                of_items(value.as_f64_vec()?.into_iter().map(of_float).collect())
            }
            integers => listed(&Vec::from_iter(integers.as_f64_vec()?.into_iter().map(|value| value as i64))),
        };
        Some((name.clone(), value))
    };
    all.iter().filter_map(entry).collect()
}

fn dtype(stored: &NcType) -> Result<DType> {
    Ok(match stored {
        NcType::Byte => DType::Int8,
        NcType::UByte | NcType::Char => DType::UInt8,
        NcType::Short => DType::Int16,
        NcType::UShort => DType::UInt16,
        NcType::Int => DType::Int32,
        NcType::UInt => DType::UInt32,
        NcType::Int64 => DType::Int64,
        NcType::UInt64 => DType::UInt64,
        NcType::Float => DType::Float32,
        NcType::Double => DType::Float64,
        other => bail!("its type is {other:?}, which cannot be read"),
    })
}

pub(super) fn open(file: &File) -> Result<Group> {
    let failed = |error| fault!("the file is damaged: {error}");
    let header = NcFile::from_storage(storage(file)).map_err(failed)?;
    let root = header.root_group().map_err(failed)?;
    // Records are padded to four bytes, unless they are all of one variable.
    let records: Vec<_> =
        root.variables.iter().filter(|own| own.is_record_var).map(|own| own.record_size as usize).collect();
    let record = (records.len() > 1)
        .then(|| records.iter().fold(0, |sum: usize, size| sum.saturating_add(size.saturating_add(3) & !3)));
    let variable = |own: &NcVariable| {
        let shape: Vec<_> = own.dimensions.iter().map(|dim| dim.size as usize).collect();
        let cells = dtype(&own.dtype).and_then(|dtype| {
            let (start, record) = (own.data_offset as usize, record.filter(|_| own.is_record_var));
            let chunk = slabs(&shape, dtype.width(), SLAB_BYTES);
            let stored =
                Stored { file: file.clone(), dtype, shape: shape.clone(), chunk: chunk.clone(), start, record };
            let cells = Cells::new(Some(dtype), &shape, chunk, stored)?;
            match shape.iter().product::<usize>() * dtype.width() {
                bytes if bytes > file.len() => {
                    bail!("its shape {shape:?} needs {bytes} bytes, so the file is cut short")
                }
                _ => Ok(cells),
            }
        });
        let singles = own.attributes.iter().filter(|attribute| matches!(attribute.value, NcAttrValue::Floats(_)));
        let variable = Variable {
            name: own.name.clone(),
            dims: own.dimensions.iter().map(|dim| Some(dim.name.clone())).collect(),
            shape,
            attributes: attributes(&own.attributes),
            singles: singles.map(|attribute| attribute.name.clone()).collect(),
            cells,
        };
        (variable, own.dtype == NcType::Char)
    };
    Ok(Group {
        variables: join_characters(root.variables.iter().map(variable).collect()),
        unlimited: root.dimensions.iter().filter(|dim| dim.is_unlimited).map(|dim| dim.name.clone()).collect(),
        attributes: attributes(&root.attributes),
        ..Group::default()
    })
}
