//! Gives all the files of a table the same columns, where they differ harmlessly: in the order of columns, fields,
//! labels or coordinates, in their tensors' sizes, in how their writers spell a type, or in having no value to tell one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayData, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use tensql_core::column::{Rewrite, cast_exactly, flatten, nested_type};
use tensql_core::eval::{Chain, convert};
use tensql_core::kernels::Rounding;
use tensql_core::types::{ColumnType, DType, Dim, children, describe};
use tensql_core::{Result, bail};

use super::append::picked;
use super::columns::list_levels;
use super::shard::Shard;
use crate::files::read::{LIST_KEYS_KEY, Wanted};

pub(super) fn unify(shards: &mut [Shard]) -> Result<()> {
    let are_guesses = shards.iter().all(|shard| shard.reader.guesses_types());
    let [first, others @ ..] = &mut *shards else { return Ok(()) };
    // Each with the file that last told something of it.
    let mut fields: Vec<_> =
        first.columns.iter().map(|column| (column.field.clone(), &first.name, column.field.clone())).collect();
    for other in others {
        let (ours, theirs) = (names(&first.columns), names(&other.columns));
        if ours != theirs {
            let Some(order) = order_like(&ours, &theirs) else {
                bail!(
                    "{} has the columns {}, but {} has {}",
                    first.name,
                    ours.join(", "),
                    other.name,
                    theirs.join(", ")
                );
            };
            other.reorder(order);
        }
        let keys = |wanted: &Wanted| wanted.field.metadata().get(LIST_KEYS_KEY).cloned();
        if let Some((own, _)) = first
            .wanted
            .iter()
            .zip(&other.wanted)
            .find(|(own, theirs)| keys(own).zip(keys(theirs)).is_some_and(|(own, theirs)| own != theirs))
        {
            bail!(
                "column '{}' holds text or times, which cannot be aligned, along other coordinates in {} than in {}",
                own.field.name(),
                first.name,
                other.name
            );
        }
        for ((field, name, own), theirs) in fields.iter_mut().zip(&other.columns) {
            let Some(both) = common(field, &theirs.field, are_guesses) else {
                let [this, that] = told_apart([own, &theirs.field]);
                let why = other_coords(field, &theirs.field);
                bail!("column '{}' is {this} in {name}, but {that} in {}{why}", field.name(), other.name);
            };
            if is_untyped(field) || coords_count(&both) > coords_count(field) {
                (*name, *own) = (&other.name, theirs.field.clone());
            }
            *field = both;
        }
    }
    let fields: Vec<_> = fields.into_iter().map(|(field, ..)| field).collect();
    shards
        .iter_mut()
        .flat_map(|shard| shard.columns.iter_mut().zip(&fields))
        .try_for_each(|(column, field)| widen(column, field))
}

/// Makes one more file give the columns of a table that holds its values.
pub(super) fn fit(shard: &mut Shard, table: &Schema) -> Result<()> {
    let own = Schema::new(Vec::from_iter(shard.columns.iter().map(|column| column.field.clone())));
    shard.reorder(order_for(&own, table)?);
    shard.columns.iter_mut().zip(table.fields()).try_for_each(|(column, field)| widen(column, field))
}

/// The columns that hold the values of a store and of a chunk.
pub(super) fn widened(store: &Schema, chunk: &Schema) -> Result<SchemaRef> {
    let field = |(field, index): (&FieldRef, usize)| match common(field, &chunk.fields()[index], false) {
        Some(both) => Ok(both),
        None => {
            let [this, that] = told_apart([field, &chunk.fields()[index]]);
            bail!(
                "column '{}' is {this} in the store, but {that} in the chunk{}",
                field.name(),
                other_coords(field, &chunk.fields()[index])
            )
        }
    };
    Ok(Arc::new(Schema::new(
        store.fields().iter().zip(order_for(chunk, store)?).map(field).collect::<Result<Vec<_>>>()?,
    )))
}

/// For each column of a store, its number in a chunk whose values it holds, and the way from there.
pub(super) fn columns_for(chunk: &Schema, store: &Schema) -> Result<Vec<(usize, Rewrite)>> {
    let column = |(field, index): (&FieldRef, usize)| {
        let mut column = Rewrite::unchanged(&chunk.fields()[index]);
        widen(&mut column, field).map(|()| (index, column))
    };
    store.fields().iter().zip(order_for(chunk, store)?).map(column).collect()
}

fn order_for(chunk: &Schema, store: &Schema) -> Result<Vec<usize>> {
    let [ours, theirs] = [store, chunk].map(|schema| field_names(schema.fields()));
    match order_like(&ours, &theirs) {
        Some(order) => Ok(order),
        None => bail!("the store has the columns {}, but the chunk has {}", ours.join(", "), theirs.join(", ")),
    }
}

fn names(columns: &[Rewrite]) -> Vec<&str> {
    columns.iter().map(|column| column.field.name().as_str()).collect()
}

fn field_names(fields: &[FieldRef]) -> Vec<&str> {
    fields.iter().map(|field| field.name().as_str()).collect()
}

