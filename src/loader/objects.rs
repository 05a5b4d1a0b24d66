//! Rows as one value each.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field};
use tensql_core::Result;
use tensql_core::column::{Lists, check_distinct, with_nulls};
use tensql_core::eval::Side;
use tensql_core::types::{ColumnType, children};

use super::stack::{Dense, Stack};

/// Tensors and numbers are arrays of their own, without padding. A map's keys and a plain list's items stay plain.
pub enum Objects {
    /// `None` is a null row.
    Arrays(Vec<Option<Dense>>),
    /// The fields, the number of rows, and which are null.
    Dicts(Vec<(String, Objects)>, usize, Option<NullBuffer>),
    /// The items that the lists use.
    Lists(Lists, Box<Objects>),
    /// The keys and the values that the maps use.
    Maps(Lists, Box<[Objects; 2]>),
    /// Values that hold no tensor.
    Plain(ArrayRef),
}

impl Objects {
    /// The rows of some arrays. Plain values are joined first, because each array of them costs a call of pyarrow.
    pub(super) fn of_parts(field: &Field, parts: &[ArrayRef]) -> Result<Vec<Self>> {
        if parts.len() > 1 && !ColumnType::occurs_in(field) {
            return Ok(vec![Self::new(field, &concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)?]);
        }
        parts.iter().map(|part| Self::new(field, part)).collect()
    }

    /// The rows of one array.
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
}
