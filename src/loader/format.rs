//! Turns rows into what a batch holds: padded arrays, dicts and lists.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use tensql_core::column::{Tensors, check_distinct, with_nulls};
use tensql_core::eval::{Chain, Side};
use tensql_core::types::{ColumnType, Constant, DType, Dim};
use tensql_core::{Result, bail, suggestion};

use super::objects::Objects;
use super::options::BatchOptions;
use super::stack::{Dense, Stack};

/// How a column appears in a batch.
pub enum Format {
    Array(Box<Stack>),
    /// Stacks what the chain makes of each tensor: `true`, over the dimensions whose sizes differ by row.
    Mask(Box<(Stack, Chain)>),
    /// Each entry has its name, and the position of the field that it is made from.
    Dict(Vec<(String, usize, Format)>),
    /// A list, with a value for each row.
    List(Field),
}

/// A column that is ready to have batches cut from it.
pub enum Loaded {
    Tensors(Tensors),
    /// Only the rows that a batch takes are made dense.
    Sparse(ArrayRef),
    Fields(Vec<Loaded>),
    Plain(ArrayRef),
}

const OTHER: &str = "a column was loaded by another format";

impl Loaded {
    pub fn tensors(array: &ArrayRef, column: &ColumnType) -> Result<Self> {
        if column.is_sparse { Ok(Self::Sparse(array.clone())) } else { Tensors::read(array, column).map(Self::Tensors) }
    }

    pub fn field(&self, index: usize) -> &Self {
        if let Self::Fields(fields) = self { &fields[index] } else { unreachable!("{OTHER}") }
    }

    /// Tensors that have these rows, and where.
    pub fn rows(&self, rows: Range<usize>, column: &ColumnType) -> Result<(Cow<'_, Tensors>, Range<usize>)> {
        match self {
            Self::Tensors(tensors) => Ok((Cow::Borrowed(tensors), rows)),
            Self::Sparse(array) => {
                Ok((Cow::Owned(Tensors::read(&array.slice(rows.start, rows.len()), column)?), 0..rows.len()))
            }
            _ => unreachable!("{OTHER}"),
        }
    }
}

/// A column of a batch, or all of them.
pub enum Value {
    /// Tensors or numbers, along a first axis for the rows.
    Array(Dense),
    /// The columns of a batch, or the fields of a struct.
    Dict(Vec<(String, Value)>),
    /// Any other rows, one run after another.
    List(Vec<Objects>),
    /// The same, with this many rows for each sample.
    Sequences(Vec<Objects>, usize),
}

impl Value {
    /// With each run of this many rows as one sample.
    pub(super) fn in_sequences(self, rows: usize) -> Self {
        match self {
            Self::Array(Dense { tensors, shape }) => {
                Self::Array(Dense { tensors, shape: [&[shape[0] / rows, rows], &shape[1..]].concat() })
            }
            Self::Dict(entries) => {
                Self::Dict(entries.into_iter().map(|(name, value)| (name, value.in_sequences(rows))).collect())
            }
            Self::List(parts) | Self::Sequences(parts, _) => Self::Sequences(parts, rows),
        }
    }
}

impl Format {
    pub fn of_batch(schema: &Schema, options: &BatchOptions) -> Result<Self> {
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        if let Some(unknown) = options.pad_values.keys().find(|name| !names().any(|known| known == *name)) {
            bail!("pad_value names '{unknown}', but there is no such column{}", suggestion(unknown, names()));
        }
        Self::of_fields(schema.fields(), options, |field| {
            let fill = options.pad_values.get(field.name()).or(options.pad_value.as_ref()).map(|fill| &fill.0);
            Self::of(field, fill, options).map_err(|error| error.context(format_args!("column '{}'", field.name())))
        })
    }