/// Where `theirs` has each of our names, if it has just those.
fn order_like(ours: &[&str], theirs: &[&str]) -> Option<Vec<usize>> {
    if ours == theirs {
        return Some((0..ours.len()).collect());
    }
    let mut places: HashMap<_, _> = theirs.iter().zip(0..).collect();
    ours.iter().map(|name| places.remove(name)).collect::<Option<_>>().filter(|_| ours.len() == theirs.len())
}

/// Whether it, or a part of it, was all null or all empty lists, so that its writer could give it no type.
pub(super) fn is_untyped(field: &FieldRef) -> bool {
    field.data_type().is_null() || children(field.data_type()).iter().any(is_untyped)
}

/// Makes a file's column give the type that the table has for it.
pub(super) fn widen(column: &mut Rewrite, field: &FieldRef) -> Result<()> {
    if column.field.data_type() != field.data_type() {
        *column = column.clone().then(conform(&column.field, field)?);
    }
    Ok(())
}

/// The end of a message, if two columns differ in their coordinates.
fn other_coords(a: &FieldRef, b: &FieldRef) -> String {
    let [a, b] = [a, b]
        .map(|field| ColumnType::declared(field).ok().flatten().map_or(Vec::new(), |own| own.tensor.dims().to_vec()));
    let differs = |(ours, theirs): (&Dim, &Dim)| {
        Some((ours.name.clone(), theirs.coords.as_ref()?.order_for(ours.coords.as_ref()?).err()?))
    };
    a.iter().zip(&b).find_map(differs).map_or_else(String::new, |(dim, why)| {
        let dim = dim.map_or_else(String::new, |name| format!(" of '{name}'"));
        format!("; the coordinates{dim} differ: {why}. Read each alone and pick the same ones with tensor_sel or, to pair elements by position, give the col_cfg coords: false")
    })
}

fn coords_count(field: &FieldRef) -> usize {
    let column = ColumnType::declared(field).ok().flatten();
    column.map_or(0, |column| column.tensor.dims().iter().filter(|dim| dim.coords.is_some()).count())
}

fn told_apart(fields: [&FieldRef; 2]) -> [String; 2] {
    let texts = fields.map(|field| describe(field));
    if texts[0] == texts[1] && other_coords(fields[0], fields[1]).is_empty() {
        fields.map(|field| field.data_type().to_string())
    } else {
        texts
    }
}

/// The field that holds the values of both, under the name of the first. Where both types `are_guesses`, integers may
/// be floats.
fn common(a: &FieldRef, b: &FieldRef, are_guesses: bool) -> Option<FieldRef> {
    let like = if list_levels(a).1.data_type().is_null() && !b.data_type().is_null() { b } else { a };
    let nullable = a.is_nullable() || b.is_nullable() || a.data_type().is_null() || b.data_type().is_null();
    let retyped = |data_type| {
        Some(Arc::new(like.as_ref().clone().with_name(a.name()).with_data_type(data_type).with_nullable(nullable)))
    };
    let inner = |a: &FieldRef, b: &FieldRef| common(a, b, are_guesses);
    match (a.data_type(), b.data_type()) {
        (ours, theirs) if ours == theirs => return retyped(ours.clone()),
        (DataType::Null, other) | (other, DataType::Null) => return retyped(other.clone()),
        _ => {}
    }
    match (ColumnType::from_tag(a.data_type()).ok()?, ColumnType::from_tag(b.data_type()).ok()?) {
        (Some(ours), Some(theirs)) => return retyped(common_tensors(ours, theirs, are_guesses)?.tagged()),
        (Some(column), None) => return retyped(with_empty_rows(column, b)?.tagged()),
        (None, Some(column)) => return retyped(with_empty_rows(column, a)?.tagged()),
        (None, None) => {}
    }
    retyped(match (a.data_type(), b.data_type()) {
        (DataType::Struct(ours), DataType::Struct(theirs)) => {
            let order = order_like(&field_names(ours), &field_names(theirs))?;
            DataType::Struct(
                ours.iter().zip(order).map(|(ours, index)| inner(ours, &theirs[index])).collect::<Option<_>>()?,
            )
        }
        (DataType::List(ours), DataType::List(theirs)) => DataType::List(inner(ours, theirs)?),
        (DataType::List(ours) | DataType::LargeList(ours), DataType::List(theirs) | DataType::LargeList(theirs)) => {
            DataType::LargeList(inner(ours, theirs)?)
        }
        (DataType::Map(ours, sorted), DataType::Map(theirs, _)) => DataType::Map(inner(ours, theirs)?, *sorted),
        (DataType::Int64, DataType::Float64) | (DataType::Float64, DataType::Int64) if are_guesses => DataType::Float64,
        (DataType::Dictionary(_, values), _) => {
            return inner(&Arc::new(a.as_ref().clone().with_data_type((**values).clone())), b);
        }
        (_, DataType::Dictionary(_, values)) => {
            return inner(a, &Arc::new(b.as_ref().clone().with_data_type((**values).clone())));
        }
        (ours, theirs) if ours.is_string() && theirs.is_string() => DataType::LargeUtf8,
        _ => return None,
    })
}

