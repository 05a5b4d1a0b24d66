//! Turns rows into what a batch holds: padded arrays, dicts and lists. Each element is copied once, here.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow_pyarrow::ToPyArrow;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tensql_core::column::{Lists, Tensors, with_nulls};
use tensql_core::eval::{Chain, Collate, Piece, Side};
use tensql_core::types::{ColumnType, Constant, children};
use tensql_core::{Result, bail, fault, suggestion};

use crate::block::Dense;

pub struct Padding {
    pub fill: Option<String>,
    pub fills: HashMap<String, String>,
    pub side: Side,
}

/// Stacks tensors or numbers.
pub struct Stack {
    column: ColumnType,
    collate: Collate,
    fill: Tensors,
}

impl Stack {
    fn new(column: ColumnType, fill: Option<&String>, side: Side) -> Result<Self> {
        let given = fill
            .map(|text| Constant::parse_number(text).ok_or_else(|| fault!("pad_value: expected a number, got {text}")))
            .transpose()?;
        // One value for all columns need not suit those that are never padded.
        let fill =
            given.or(column.fill.clone()).filter(|_| column.tensor.fixed_shape().is_none()).unwrap_or(Constant::Int(0));
        let fill = Chain::scalar(&fill, column.tensor.dtype()).map_err(|error| error.context("pad_value"))?.run(&[])?;
        let collate = Collate { tensor: column.tensor.clone(), padded: (0..column.tensor.rank()).collect(), side };
        Ok(Self { column, collate, fill })
    }

    fn batch(&self, parts: &[ArrayRef]) -> Result<Dense> {
        if parts.iter().any(|part| part.null_count() > 0) {
            bail!(
                "a row is null, and an array has no place for that; filter with WHERE … IS NOT NULL, or use coalesce"
            );
        }
        let parts = parts.iter().map(|part| Tensors::read(part, &self.column)).collect::<Result<Vec<_>>>()?;
        let pieces = parts.iter().map(|tensors| Piece { tensors, fill: &self.fill, rows: 0..tensors.rows().len });
        Dense::new(self.collate.run(&[pieces.collect()])?)
    }

    fn each_row(&self, array: &ArrayRef) -> Result<Vec<Option<Dense>>> {
        let tensors = Tensors::read(array, &self.column)?;
        let one = |row| {
            let mut dense = Dense::new(self.collate.run(&[vec![Piece {
                tensors: &tensors,
                fill: &self.fill,
                rows: row..row + 1,
            }]])?)?;
            dense.shape.remove(0);
            Ok(dense)
        };
        (0..array.len()).map(|row| array.is_valid(row).then(|| one(row)).transpose()).collect()
    }
}

/// How a column appears in a batch.
pub enum Format {
    Array(Box<Stack>),
    Dict(Vec<(String, Format)>),
    /// A Python list, with an object for each row.
    List(Field),
}

/// A column of a batch, complete but for the part that needs the GIL.
pub enum Value {
    Array(Dense),
    Dict(Vec<(String, Value)>),
    List(Vec<Objects>),
}

impl Format {
    pub fn of_batch(schema: &Schema, padding: &Padding) -> Result<Self> {
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        if let Some(unknown) = padding.fills.keys().find(|name| !names().any(|known| known == *name)) {
            bail!("pad_value names '{unknown}', but there is no such column{}", suggestion(unknown, names()));
        }
        Self::of_fields(schema.fields(), |field| {
            let fill = padding.fills.get(field.name()).or(padding.fill.as_ref());
            Self::of(field, fill, padding.side)
                .map_err(|error| error.context(format_args!("column '{}'", field.name())))
        })
    }

    fn of_fields(fields: &Fields, format: impl Fn(&Field) -> Result<Self>) -> Result<Self> {
        let mut entries: Vec<(String, Self)> = Vec::new();
        for field in fields {
            if entries.iter().any(|(name, _)| name == field.name()) {
                bail!("two columns are called '{}', and a batch is a dict; rename one with AS", field.name());
            }
            entries.push((field.name().clone(), format(field)?));
        }
        Ok(Self::Dict(entries))
    }

    fn of(field: &Field, fill: Option<&String>, side: Side) -> Result<Self> {
        let column =
            if field.data_type().is_nested() { ColumnType::declared(field) } else { ColumnType::inferred(field) }?;
        match (column, field.data_type()) {
            (Some(column), _) => Ok(Self::Array(Box::new(Stack::new(column, fill, side)?))),
            (None, DataType::Struct(fields)) => Self::of_fields(fields, |field| {
                Self::of(field, fill, side).map_err(|error| error.in_field(field.name()))
            }),
            (None, _) => Ok(Self::List(field.clone())),
        }
    }