    fn of_fields(fields: &Fields, options: &BatchOptions, format: impl Fn(&Field) -> Result<Self>) -> Result<Self> {
        check_distinct(fields)?;
        let mut entries = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            entries.push((field.name().clone(), index, format(field)?));
            if let Some(column) =
                ColumnType::stacked(field)?.filter(|column| options.masks && column.tensor.fixed_shape().is_none())
            {
                let name = format!("{}_mask", field.name());
                if fields.find(&name).is_some() {
                    bail!("masks would add '{name}', but that name is taken; rename it with AS");
                }
                entries.push((name, index, Self::mask(column, options.side())?));
            }
        }
        Ok(Self::Dict(entries))
    }

    fn mask(column: ColumnType, side: Side) -> Result<Self> {
        let mut mask = Chain::scalar(&Constant::Bool(true), DType::Bool)?;
        for (axis, _) in column.tensor.dims().iter().enumerate().filter(|(_, dim)| dim.size.is_none()) {
            let place = mask.tensor.rank();
            mask = mask.repeat(place, Dim::default(), Chain::input(0, column.clone()).size(axis))?;
        }
        Ok(Self::Mask(Box::new((Stack::new(mask.tensor.clone().into(), None, side)?, mask))))
    }

    fn of(field: &Field, fill: Option<&Constant>, options: &BatchOptions) -> Result<Self> {
        match (ColumnType::stacked(field)?, field.data_type()) {
            (Some(column), _) => Ok(Self::Array(Box::new(Stack::new(column, fill, options.side())?))),
            (None, DataType::Struct(fields)) => Self::of_fields(fields, options, |field| {
                Self::of(field, fill, options).map_err(|error| error.in_field(field.name()))
            }),
            (None, _) => Ok(Self::List(field.clone())),
        }
    }

    /// Reads a column once, for all the batches that have rows of it.
    pub fn load(&self, array: &ArrayRef) -> Result<Loaded> {
        Ok(match self {
            Self::Array(stack) => Loaded::tensors(array, &stack.column)?,
            Self::Mask(mask) => Loaded::Tensors(mask.1.run(std::slice::from_ref(array))?),
            Self::List(_) => Loaded::Plain(array.clone()),
            Self::Dict(entries) => {
                let entry = |(name, index, format): &(String, usize, Self)| {
                    format
                        .load(&with_nulls(array.as_struct().column(*index), array.nulls())?)
                        .map_err(|error| error.context(format_args!("'{name}'")))
                };
                Loaded::Fields(entries.iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }

    /// The value of some rows of columns that this format loaded, one part after another.
    pub fn apply(&self, parts: &[(&Loaded, Range<usize>)]) -> Result<Value> {
        let stacked = |stack: &Stack| {
            let parts = parts.iter().map(|(loaded, rows)| loaded.rows(rows.clone(), &stack.column));
            stack.batch(parts.collect::<Result<Vec<_>>>()?.iter().map(|(tensors, rows)| (&**tensors, rows.clone())))
        };
        Ok(match self {
            Self::Array(stack) => Value::Array(stacked(stack)?),
            Self::Mask(mask) => Value::Array(stacked(&mask.0)?),
            Self::List(field) => {
                let slices = parts.iter().map(|(loaded, rows)| match loaded {
                    Loaded::Plain(array) => array.slice(rows.start, rows.len()),
                    _ => unreachable!("{OTHER}"),
                });
                Value::List(Objects::of_parts(field, &slices.collect::<Vec<_>>())?)
            }
            Self::Dict(entries) => {
                let entry = |(index, (name, _, format)): (usize, &(String, usize, Self))| {
                    let parts = parts.iter().map(|(loaded, rows)| (loaded.field(index), rows.clone()));
                    Ok((
                        name.clone(),
                        format
                            .apply(&parts.collect::<Vec<_>>())
                            .map_err(|error| error.context(format_args!("'{name}'")))?,
                    ))
                };
                Value::Dict(entries.iter().enumerate().map(entry).collect::<Result<_>>()?)
            }
        })
    }
}
