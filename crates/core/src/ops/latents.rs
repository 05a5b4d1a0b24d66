//! Values by latent, which stores keep as a struct of two lists: `{latents, per_latent}`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type};

use super::structs::{field_along, merge_lists, unify};
use super::{Args, Bound};
use crate::column::{Lists, Rewrite, cast_exactly, list_of, with_nulls};
use crate::eval::{Chain, Split};
use crate::types::{ColumnType, DType, children, describe, list_child};
use crate::{Result, bail, fault};

ops! {
    /// Turns each `{latents, per_latent}` struct, at any depth, into a map from latent to tensor. Unequal lengths
    /// and repeated latents are errors.
    per_latent(x: Data) = Scalar(|args| Ok(map_latents(args.field(0))?.into())),
    methods [per_latent()],
    example "per_latent({latents: [5, 9], per_latent: [[1, 2], [3, 4]]})" => "{5: int64[2] [1, 2], 9: int64[2] [3, 4]}";

    /// A list of `{hook, latent, value}` for `unnest`, from the raw or the mapped form. `hook` is the path of the
    /// struct field, joined with dots.
    per_latent_rows(x: Data) = Scalar(rows),
    is [Records],
    methods [per_latent_rows()],
    example "per_latent_rows({mlp: {latents: [5, 9], per_latent: [0.5, 1.5]}})" => "[{hook: mlp, latent: 5, value: 0.5}, {hook: mlp, latent: 9, value: 1.5}]";
}

/// A list, or a tensor taken as the list of its first dimension.
#[derive(Clone)]
struct Items {
    field: FieldRef,
    split: Option<Split>,
}

impl Items {
    fn of(field: &Field) -> Result<Option<Self>> {
        // A canonical or tagged tensor is split by copying. Plain lists, which stores have, are only unwrapped.
        Ok(match ColumnType::declared(field)? {
            Some(column) if column.tensor.rank() == 0 => None,
            Some(column) => Some(Split::of_tensor("value", column, 0))
                .map(|split| Self { field: split.field.clone(), split: Some(split) }),
            None => list_child(field.data_type()).map(|item| Self { field: item.clone(), split: None }),
        })
    }

    fn lists(&self, array: &ArrayRef) -> Result<Lists> {
        let Some(split) = &self.split else { return Lists::expect(array) };
        Lists::expect(&split.to_lists(array, &DataType::LargeList(self.field.clone()))?)
    }
}

/// A struct of exactly the fields `latents`, a list of integers, and `per_latent`, a list.
#[derive(Clone)]
pub struct LatentPair {
    name: String,
    latents: Items,
    values: Items,
}

impl LatentPair {
    pub fn of(field: &Field) -> Result<Option<Self>> {
        let DataType::Struct(fields) = field.data_type() else { return Ok(None) };
        let (2, Some((_, latents)), Some((_, values))) =
            (fields.len(), fields.find("latents"), fields.find("per_latent"))
        else {
            return Ok(None);
        };
        let latents = Items::of(latents)?
            .filter(|latents| latents.field.data_type().is_integer() || latents.field.data_type().is_null());
        Ok(latents.zip(Items::of(values)?).map(|(latents, values)| Self {
            name: field.name().clone(),
            latents,
            values,
        }))
    }

    /// The field of one latent's value.
    pub fn value_field(&self) -> FieldRef {
        Arc::new(self.values.field.as_ref().clone().with_name("value").with_nullable(true))
    }

    /// Both lists, once their lengths are found equal, and the rows in which neither is null.
    pub fn check(&self, array: &ArrayRef) -> Result<(Lists, Lists, Option<NullBuffer>)> {
        let part = |items: &Items, name| {
            let column = array.as_struct().column_by_name(name).ok_or_else(|| fault!("no field '{name}'"))?;
            items.lists(&with_nulls(column, array.nulls())?)
        };
        let (latents, values) = (part(&self.latents, "latents")?, part(&self.values, "per_latent")?);
        for row in (0..array.len()).filter(|&row| latents.is_valid(row) && values.is_valid(row)) {
            let (expected, found) = (latents.range(row).len(), values.range(row).len());
            if expected != found {
                return Err(fault!("'latents' has {expected} entries but 'per_latent' has {found}").at_row(row));
            }
        }
        let nulls = NullBuffer::union(latents.nulls.as_ref(), values.nulls.as_ref());
        Ok((latents, values, nulls))
    }

