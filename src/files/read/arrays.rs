//! Named arrays as the columns of a table, for npy, npz and safetensors.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::Deserialize;
use tensql_core::column::{BATCH_BYTES, Extents, Stored, batch_of, nest, nested_type};
use tensql_core::types::{ColumnType, Cut, Dim, MAX_RANK, Region, TensorType};
use tensql_core::{Error, Result, bail, fault, first_repeated};

use super::elements::Element;
use super::{Batches, Reader, Request, Unit, Wanted, check_room};
use crate::files::File;

/// The version of the names and labels that we store beside arrays.
pub const METADATA_VERSION: u64 = 1;

/// Rows without elements take no room, so nothing else bounds what a header may claim of them.
const MOST_EMPTY_ROWS: usize = 1 << 32;
const MOST_UNIT_ROWS: usize = 1 << 19;

/// A region is read on its own if this many bytes lie between one run of it and the next.
const LEAST_GAP: usize = 32 << 10;

/// What the rows of a file of arrays are.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Rows {
    /// The first axis, if its size is the same in all the arrays.
    #[default]
    First,
    /// There is one, of whole arrays.
    Whole,
}

/// An array's bytes.
pub(super) enum Data {
    Ready(File),
    /// They must first be written to a temporary file, once.
    Spooled(Box<dyn Fn() -> Result<File> + Send + Sync>, OnceLock<Result<File>>),
}

pub(super) struct Array {
    pub name: String,
    pub element: Element,
    pub shape: Vec<usize>,
    /// Whether the first axis is the one that varies fastest.
    pub is_fortran: bool,
    pub data: Data,
    /// Bytes that hold the array, and the CRC-32 that they must have.
    pub checksum: Option<(File, u32)>,
}

/// The name of an array that cannot be read, and why. It is a column all the same, which fails only a query that uses it.
pub(super) type Unreadable = (String, Error);

/// The bytes of an array, which `available` must hold.
pub(super) fn checked_bytes(element: Element, shape: &[usize], available: usize) -> Result<usize> {
    let bound = shape.iter().try_fold(element.width().max(1), |bytes, &size| bytes.checked_mul(size.max(1)));
    let bound = bound.ok_or_else(|| fault!("the shape {shape:?} is too large"))?;
    let needed = if shape.contains(&0) || element.width() == 0 { 0 } else { bound };
    if needed > available {
        bail!("the shape {shape:?} needs {needed} bytes, but the file has only {available} for it, and is cut short");
    }
    Ok(needed)
}

struct Column {
    array: Array,
    /// The shape of a row, as it is stored.
    stored_shape: Vec<usize>,
    row_bytes: usize,
    /// `None` for text.
    tensors: Option<ColumnType>,
    /// Whether its first axis is the table's rows. Otherwise each row is all of it.
    is_split: bool,
    /// Found when it is first read.
    is_intact: OnceLock<Result<bool>>,
}

impl Column {
    fn new(mut array: Array, is_split: bool, declared: Option<&serde_json::Value>) -> Result<Self> {
        let mut shape = array.shape[usize::from(is_split)..].to_vec();
        let dims = shape.iter().map(|&size| Dim::new(None, Some(size))).collect();
        let mut tensors =
            array.element.dtype().map(|dtype| TensorType::new(dtype, dims).map(ColumnType::from)).transpose()?;
        array.is_fortran &= array.shape.len() > 1;
        if let (Some(column), Some(declared), true) = (&mut tensors, declared, is_split && !shape.is_empty()) {
            *column = with_names(column, declared)?;
        }
        match &mut tensors {
            Some(column) if array.is_fortran => {
                column.order.reverse();
                shape.reverse();
            }
            None if array.is_fortran || shape.len() > MAX_RANK || array.element.width() == 0 && !shape.is_empty() => {
                bail!("an array of text with this layout cannot be read")
            }
            _ => {}
        }
        // Each row would need the whole array.
        if let (Data::Ready(file), true) = (&array.data, array.is_fortran && is_split)
            && !file.is_in_memory()
        {
            let file = file.buffered(BATCH_BYTES);
            array.data = Data::Spooled(Box::new(move || File::spooled(file.cursor())), OnceLock::new());
        }
        let row_bytes = shape.iter().product::<usize>() * array.element.width();
        Ok(Self { array, stored_shape: shape, row_bytes, tensors, is_split, is_intact: OnceLock::new() })
    }

    fn field(&self) -> Field {
        let text = || nested_type(&DataType::Utf8, self.stored_shape.len());
        Field::new(&self.array.name, self.tensors.as_ref().map_or_else(text, ColumnType::tagged), true)
    }