    /// The value of the rows of `parts`, one part after another.
    pub fn apply(&self, parts: &[ArrayRef]) -> Result<Value> {
        Ok(match self {
            Self::Array(stack) => Value::Array(stack.batch(parts)?),
            Self::List(field) => {
                Value::List(parts.iter().map(|part| Objects::new(field, part)).collect::<Result<_>>()?)
            }
            Self::Dict(entries) => {
                let entry = |(index, (name, format)): (usize, &(String, Self))| {
                    let parts = parts
                        .iter()
                        .map(|part| with_nulls(part.as_struct().column(index), part.nulls()))
                        .collect::<Result<Vec<_>>>()?;
                    Ok((name.clone(), format.apply(&parts).map_err(|error| error.context(format_args!("'{name}'")))?))
                };
                Value::Dict(entries.iter().enumerate().map(entry).collect::<Result<_>>()?)
            }
        })
    }
}

impl Value {
    pub fn into_python<'py>(self, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Array(dense) => dense.into_python(wrap),
            Self::Dict(entries) => {
                let dict = PyDict::new(wrap.py());
                for (name, value) in entries {
                    dict.set_item(name, value.into_python(wrap)?)?;
                }
                Ok(dict.into_any())
            }
            Self::List(parts) => {
                let parts = parts.into_iter().map(|part| part.into_python(wrap)).collect::<PyResult<Vec<_>>>()?;
                Ok(PyList::new(wrap.py(), parts.concat())?.into_any())
            }
        }
    }
}

/// Rows that become one Python object each. Tensors inside them are arrays of their own, without padding.
pub enum Objects {
    Arrays(Vec<Option<Dense>>),
    Dicts(Vec<(String, Objects)>, usize, Option<NullBuffer>),
    Lists(Lists, Box<Objects>),
    Maps(Lists, Box<[Objects; 2]>),
    Plain(ArrayRef),
}

impl Objects {
    fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        if let Some(column) = ColumnType::declared(field)? {
            return Ok(Self::Arrays(Stack::new(column, None, Side::Right)?.each_row(array)?));
        }
        Ok(match (field.data_type(), children(field.data_type()), Lists::of(array)) {
            (DataType::Struct(fields), ..) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let entries = columns.map(|(field, column)| {
                    Ok((field.name().clone(), Self::new(field, &with_nulls(column, array.nulls())?)?))
                });
                Self::Dicts(entries.collect::<Result<_>>()?, array.len(), array.nulls().cloned())
            }
            (DataType::Map(..), [entries], Some(lists)) => {
                let (fields, columns) = (children(entries.data_type()), lists.used_values());
                let part = |index: usize| Self::new(&fields[index], columns.as_struct().column(index));
                Self::Maps(lists.clone(), Box::new([part(0)?, part(1)?]))
            }
            (_, [item], Some(lists)) => Self::Lists(lists.clone(), Box::new(Self::new(item, &lists.used_values())?)),
            _ => Self::Plain(array.clone()),
        })
    }

    fn into_python<'py>(self, wrap: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = wrap.py();
        let none = || Ok(py.None().into_bound(py));
        let each_list = |lists: &Lists, build: &dyn Fn(std::ops::Range<usize>) -> PyResult<Bound<'py, PyAny>>| {
            let items = |row| lists.start(row) - lists.start(0)..lists.start(row + 1) - lists.start(0);
            (0..lists.len).map(|row| if lists.is_valid(row) { build(items(row)) } else { none() }).collect()
        };
        let dict = |entries: &mut dyn Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>| {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(key, value)?;
            }
            Ok(dict.into_any())
        };
        match self {
            Self::Arrays(rows) => {
                rows.into_iter().map(|row| row.map_or_else(none, |dense| dense.into_python(wrap))).collect()
            }
            Self::Plain(array) => array.to_data().to_pyarrow(py)?.call_method0("to_pylist")?.extract(),
            Self::Lists(lists, items) => {
                let items = items.into_python(wrap)?;
                each_list(&lists, &|range| Ok(PyList::new(py, &items[range])?.into_any()))
            }
            Self::Maps(lists, parts) => {
                let [keys, values] = *parts;
                let (keys, values) = (keys.into_python(wrap)?, values.into_python(wrap)?);
                each_list(&lists, &|range| dict(&mut range.map(|entry| (keys[entry].clone(), values[entry].clone()))))
            }
            Self::Dicts(entries, len, nulls) => {
                let entries = entries
                    .into_iter()
                    .map(|(name, values)| Ok((name.into_pyobject(py)?.into_any(), values.into_python(wrap)?)));
                let entries = entries.collect::<PyResult<Vec<_>>>()?;
                let row = |row: usize| match &nulls {
                    Some(nulls) if nulls.is_null(row) => none(),
                    _ => dict(&mut entries.iter().map(|(name, values)| (name.clone(), values[row].clone()))),
                };
                (0..len).map(row).collect()
            }
        }
    }
}
