//! Gives all the files of a table the same columns, where they differ only in their tensors' sizes.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use tensql_core::column::Rewrite;
use tensql_core::eval::convert;
use tensql_core::types::{ColumnType, children, describe};
use tensql_core::{Result, bail};

use super::shard::Shard;

pub(super) fn unify(shards: &mut [Shard]) -> Result<()> {
    let names = |shard: &Shard| shard.columns.iter().map(|column| column.field.name().clone()).collect::<Vec<_>>();
    let first = &shards[0];
    let mut fields: Vec<_> = first.columns.iter().map(|column| column.field.clone()).collect();
    for other in &shards[1..] {
        if names(first) != names(other) {
            let [ours, theirs] = [first, other].map(|shard| names(shard).join(", "));
            bail!("{} has the columns {ours}, but {} has {theirs}", first.name, other.name);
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

/// The field that holds the values of both.
fn common(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    let retyped = |data_type| Some(Arc::new(a.as_ref().clone().with_data_type(data_type)));
    if a.name() != b.name() || a.data_type() == b.data_type() {
        return (a.name() == b.name()).then(|| a.clone());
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
            DataType::Struct(ours.iter().zip(theirs).map(|(ours, theirs)| common(ours, theirs)).collect::<Option<_>>()?)
        }
        (DataType::List(ours), DataType::List(theirs)) => DataType::List(common(ours, theirs)?),
        (DataType::LargeList(ours), DataType::LargeList(theirs)) => DataType::LargeList(common(ours, theirs)?),
        (DataType::Map(ours, sorted), DataType::Map(theirs, _)) => DataType::Map(common(ours, theirs)?, *sorted),
        _ => return None,
    })
    .filter(|_| a.is_nullable() || !b.is_nullable())
}

fn conform(field: &FieldRef, target: &FieldRef) -> Result<Rewrite> {
    if let Some(column) = ColumnType::from_tag(target.data_type())? {
        return convert(field, &column);
    }
    let parts = children(field.data_type()).iter().zip(children(target.data_type()));
    let mut parts = parts.map(|(part, target)| conform(part, target)).collect::<Result<Vec<_>>>()?;
    Ok(match field.data_type() {
        DataType::Struct(_) => Rewrite::of_struct(field, parts),
        _ => parts.pop().map_or_else(|| Rewrite::unchanged(field), |items| Rewrite::of_list(field, items)),
    })
}