    /// The rewrite to a map, whose values go through `value`.
    pub fn into_map(self, value: Rewrite) -> Rewrite {
        let entry = Fields::from(vec![Arc::new(Field::new("key", DataType::Int64, false)), value.field.clone()]);
        let kind = DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry.clone()), false)), false);
        Rewrite::new(Field::new(&self.name, kind.clone(), true), move |array| {
            let (latents, values, nulls) = self.check(array)?;
            let count =
                |row| if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) { latents.range(row).len() } else { 0 };
            let mut offsets = vec![0];
            (0..array.len()).for_each(|row| offsets.push(offsets[row] + count(row)));
            // Items under a null row are left out, which takes a copy only if there are any.
            let entries = |lists: &Lists| match lists.used_values() {
                all if all.len() == offsets[array.len()] => Ok(all),
                _ => take(
                    &lists.values,
                    &(0..array.len())
                        .flat_map(|row| lists.range(row).take(count(row)))
                        .map(|item| item as u64)
                        .collect::<UInt64Array>(),
                    None,
                ),
            };
            let keys = cast_exactly(&entries(&latents)?, &DataType::Int64)?;
            check_keys(&keys, &offsets)?;
            let owner = |entry| offsets.partition_point(|&start| start <= entry) - 1;
            let values = value.apply(&entries(&values)?).map_err(|error| error.map_row(owner))?;
            let entries = StructArray::try_new(entry.clone(), vec![keys, values], None)?;
            list_of(&kind, offsets.iter().copied(), Arc::new(entries), nulls.clone())
        })
    }
}

fn check_keys(keys: &ArrayRef, offsets: &[usize]) -> Result<()> {
    let mut seen = HashSet::new();
    for (row, bounds) in offsets.windows(2).enumerate() {
        let keys = keys.as_primitive::<Int64Type>().slice(bounds[0], bounds[1] - bounds[0]);
        if keys.null_count() > 0 {
            return Err(fault!("a latent is null").at_row(row));
        }
        if keys.values().is_sorted_by(|a, b| a < b) {
            continue;
        }
        seen.clear();
        if let Some(repeated) = keys.values().iter().find(|&&latent| !seen.insert(latent)) {
            return Err(fault!("the latent {repeated} is repeated").at_row(row));
        }
    }
    Ok(())
}

/// Turns every pair in a column into a map, whose values are tensors where they can be.
pub(super) fn map_latents(field: &FieldRef) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, _| {
        let Some(pair) = LatentPair::of(field)? else { return Ok(None) };
        let value = match ColumnType::inferred(&pair.value_field())? {
            Some(column) => Chain::input(0, column.clone()).into_rewrite("value", column),
            None => Rewrite::unchanged(&pair.value_field()),
        };
        Ok(Some(pair.into_map(value)))
    })
}

struct Hook {
    name: Option<String>,
    /// The positions of the struct fields that lead to its map.
    path: Vec<usize>,
    value: FieldRef,
}

fn find_hooks(field: &Field, name: Option<String>, path: &[usize], hooks: &mut Vec<Hook>) {
    match field.data_type() {
        DataType::Map(entries, _) => {
            if let [key, value] = children(entries.data_type())
                && DType::from_arrow(key.data_type()).is_some_and(DType::is_integer)
            {
                hooks.push(Hook { name, path: path.to_vec(), value: value.clone() });
            }
        }
        DataType::Struct(fields) => {
            for (position, child) in fields.iter().enumerate() {
                let name =
                    name.as_ref().map_or_else(|| child.name().clone(), |outer| format!("{outer}.{}", child.name()));
                find_hooks(child, Some(name), &[path, &[position]].concat(), hooks);
            }
        }
        _ => {}
    }
}

fn rows(args: &Args) -> Result<Bound> {
    let mapped = map_latents(args.field(0))?;
    let mut hooks = Vec::new();
    find_hooks(&mapped.field, None, &[], &mut hooks);
    if hooks.is_empty() {
        bail!("no {{latents, per_latent}} struct and no map by latent in {}", describe(args.field(0)));
    }
    let (value, conversions) = unify(&hooks.iter().map(|hook| hook.value.clone()).collect::<Vec<_>>())?;
    let fields = Fields::from(vec![
        Field::new("hook", DataType::Utf8, true),
        Field::new("latent", DataType::Int64, true),
        Field::new("value", value, true),
    ]);
    let output = DataType::new_list(DataType::Struct(fields.clone()), true);
    Ok(Bound::new(output.clone(), move |inputs| {
        let maps = mapped.apply(&inputs[0])?;
        let mut parts = Vec::new();
        for (hook, conversion) in hooks.iter().zip(&conversions) {
            let lists = Lists::expect(&field_along(&maps, &hook.path)?)?;
            let entries = lists.used_values();
            let names = Arc::new(std::iter::repeat_n(hook.name.as_deref(), entries.len()).collect::<StringArray>());
            let latents = arrow::compute::cast(entries.as_struct().column(0), &DataType::Int64)?;
            let rows = StructArray::try_new(
                fields.clone(),
                vec![names, latents, conversion.apply(entries.as_struct().column(1))?],
                None,
            )?;
            parts.push(Lists::expect(&list_of(&output, lists.used_offsets(), Arc::new(rows), lists.nulls.clone())?)?);
        }
        merge_lists(&parts, &output, maps.nulls())
    }))
}
