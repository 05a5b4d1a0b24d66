//! Rows as one Python object each.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field};
use arrow_pyarrow::ToPyArrow;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tensql_core::Result;
use tensql_core::column::{Lists, check_distinct, with_nulls};
use tensql_core::eval::Side;
use tensql_core::types::{ColumnType, children};

use crate::block::Dense;
use crate::stack::Stack;

/// Tensors and numbers are arrays of their own, without padding. A map's keys and a plain list's items stay plain.
pub enum Objects {
    Arrays(Vec<Option<Dense>>),
    Dicts(Vec<(String, Objects)>, usize, Option<NullBuffer>),
    Lists(Lists, Box<Objects>),
    Maps(Lists, Box<[Objects; 2]>),
    Plain(ArrayRef),
}

impl Objects {
    /// The rows of some arrays. Plain values are joined first, because each array of them costs a call of pyarrow.
    pub fn of_parts(field: &Field, parts: &[ArrayRef]) -> Result<Vec<Self>> {
        if parts.len() > 1 && !ColumnType::occurs_in(field) {
            return Ok(vec![Self::new(field, &concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)?]);
        }
        parts.iter().map(|part| Self::new(field, part)).collect()
    }

    pub fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        if let Some(column) = ColumnType::stacked(field)? {
            return Ok(Self::Arrays(Stack::new(column, None, Side::Right)?.each_row(array)?));
        }
        Ok(match (field.data_type(), children(field.data_type()), Lists::of(array)) {
            (DataType::Struct(fields), ..) => {
                check_distinct(fields)?;
                let columns = fields.iter().zip(array.as_struct().columns());
                let entries = columns.map(|(field, column)| {
                    Ok((field.name().clone(), Self::new(field, &with_nulls(column, array.nulls())?)?))
                });
                Self::Dicts(entries.collect::<Result<_>>()?, array.len(), array.nulls().cloned())
            }
            (DataType::Map(..), [entries], Some(lists)) => {
                let (fields, columns) = (children(entries.data_type()), lists.used_values());
                let (keys, values) = (columns.as_struct().column(0), columns.as_struct().column(1));
                Self::Maps(lists.clone(), Box::new([Self::Plain(keys.clone()), Self::new(&fields[1], values)?]))
            }
            (_, [item], Some(lists)) if item.data_type().is_nested() => {
                Self::Lists(lists.clone(), Box::new(Self::new(item, &lists.used_values())?))
            }
            _ => Self::Plain(array.clone()),
        })
    }

    pub fn into_python<'py>(self, wrap: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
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
