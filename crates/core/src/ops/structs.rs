//! Reads the fields of structs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::{Args, Bound};
use crate::column::{Lists, Rewrite, list_of, with_nulls};
use crate::eval::convert;
use crate::types::{ColumnType, describe};
use crate::{Result, bail, fault, suggestion};

ops! {
    /// A list of `{name, value}` for `unnest`, with one entry for each field of a struct. The fields must have one
    /// type, but for the sizes and order of their dimensions.
    field_rows(s: Data) = Scalar(field_rows),
    is [Fields],
    methods [field_rows()],
    example "field_rows({a: 1, b: 2})" => "[{name: a, value: 1}, {name: b, value: 2}]";

    /// The nested field at a dotted path, whose names may themselves hold dots. `default` is the result if the
    /// struct has no such field.
    field_at(s: Data, path: Constant; default: Data) = Scalar(field_at),
    is [Fields],
    methods [field_at(path), field_at_or(path, default)],
    example "field_at({acts: {'blocks.1.mlp': 7}}, 'acts.blocks.1.mlp')" => "7";
}

/// The fields of a struct that is not a tensor's storage.
pub(super) fn struct_fields(field: &Field) -> Result<Option<&Fields>> {
    Ok(match field.data_type() {
        DataType::Struct(fields) if ColumnType::declared(field)?.is_none() => Some(fields),
        _ => None,
    })
}

/// The field at these positions, null wherever a struct above it is.
pub(super) fn field_along(array: &ArrayRef, path: &[usize]) -> Result<ArrayRef> {
    path.iter()
        .try_fold(array.clone(), |array, &position| with_nulls(array.as_struct().column(position), array.nulls()))
}

/// One type for the values of all these fields, and each field's conversion to it.
pub(super) fn unify(fields: &[FieldRef]) -> Result<(DataType, Vec<Rewrite>)> {
    let first = fields.first().ok_or_else(|| fault!("the struct has no fields"))?;
    let declared = fields.iter().map(|field| ColumnType::declared(field)).collect::<Result<Vec<_>>>()?;
    if let Some(columns) = declared.into_iter().collect::<Option<Vec<_>>>() {
        let common = columns[1..].iter().try_fold(columns[0].clone(), |common, column| common.common(column))?;
        return Ok((common.tagged(), fields.iter().map(|field| convert(field, &common)).collect::<Result<_>>()?));
    }
    if let Some(other) = fields.iter().find(|field| field.data_type() != first.data_type()) {
        bail!("'{}' is {} but '{}' is {}", first.name(), describe(first), other.name(), describe(other));
    }
    Ok((first.data_type().clone(), fields.iter().map(Rewrite::unchanged).collect()))
}

/// For each row, the items of its list in every part, one part after another.
pub(super) fn merge_lists(parts: &[Lists], kind: &DataType, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    let (mut items, mut offsets) = (Vec::new(), vec![0]);
    for row in 0..parts[0].len {
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| part.is_valid(row)) {
            items.extend(part.range(row).map(|item| (index, item)));
        }
        offsets.push(items.len());
    }
    let values: Vec<_> = parts.iter().map(|part| part.values.as_ref()).collect();
    list_of(kind, offsets.into_iter(), interleave(&values, &items)?, nulls.cloned())
}

fn field_rows(args: &Args) -> Result<Bound> {
    let fields = struct_fields(args.field(0))?
        .ok_or_else(|| fault!("expected a struct, got {}", describe(args.field(0))))?
        .clone();
    let (value, conversions) = unify(&fields)?;
    let entry = Fields::from(vec![Field::new("name", DataType::Utf8, true), Field::new("value", value, true)]);
    let output = DataType::new_list(DataType::Struct(entry.clone()), true);
    Ok(Bound::new(output.clone(), move |inputs| {
        let (rows, nulls) = (inputs[0].len(), inputs[0].nulls());
        let mut parts = Vec::new();
        for (position, (field, conversion)) in fields.iter().zip(&conversions).enumerate() {
            let names = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(field.name(), rows)));
            let entries = StructArray::try_new(
                entry.clone(),
                vec![names, conversion.apply(&field_along(&inputs[0], &[position])?)?],
                None,
            )?;
            parts.push(Lists::expect(&list_of(&output, 0..=rows, Arc::new(entries), nulls.cloned())?)?);
        }
        merge_lists(&parts, &output, nulls)
    }))
}

/// Every field below `field`: its dotted path, the positions that lead to it, and itself.
pub(super) fn nested_fields(field: &Field) -> Result<Vec<(String, Vec<usize>, FieldRef)>> {
    let mut found = Vec::new();
    for (position, child) in struct_fields(field)?.into_iter().flatten().enumerate() {
        found.push((child.name().clone(), vec![position], child.clone()));
        for (name, path, inner) in nested_fields(child)? {
            found.push((format!("{}.{name}", child.name()), [&[position], &path[..]].concat(), inner));
        }
    }
    Ok(found)
}

fn field_at(args: &Args) -> Result<Bound> {
    let wanted = args.constant(1).as_text()?;
    let fields = nested_fields(args.field(0))?;
    match fields.iter().filter(|(name, ..)| name == wanted).collect::<Vec<_>>()[..] {
        [(_, path, field)] => {
            let path = path.clone();
            Ok(Rewrite::new(field.as_ref().clone(), move |array| field_along(array, &path)).into())
        }
        [] if args.has(2) => Ok(Bound::new(args.field(2).data_type().clone(), |inputs| Ok(inputs[2].clone()))),
        [] => {
            let hint = suggestion(wanted, fields.iter().map(|(name, ..)| name.as_str()));
            bail!("no field '{wanted}' in {}{hint}", describe(args.field(0)))
        }
        _ => bail!("the path '{wanted}' leads to more than one field; use s['outer']['inner']"),
    }
}
