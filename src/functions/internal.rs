//! Functions that the rules put into plans, and that users cannot call.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use tensql_core::column::{Lists, Rewrite, list_of, row_count};
use tensql_core::eval::{Split, convert, export, import};
use tensql_core::ops::Bound;
use tensql_core::types::{ColumnType, Compact, Coords, Dim, children, describe};
use tensql_core::{Result, bail, fault};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Internal {
    /// Canonical tensors to tagged ones.
    Import,
    /// Tagged tensors to canonical ones, for a reader that takes these forms.
    Export(Compact),
    /// Each tensor to the type at the same place in this one.
    Convert(DataType),
    /// Floats with one zero and one NaN.
    Comparable,
    /// The same values in buffers of their own, which start with the first row.
    Copied,
    /// For `unbatch`: the list of a dimension's indices, from all the columns named, which have it.
    Indices { dim: String, columns: Vec<String> },
    /// For `unbatch`: the list of a column's parts along a dimension, in the order of its keys, given its indices.
    Parts(Dim),
    /// For `unbatch`: the coordinate at an index.
    Coordinate(Coords),
}

impl Internal {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Import => "tensql_import",
            Self::Export(_) => "tensql_export",
            Self::Convert(_) => "tensql_convert",
            Self::Comparable => "tensql_comparable",
            Self::Copied => "tensql_copy",
            Self::Indices { .. } => "unbatch_indices",
            Self::Parts(_) => "unbatch_parts",
            Self::Coordinate(_) => "unbatch_coordinate",
        }
    }

    /// What a message about the data starts with.
    pub fn context(&self, fields: &[FieldRef]) -> String {
        match self {
            Self::Indices { .. } | Self::Parts(_) | Self::Coordinate(_) => "unbatch".to_owned(),
            _ => format!("column '{}'", fields[0].name()),
        }
    }

    pub fn bind(&self, fields: &[FieldRef]) -> Result<Bound> {
        let split = |field: &FieldRef, dim, mut keys| {
            Split::plan(field, dim, &mut keys)?.ok_or_else(|| fault!("{} has no dimension '{dim}'", describe(field)))
        };
        match self {
            Self::Import => Ok(import(&fields[0]).map_err(|error| error.context(self.context(fields)))?.into()),
            Self::Export(taken) => Ok(export(&fields[0], *taken)?.into()),
            Self::Convert(target) => Ok(convert_all(&fields[0], target)?.into()),
            Self::Comparable => Ok(super::comparable::plan(&fields[0])?.into()),
            Self::Copied => Ok(Rewrite::new(fields[0].as_ref().clone(), super::owned).into()),
            Self::Indices { dim, columns } => {
                let splits = fields.iter().map(|field| split(field, dim, Dim::default())).collect::<Result<_>>()?;
                Ok(indices(dim.clone(), columns.clone(), splits))
            }
            Self::Parts(dim) => Ok(parts(split(&fields[0], dim.name.as_deref().unwrap_or_default(), dim.clone())?)),
            Self::Coordinate(coords) => {
                let values = coords.to_array();
                Ok(Bound::new(values.data_type().clone(), move |inputs| {
                    Ok(arrow::compute::take(&values, &inputs[0], None)?)
                }))
            }
        }
    }
}

/// Converts each tensor in `field` to the type that `target` has in its place. Whatever else differs is left.
pub(crate) fn convert_all(field: &FieldRef, target: &DataType) -> Result<Rewrite> {
    let wanted = Arc::new(Field::new(field.name(), target.clone(), true));
    let clash = || fault!("cannot mix {} with {}", describe(&wanted), describe(field));
    if field.data_type() == target || !(ColumnType::occurs_in(field) || ColumnType::occurs_in(&wanted)) {
        return Ok(Rewrite::unchanged(field));
    }
    if field.data_type().is_null() {
        let target = target.clone();
        return Ok(Rewrite::new(wanted.as_ref().clone(), move |array| Ok(new_null_array(&target, array.len()))));
    }
    if let Some(column) = ColumnType::from_tag(target)? {
        // DataFusion found the two a common storage under one side's tag, which means that they differ.
        if column.tagged() != *target {
            bail!(
                "cannot mix {} with a value of another type here, such as {}; give both one type first",
                describe(field),
                column.tensor
            );
        }
        return convert(field, &column);
    }
    if ColumnType::declared(field)?.is_some() {
        return Err(clash());
    }
    match (field.data_type(), target, children(field.data_type()), children(target)) {
        (DataType::Struct(fields), DataType::Struct(targets), ..) => {
            let part =
                |field: &FieldRef| convert_all(field, targets.find(field.name()).ok_or_else(clash)?.1.data_type());
            Ok(Rewrite::of_struct(field, fields.iter().map(part).collect::<Result<_>>()?))
        }
        (DataType::Struct(_), ..) | (_, DataType::Struct(_), ..) => Err(clash()),
        (_, _, [item], [target]) => Ok(Rewrite::of_list(field, convert_all(item, target.data_type())?)),
        _ => Err(clash()),
    }
}

/// Gives each row that a constant stands for.
fn for_rows(array: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if array.len() == rows {
        return Ok(array.clone());
    }
    Ok(arrow::compute::take(array, &arrow::array::UInt32Array::from_value(0, rows), None)?)
}

fn indices(dim: String, columns: Vec<String>, splits: Vec<Split>) -> Bound {
    let output = DataType::new_list(DataType::Int64, true);
    Bound::new(output.clone(), move |inputs| {
        let mut sizes: Vec<Option<(usize, &str)>> = vec![None; row_count(inputs)];
        for ((split, column), input) in splits.iter().zip(&columns).zip(inputs) {
            split.sizes(&for_rows(input, sizes.len())?, &mut |row, size| match *sizes[row]
                .get_or_insert((size, column))
            {
                (known, first) if known != size => {
                    bail!("'{dim}' has size {known} in column '{first}' and {size} in column '{column}'")
                }
                _ => Ok(()),
            })?;
        }
        let (mut indices, mut offsets) = (Vec::new(), vec![0]);
        for size in &sizes {
            indices.extend(0..size.map_or(0, |(size, _)| size as i64));
            offsets.push(indices.len());
        }
        list_of(
            &output,
            offsets.into_iter(),
            Arc::new(Int64Array::from(indices)),
            Some(sizes.iter().map(Option::is_some).collect()),
        )
    })
}

fn parts(split: Split) -> Bound {
    let output = DataType::new_list(split.field.data_type().clone(), true);
    Bound::new(output.clone(), move |inputs| {
        let rows = row_count(inputs);
        let indices = Lists::expect(&for_rows(&inputs[1], rows)?)?;
        let picks: Vec<_> =
            (0..rows).flat_map(|row| (0..indices.range(row).len()).map(move |index| (row, index))).collect();
        list_of(
            &output,
            indices.used_offsets(),
            split.pick(&for_rows(&inputs[0], rows)?, &picks)?,
            indices.nulls.clone(),
        )
    })
}
