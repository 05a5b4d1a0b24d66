//! Columns formatted without padding.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use tensql_core::Result;
use tensql_core::column::check_distinct;
use tensql_core::types::ColumnType;

use super::format::Value;
use super::objects::Objects;
use super::stack::unpadded;

/// A dict by column of the rows of at least one batch. With `stack`, a column is one array where its rows' shapes agree;
/// otherwise it is a list.
pub fn by_column(batches: &[RecordBatch], stack: bool) -> Result<Value> {
    let entry = |(index, field): (usize, &FieldRef)| {
        let value = format_column(batches, index, stack)
            .map_err(|error| error.context(format_args!("column '{}'", field.name())))?;
        Ok((field.name().clone(), value))
    };
    batches[0].schema_ref().fields().iter().enumerate().map(entry).collect::<Result<_>>().map(Value::Dict)
}

fn format_column(batches: &[RecordBatch], index: usize, stack: bool) -> Result<Value> {
    let parts: Vec<ArrayRef> = batches.iter().map(|batch| batch.column(index).clone()).collect();
    if stack && let Some(array) = unpadded(batches[0].schema_ref().field(index), &parts)? {
        return Ok(Value::Array(array));
    }
    let objects = batches.iter().zip(&parts).map(|(batch, part)| Objects::new(batch.schema_ref().field(index), part));
    Ok(Value::List(objects.collect::<Result<_>>()?))
}

/// A dict of whole columns, each of which is one array where it can be, and a dict if it is a struct without nulls.
/// `parts` are structs of these fields, and there is at least one.
pub fn whole_columns(fields: &Fields, parts: &[ArrayRef]) -> Result<Value> {
    check_distinct(fields)?;
    let column = |index: usize, field: &Field| {
        let parts: Vec<_> = parts.iter().map(|part| part.as_struct().column(index).clone()).collect();
        match (unpadded(field, &parts)?, field.data_type()) {
            (Some(array), _) => Ok(Value::Array(array)),
            (None, DataType::Struct(inner))
                if ColumnType::stacked(field)?.is_none() && parts.iter().all(|part| part.null_count() == 0) =>
            {
                whole_columns(inner, &parts)
            }
            (None, _) => Ok(Value::List(parts.iter().map(|part| Objects::new(field, part)).collect::<Result<_>>()?)),
        }
    };
    let entry = |(index, field): (usize, &FieldRef)| {
        let value = column(index, field).map_err(|error| error.context(format_args!("column '{}'", field.name())))?;
        Ok((field.name().clone(), value))
    };
    fields.iter().enumerate().map(entry).collect::<Result<_>>().map(Value::Dict)
}
