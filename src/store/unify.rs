//! Gives all the files of a table the same columns, where they differ only in their order, their tensors' sizes or how
//! their writers spell a type.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use tensql_core::column::Rewrite;
use tensql_core::eval::convert;
use tensql_core::types::{ColumnType, children, describe};
use tensql_core::{Result, bail};

use super::shard::Shard;

pub(super) fn unify(shards: &mut [Shard]) -> Result<()> {
    let [first, others @ ..] = &mut *shards else { return Ok(()) };
    let mut fields: Vec<_> = first.columns.iter().map(|column| column.field.clone()).collect();
    for other in others {
        if names(first) != names(other) {
            other.reorder(order_like(first, other)?);
        }
        for ((field, ours), theirs) in fields.iter_mut().zip(&first.columns).zip(&other.columns) {
            let Some(both) = common(field, &theirs.field) else {
                let [this, that] = told_apart([&ours.field, &theirs.field]);
                bail!("column '{}' is {this} in {}, but {that} in {}", field.name(), first.name, other.name);
            };
            *field = both;
        }
    }
    for (column, field) in shards.iter_mut().flat_map(|shard| shard.columns.iter_mut().zip(&fields)) {
        widen(column, field)?;
    }
    Ok(())
}

fn names(shard: &Shard) -> Vec<&str> {
    shard.columns.iter().map(|column| column.field.name().as_str()).collect()
}

/// Where `other` has each of the columns of `first`.
fn order_like(first: &Shard, other: &Shard) -> Result<Vec<usize>> {
    let (ours, theirs) = (names(first), names(other));
    let mut places: HashMap<_, _> = theirs.iter().zip(0..).collect();
    match ours.iter().map(|name| places.remove(name)).collect() {
        Some(order) if ours.len() == theirs.len() => Ok(order),
        _ => bail!("{} has the columns {}, but {} has {}", first.name, ours.join(", "), other.name, theirs.join(", ")),
    }
}

/// Makes a file's column give the type that the table has for it.
pub(super) fn widen(column: &mut Rewrite, field: &FieldRef) -> Result<()> {
    if column.field.data_type() != field.data_type() {
        *column = column.clone().then(conform(&column.field, field)?);
    }
    Ok(())
}

fn told_apart(fields: [&FieldRef; 2]) -> [String; 2] {
    let texts = fields.map(|field| describe(field));
    if texts[0] == texts[1] { fields.map(|field| field.data_type().to_string()) } else { texts }
}

/// The field that holds the values of both, under the name of the first.
fn common(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    let nullable = a.is_nullable() || b.is_nullable();
    let retyped = |data_type| Some(Arc::new(a.as_ref().clone().with_data_type(data_type).with_nullable(nullable)));
    if a.data_type() == b.data_type() {
        return retyped(a.data_type().clone());
    }
    match (ColumnType::from_tag(a.data_type()).ok()?, ColumnType::from_tag(b.data_type()).ok()?) {
        (Some(ours), Some(theirs)) => {
            let dims = |column: &ColumnType| {
                Vec::from_iter(column.tensor.dims().iter().map(|dim| (dim.name.clone(), dim.labels.clone())))
            };
            let fill = |column: &ColumnType| column.fill.as_ref().map(ToString::to_string);
            let is_alike = dims(&ours) == dims(&theirs) && fill(&ours) == fill(&theirs);
            return retyped(ours.common(&theirs).ok().filter(|_| is_alike)?.tagged());
        }
        (None, None) => {}
        _ => return None,
    }
    retyped(match (a.data_type(), b.data_type()) {
        (DataType::Struct(ours), DataType::Struct(theirs)) if ours.len() == theirs.len() => {
            let field =
                |(ours, theirs): (&FieldRef, &FieldRef)| common(ours, theirs).filter(|_| ours.name() == theirs.name());
            DataType::Struct(ours.iter().zip(theirs).map(field).collect::<Option<_>>()?)
        }
        (DataType::List(ours), DataType::List(theirs)) => DataType::List(common(ours, theirs)?),
        (DataType::List(ours) | DataType::LargeList(ours), DataType::List(theirs) | DataType::LargeList(theirs)) => {
            DataType::LargeList(common(ours, theirs)?)
        }
        (DataType::Map(ours, sorted), DataType::Map(theirs, _)) => DataType::Map(common(ours, theirs)?, *sorted),
        (ours, theirs) if ours.is_string() && theirs.is_string() => DataType::LargeUtf8,
        _ => return None,
    })
}

/// The rewrite whose field is exactly `target`.
fn conform(field: &FieldRef, target: &FieldRef) -> Result<Rewrite> {
    let cast = Rewrite::cast(target.as_ref().clone());
    if let Some(column) = ColumnType::from_tag(target.data_type())? {
        return Ok(convert(field, &column)?.then(cast));
    }
    let parts = children(field.data_type()).iter().zip(children(target.data_type()));
    let mut parts = parts.map(|(part, target)| conform(part, target)).collect::<Result<Vec<_>>>()?;
    let inside = match field.data_type() {
        DataType::Struct(_) => Rewrite::of_struct(field, parts),
        _ => parts.pop().map_or_else(|| Rewrite::unchanged(field), |items| Rewrite::of_list(field, items)),
    };
    Ok(inside.then(cast))
}