    /// A few rows of an array that is stored by columns are spread over all of it.
    fn is_read_by_rows(&self) -> bool {
        match &self.array.data {
            _ if self.array.is_fortran && self.is_split => false,
            Data::Ready(file) => file.is_near(),
            Data::Spooled(..) => true,
        }
    }

    /// The bytes from one position of a stored axis to the next.
    fn stride(&self, axis: usize) -> usize {
        self.stored_shape[axis + 1..].iter().product::<usize>() * self.array.element.width()
    }

    /// It takes a run of one axis, if a tensor is left.
    fn takes_region(&self, region: &Region) -> bool {
        let Array { data, checksum, is_fortran, .. } = &self.array;
        let is_plain = matches!(data, Data::Ready(_)) && checksum.is_none() && !(*is_fortran && self.is_split);
        let gap = |(axis, run): (usize, Range<usize>)| (self.stored_shape[axis] - run.len()) * self.stride(axis);
        is_plain && self.row_bytes > 0 && region.kept().count() > 0 && only_run(region).map(gap) >= Some(LEAST_GAP)
    }

    fn read(&self, rows: Range<usize>, wanted: &Wanted) -> Result<ArrayRef> {
        let file = match &self.array.data {
            Data::Ready(file) => file,
            Data::Spooled(spool, file) => file.get_or_init(spool).as_ref().map_err(Clone::clone)?,
        };
        let agrees = |(bytes, sum): &(File, u32)| bytes.checksum().map(|found| found == *sum);
        if !self.is_intact.get_or_init(|| self.array.checksum.as_ref().map_or(Ok(true), agrees)).clone()? {
            bail!("its checksum is wrong, so the file is damaged");
        }
        let own = if self.is_split { rows.clone() } else { 0..1 };
        check_room(own.len() * self.row_bytes)?;
        let (mut shape, mut tensors) = (self.stored_shape.clone(), self.tensors.clone());
        let all = own.start * self.row_bytes..own.end * self.row_bytes;
        let bytes = if let Some((region, (axis, positions))) =
            wanted.region.as_ref().and_then(|own| Some((own, only_run(own)?)))
        {
            let (stride, starts) = (self.stride(axis), all.step_by(shape[axis] * self.stride(axis)));
            shape = region.shape(&shape);
            tensors = ColumnType::declared(&wanted.field)?;
            file.read_runs(starts.map(|start| start + positions.start * stride), positions.len() * stride)?
        } else if self.array.is_fortran && self.is_split {
            transposed(&file.bytes()?, self.array.element.width(), self.array.shape[0], own.clone()).into()
        } else {
            file.read(all.start, all.len())?
        };
        let values = self.array.element.decode(bytes, own.len() * shape.iter().product::<usize>())?;
        let stored = Stored { values, len: own.len(), nulls: None, extents: Extents::Uniform(shape) };
        let array = tensors.map_or_else(|| nest(&stored), |column| stored.to_array(&column, &column.tagged()))?;
        Ok(if own.len() == rows.len() { array } else { take(&array, &UInt32Array::from_value(0, rows.len()), None)? })
    }
}

/// The one axis that a region cuts, if it keeps a run of that.
fn only_run(region: &Region) -> Option<(usize, Range<usize>)> {
    let mut cuts = region.0.iter().enumerate().filter(|(_, cut)| **cut != Cut::All);
    let (axis, cut) = cuts.next().filter(|_| cuts.next().is_none())?;
    Some((axis, cut.run()?))
}

/// Some rows of an array in which element `k` of row `r` is number `k * count + r`.
fn transposed(bytes: &[u8], width: usize, count: usize, rows: Range<usize>) -> Vec<u8> {
    let row_bytes = bytes.len() / count;
    let mut result = vec![0; rows.len() * row_bytes];
    for (k, lane) in bytes.chunks_exact(count * width).enumerate() {
        for (row, element) in lane[rows.start * width..rows.end * width].chunks_exact(width).enumerate() {
            result[row * row_bytes + k * width..][..width].copy_from_slice(element);
        }
    }
    result
}

/// A column's type with the names, labels and fill that were stored for it, as Arrow's extension types have them.
fn with_names(column: &ColumnType, declared: &serde_json::Value) -> Result<ColumnType> {
    let mut field = column.canonical_field("");
    field.metadata_mut().insert("ARROW:extension:metadata".to_owned(), declared.to_string());
    let named = ColumnType::declared(&field)?
        .filter(|named| named.is_row_major() && named.tensor.fixed_shape() == column.tensor.fixed_shape());
    named.ok_or_else(|| fault!("the names that are stored for it are not those of {}", column.tensor))
}