fn common_tensors(mut ours: ColumnType, mut theirs: ColumnType, are_guesses: bool) -> Option<ColumnType> {
    let dtypes = [ours.tensor.dtype(), theirs.tensor.dtype()];
    if are_guesses && dtypes.contains(&DType::Int64) && dtypes.contains(&DType::Float64) {
        (ours.tensor, theirs.tensor) =
            (ours.tensor.with_dtype(DType::Float64), theirs.tensor.with_dtype(DType::Float64));
    }
    let names = |column: &ColumnType| Vec::from_iter(column.tensor.dims().iter().map(|dim| dim.name.clone()));
    let fill = |column: &ColumnType| column.fill.as_ref().map(ToString::to_string);
    ours.common(&theirs).ok().filter(|_| names(&ours) == names(&theirs) && fill(&ours) == fill(&theirs))
}

/// The type that also holds lists which have no elements, if `lists` are such.
fn with_empty_rows(column: ColumnType, lists: &FieldRef) -> Option<ColumnType> {
    let (levels, leaf) = list_levels(lists);
    let mut outer = column.tensor.dims().iter().zip(&column.order).filter(|(_, stored)| **stored < levels);
    if !leaf.data_type().is_null() || levels > column.tensor.rank() || outer.any(|(dim, _)| dim.has_keys()) {
        return None;
    }
    let open = column.tensor.edit(|dims| {
        dims.iter_mut().zip(&column.order).filter(|(_, stored)| **stored < levels).for_each(|(dim, _)| dim.size = None);
    });
    Some(ColumnType { tensor: open.ok()?, ..column })
}

/// The rewrite whose field is exactly `target`.
fn conform(field: &FieldRef, target: &FieldRef) -> Result<Rewrite> {
    let (cast, kind) = (Rewrite::cast(target.as_ref().clone()), target.data_type().clone());
    if field.data_type().is_null() {
        return Ok(Rewrite::new(target.as_ref().clone(), move |array| Ok(new_null_array(&kind, array.len()))));
    }
    if let Some(column) = ColumnType::from_tag(target.data_type())? {
        return Ok(tensors(field, target, column)?.then(cast));
    }
    let (own, wanted) = (children(field.data_type()), children(target.data_type()));
    let inside = match field.data_type() {
        DataType::Int64 if kind == DataType::Float64 => exact_as_floats(field),
        DataType::Struct(_) => {
            let order = order_like(&field_names(wanted), &field_names(own)).unwrap_or_default();
            let parts =
                order.iter().zip(wanted).map(|(&index, target)| conform(&own[index], target)).collect::<Result<_>>()?;
            let ordered = picked(field, own, order);
            let conformed = Rewrite::of_struct(&ordered.field, parts);
            ordered.then(conformed)
        }
        _ => match (own, wanted) {
            ([item], [target]) => Rewrite::of_list(field, conform(item, target)?),
            _ => Rewrite::unchanged(field),
        },
    };
    Ok(inside.then(cast))
}

fn tensors(field: &FieldRef, target: &FieldRef, column: ColumnType) -> Result<Rewrite> {
    match ColumnType::from_tag(field.data_type())? {
        Some(own) if own.tensor.dtype() != column.tensor.dtype() => {
            let floats = Chain::input(0, own).cast(column.tensor.dtype(), Rounding::Refused).convert(&column.tensor)?;
            Ok(exact_as_floats(field).then(floats.into_rewrite(field.name(), column)))
        }
        Some(_) => convert(field, &column),
        None => {
            let lists = nested_type(&column.tensor.dtype().to_arrow(), column.tensor.rank());
            let typed = conform(field, &Arc::new(field.as_ref().clone().with_data_type(lists.clone())))?;
            let sizes: Vec<_> = column.stored_dims().iter().map(|dim| dim.size).collect();
            let tensors = Rewrite::new(target.as_ref().clone(), move |array| {
                let stored = flatten(&cast_exactly(array, &lists)?, &sizes)?;
                stored.check_elements()?;
                stored.to_array(&column, &column.tagged())
            });
            Ok(typed.then(tensors))
        }
    }
}

/// Changes nothing, and fails if a float cannot hold one of the column's integers.
fn exact_as_floats(field: &FieldRef) -> Rewrite {
    fn check(data: &ArrayData) -> Result<()> {
        let integers = if *data.data_type() == DataType::Int64 { &data.buffer::<i64>(0)[..data.len()] } else { &[] };
        match integers.iter().find(|&&value| value as f64 as i128 != i128::from(value)) {
            Some(value) => bail!("the integer {value} would be rounded, because another file has floats here"),
            None => data.child_data().iter().try_for_each(check),
        }
    }
    Rewrite::new(field.as_ref().clone(), |array| check(&array.to_data()).map(|()| array.clone()))
}
