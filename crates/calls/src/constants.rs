//! Constants as arrays of one row, with the types that SQL gives its literals.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, NullArray, StringArray, StructArray};
use arrow::array::{UInt64Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use tensql_core::column::list_of;
use tensql_core::types::Constant;
use tensql_core::{Result, fault};

/// One row for each value, in a type that holds them all.
pub fn to_array(values: &[&Constant]) -> Result<ArrayRef> {
    let Some(first) = values.iter().find(|value| ***value != Constant::Null) else {
        return Ok(Arc::new(NullArray::new(values.len())));
    };
    let has_floats = values.iter().any(|value| matches!(value, Constant::Float(_)));
    match first {
        Constant::Null | Constant::Bool(_) => {
            column::<BooleanArray, _>(values, |value| if let Constant::Bool(flag) = value { Some(*flag) } else { None })
        }
        Constant::Text(_) => column::<StringArray, _>(values, |value| value.as_text().ok()),
        Constant::Int(_) if !has_floats => column::<Int64Array, _>(values, |value| value.as_int().ok()).or_else(|_| {
            column::<UInt64Array, _>(
                values,
                |value| if let Constant::Int(n) = value { (*n).try_into().ok() } else { None },
            )
        }),
        Constant::Int(_) | Constant::Float(_) => column::<Float64Array, _>(values, |value| value.as_float().ok()),
        Constant::Time(_) | Constant::Duration(_) => Err(fault!("{first} comes as an array, and not as a literal")),
        Constant::List(_) => lists(values),
        Constant::Struct(entries) => structs(values, entries),
    }
}

/// What `read` makes of each value that is not null.
fn each<'a, T>(values: &[&'a Constant], read: impl Fn(&'a Constant) -> Option<T>) -> Result<Vec<Option<T>>> {
    let one = |value: &&'a Constant| match value {
        Constant::Null => Ok(None),
        value => read(value).map(Some).ok_or_else(|| fault!("no one type holds {value} and the values beside it")),
    };
    values.iter().map(one).collect()
}

fn column<'a, A, T>(values: &[&'a Constant], read: impl Fn(&'a Constant) -> Option<T>) -> Result<ArrayRef>
where
    A: arrow::array::Array + From<Vec<Option<T>>> + 'static,
{
    Ok(Arc::new(A::from(each(values, read)?)))
}

fn lists(values: &[&Constant]) -> Result<ArrayRef> {
    let lists = each(values, |value| if let Constant::List(items) = value { Some(items) } else { None })?;
    let items = to_array(&lists.iter().flatten().copied().flatten().collect::<Vec<_>>())?;
    let ends = lists.iter().scan(0, |end, list| {
        *end += list.map_or(0, Vec::len);
        Some(*end)
    });
    let (kind, nulls) = (DataType::new_list(items.data_type().clone(), true), lists.iter().map(Option::is_some));
    list_of(&kind, std::iter::once(0).chain(ends), items, Some(nulls.collect()))
}

fn structs(values: &[&Constant], like: &[(String, Constant)]) -> Result<ArrayRef> {
    let rows = each(values, |value| match value {
        Constant::Struct(entries) if entries.iter().map(|entry| &entry.0).eq(like.iter().map(|entry| &entry.0)) => {
            Some(entries)
        }
        _ => None,
    })?;
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, (name, _)) in like.iter().enumerate() {
        let column =
            to_array(&rows.iter().map(|row| row.map_or(&Constant::Null, |row| &row[index].1)).collect::<Vec<_>>())?;
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(column);
    }
    let nulls = Some(rows.iter().map(Option::is_some).collect());
    Ok(Arc::new(StructArray::try_new_with_length(fields.into(), columns, nulls, rows.len())?))
}

/// An array of `rows` rows, from one that has as many or is a constant.
pub fn repeated(array: ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(match rows {
        _ if array.len() == rows => array,
        0 => new_null_array(array.data_type(), 0),
        _ => take(&array, &UInt64Array::from_value(0, rows), None)?,
    })
}