/// What we store beside arrays.
#[derive(Deserialize, Default)]
struct Metadata {
    version: u64,
    #[serde(default)]
    columns: serde_json::Map<String, serde_json::Value>,
}

pub(super) struct Arrays {
    schema: SchemaRef,
    columns: Vec<Column>,
    /// These follow the others.
    unreadable: Vec<Unreadable>,
    unit_rows: usize,
    units: Vec<Unit>,
}

impl Arrays {
    /// `metadata` is what we stored beside them, if anything.
    pub fn new(
        mut arrays: Vec<Array>,
        mut unreadable: Vec<Unreadable>,
        metadata: Option<&str>,
        rows: Rows,
    ) -> Result<Self> {
        let declared =
            match metadata.map(serde_json::from_str).transpose().map_err(|error| fault!("its names: {error}"))? {
                Some(Metadata { version: METADATA_VERSION, columns }) => columns,
                Some(Metadata { version, .. }) => {
                    bail!("its names have format version {version}, and this tensql reads {METADATA_VERSION}")
                }
                None => Default::default(),
            };
        let places: HashMap<_, _> = declared.keys().zip(0..).collect();
        arrays.sort_by_key(|array| places.get(&array.name).copied().unwrap_or(usize::MAX));
        if let Some(name) =
            first_repeated(arrays.iter().map(|array| &array.name).chain(unreadable.iter().map(|(name, _)| name)))
        {
            bail!("two arrays are called '{name}'");
        }
        let firsts: HashSet<_> = arrays.iter().filter_map(|array| array.shape.first().copied()).collect();
        let count = firsts.iter().next().copied().filter(|_| firsts.len() == 1 && rows == Rows::First);
        let mut columns = Vec::new();
        for array in arrays {
            let (name, is_split) = (array.name.clone(), count.is_some() && !array.shape.is_empty());
            match Column::new(array, is_split, declared.get(&name)) {
                Ok(column) => columns.push(column),
                Err(error) => unreadable.push((name, error)),
            }
        }
        if columns.is_empty() {
            return Err(unreadable.first().map_or_else(|| fault!("the file has no arrays"), refusal));
        }
        let count = count.unwrap_or(1);
        if count > MOST_EMPTY_ROWS && columns.iter().all(|column| column.row_bytes == 0 || !column.is_split) {
            bail!("the file states {count} rows without elements, and the limit is {MOST_EMPTY_ROWS}");
        }
        // A value that is repeated is left out, so that the units are no more than the file's size warrants.
        let row_bytes: usize = columns.iter().filter(|column| column.is_split).map(|column| column.row_bytes).sum();
        let (unit_rows, by_rows) =
            ((BATCH_BYTES / row_bytes.max(1)).clamp(1, MOST_UNIT_ROWS), columns.iter().all(Column::is_read_by_rows));
        let unit = |start| {
            let rows = unit_rows.min(count - start);
            let bytes = columns.iter().map(|column| rows.saturating_mul(column.row_bytes));
            Unit { rows, bytes: bytes.chain(unreadable.iter().map(|_| 0)).collect(), by_rows }
        };
        let units = (0..count).step_by(unit_rows).map(unit).collect();
        let opaque = unreadable.iter().map(|(name, _)| Field::new(name, DataType::Binary, true));
        let schema = Arc::new(Schema::new(columns.iter().map(Column::field).chain(opaque).collect::<Vec<_>>()));
        Ok(Self { schema, columns, unreadable, unit_rows, units })
    }
}

fn refusal((name, error): &Unreadable) -> Error {
    error.clone().context(format_args!("array '{name}'"))
}

impl Reader for Arrays {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let first = request.unit * self.unit_rows;
        let mut arrays = Vec::new();
        for wanted in &request.columns {
            let Some(column) = self.columns.get(wanted.column) else {
                bail!("{}; select the other columns", refusal(&self.unreadable[wanted.column - self.columns.len()]));
            };
            let array = column.read(first + request.rows.start..first + request.rows.end, wanted);
            arrays.push(array.map_err(|error| error.context(format_args!("array '{}'", column.array.name)))?);
        }
        request.answer(batch_of(Wanted::schema(&request.columns), arrays, request.rows.len())?)
    }

    fn bytes(&self, unit: usize, wanted: &Wanted) -> usize {
        let (whole, size) =
            (self.units[unit].bytes[wanted.column], |axis: usize| self.columns[wanted.column].stored_shape[axis]);
        wanted.region.as_ref().and_then(only_run).map_or(whole, |(axis, run)| whole / size(axis) * run.len())
    }

    fn takes_region(&self, column: usize, region: &Region) -> bool {
        self.columns.get(column).is_some_and(|column| column.takes_region(region))
    }
}
