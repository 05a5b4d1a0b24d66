//! Changes chosen parts of a nested column, and keeps the structs, lists and maps around them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::{Lists, list_of, with_nulls};
use crate::types::{MAX_NESTING, children};
use crate::{Result, bail};

type Apply = Arc<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

/// Decides about one field, given the names of the struct fields that lead to it. `None` looks further inside.
type Choose<'a> = dyn FnMut(&FieldRef, &[&str]) -> Result<Option<Rewrite>> + 'a;

/// Arrow's cast, but a value that does not fit is an error and not a null.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

/// A function of one column, planned from its field.
#[derive(Clone)]
pub struct Rewrite {
    /// The field of the result.
    pub field: FieldRef,
    apply: Option<Apply>,
}

impl Rewrite {
    pub fn new(field: Field, apply: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { field: Arc::new(field), apply: Some(Arc::new(apply)) }
    }

    /// Casts a column to the type of `field`.
    pub fn cast(field: Field) -> Self {
        let to = field.data_type().clone();
        Self::new(field, move |array| cast_exactly(array, &to))
    }

    pub fn unchanged(field: &FieldRef) -> Self {
        Self { field: field.clone(), apply: None }
    }

    pub fn changes(&self) -> bool {
        self.apply.is_some()
    }

    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        self.apply.as_ref().map_or_else(|| Ok(array.clone()), |apply| apply(array))
    }

    /// This rewrite, and then `next`, which was planned for its result.
    pub fn then(self, next: Self) -> Self {
        if !self.changes() {
            return next;
        }
        Self::new(next.field.as_ref().clone(), move |array| next.apply(&self.apply(array)?))
    }

    /// Offers `field` to `choose`, and then the fields inside whatever it passes over.
    pub fn plan(field: &FieldRef, choose: &mut Choose) -> Result<Self> {
        Self::plan_at(field, &[], 0, choose)
    }

    fn plan_at(field: &FieldRef, path: &[&str], depth: usize, choose: &mut Choose) -> Result<Self> {
        if depth > MAX_NESTING {
            bail!("the column is nested more than {MAX_NESTING} deep");
        }
        if let Some(chosen) = choose(field, path)? {
            return Ok(chosen);
        }
        match (field.data_type(), children(field.data_type())) {
            (DataType::Struct(fields), _) => {
                let plan = |child: &FieldRef| {
                    let path = [path, &[child.name()]].concat();
                    Self::plan_at(child, &path, depth + 1, choose).map_err(|error| error.in_field(child.name()))
                };
                Ok(Self::of_struct(field, fields.iter().map(plan).collect::<Result<_>>()?))
            }
            (_, [item]) => Ok(Self::of_list(field, Self::plan_at(item, path, depth + 1, choose)?)),
            _ => Ok(Self::unchanged(field)),
        }
    }

    /// The rewrite of a struct, from one for each of its fields.
    pub fn of_struct(field: &FieldRef, parts: Vec<Self>) -> Self {
        if !parts.iter().any(Self::changes) {
            return Self::unchanged(field);
        }
        let fields: Fields = parts.iter().map(|part| part.field.clone()).collect();
        Self::new(field.as_ref().clone().with_data_type(DataType::Struct(fields.clone())), move |array| {
            let apply = |(part, column): (&Self, &ArrayRef)| match &part.apply {
                Some(apply) => {
                    apply(&with_nulls(column, array.nulls())?).map_err(|error| error.in_field(part.field.name()))
                }
                None => Ok(column.clone()),
            };
            let columns = parts.iter().zip(array.as_struct().columns()).map(apply).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns, array.nulls().cloned())?))
        })
    }

    /// The rewrite of a list or map, from that of its items.
    pub fn of_list(field: &FieldRef, items: Self) -> Self {
        if !items.changes() {
            return Self::unchanged(field);
        }
        let item = items.field.clone();
        let kind = match field.data_type() {
            DataType::LargeList(_) => DataType::LargeList(item),
            DataType::FixedSizeList(_, size) => DataType::FixedSizeList(item, *size),
            DataType::Map(_, sorted) => DataType::Map(item, *sorted),
            _ => DataType::List(item),
        };
        Self::new(field.as_ref().clone().with_data_type(kind.clone()), move |array| {
            let lists = Lists::expect(array)?;
            let values = items.apply(&lists.used_values()).map_err(|error| error.map_row(|item| lists.owner(item)))?;
            list_of(&kind, lists.used_offsets(), values, lists.nulls.clone())
        })
    }
}
