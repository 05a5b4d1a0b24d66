//! The loader's values as Python's dicts, lists and arrays.

use arrow::array::Array;
use arrow_pyarrow::ToPyArrow;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tensql::internal::{Objects, Value};
use tensql_core::column::Lists;

use crate::block::python_array;

pub fn python_value<'py>(value: Value, wrap: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Array(dense) => python_array(dense, wrap),
        Value::Dict(entries) => {
            let dict = PyDict::new(wrap.py());
            for (name, value) in entries {
                dict.set_item(name, python_value(value, wrap)?)?;
            }
            Ok(dict.into_any())
        }
        Value::List(parts) => {
            let parts = parts.into_iter().map(|part| python_rows(part, wrap)).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(wrap.py(), parts.concat())?.into_any())
        }
        Value::Sequences(parts, rows) => {
            let parts = parts.into_iter().map(|part| python_rows(part, wrap)).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(wrap.py(), parts.concat().chunks(rows))?.into_any())
        }
    }
}

/// An object for each row.
pub fn python_rows<'py>(objects: Objects, wrap: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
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
    match objects {
        Objects::Arrays(rows) => {
            rows.into_iter().map(|row| row.map_or_else(none, |dense| python_array(dense, wrap))).collect()
        }
        Objects::Plain(array) => array.to_data().to_pyarrow(py)?.call_method0("to_pylist")?.extract(),
        Objects::Lists(lists, items) => {
            let items = python_rows(*items, wrap)?;
            each_list(&lists, &|range| Ok(PyList::new(py, &items[range])?.into_any()))
        }
        Objects::Maps(lists, parts) => {
            let [keys, values] = *parts;
            let (keys, values) = (python_rows(keys, wrap)?, python_rows(values, wrap)?);
            each_list(&lists, &|range| dict(&mut range.map(|entry| (keys[entry].clone(), values[entry].clone()))))
        }
        Objects::Dicts(entries, len, nulls) => {
            let entries = entries
                .into_iter()
                .map(|(name, values)| Ok((name.into_pyobject(py)?.into_any(), python_rows(values, wrap)?)));
            let entries = entries.collect::<PyResult<Vec<_>>>()?;
            let row = |row: usize| match &nulls {
                Some(nulls) if nulls.is_null(row) => none(),
                _ => dict(&mut entries.iter().map(|(name, values)| (name.clone(), values[row].clone()))),
            };
            (0..len).map(row).collect()
        }
    }
}
