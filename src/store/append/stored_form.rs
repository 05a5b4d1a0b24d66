//! Undoes formatting: the way from a table's column back to what its files hold.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use tensql_core::column::{Rewrite, cast_exactly};
use tensql_core::eval::{Chain, export, swap_list_axes};
use tensql_core::ops::{LatentPair, dyn_dim_axis};
use tensql_core::types::{ColumnType, Compact, Dim, children, describe, list_child};
use tensql_core::{Result, bail, fault};

use crate::files::write::{as_lists, as_pairs};
use crate::store::col_cfg::{ColCfg, Settings};
use crate::store::columns::list_levels;
use crate::store::foreign::made_usual;

/// The result has the field `stored`, but with any sizes that the table's type leaves open.
pub(super) fn plan(field: &FieldRef, stored: &FieldRef, path: &[&str], cfg: &ColCfg) -> Result<Rewrite> {
    if made_usual(stored)?.changes() {
        bail!("Ray's tensors and list views are only read");
    }
    let settings = cfg.settings_at(path);
    if list_levels(stored).1.data_type().is_null() && field.data_type() != stored.data_type() {
        if settings.dyn_dim.is_some() || settings.per_latent.is_some() {
            bail!("no file has a value that tells how it is stored");
        }
        return export(field, Compact::ALL);
    }
    let inner = |field: &FieldRef, stored: &FieldRef, name: &str| {
        plan(field, stored, &[path, &[name]].concat(), cfg).map_err(|error| error.in_field(name))
    };
    let is_tensor = ColumnType::is_tagged(field.data_type()) || ColumnType::declared(stored)?.is_some();
    if let Some(column) = ColumnType::inferred(field)?.filter(|_| is_tensor) {
        return tensors(column, stored, &settings);
    }
    let (levels, leaf) = list_levels(field);
    Ok(match (field.data_type(), children(field.data_type()), stored.data_type()) {
        (DataType::Map(..), [entries], _)
            if let (Some(pair), [_, value]) = (LatentPair::of(stored)?, children(entries.data_type())) =>
        {
            let pairs = as_pairs(field.name(), inner(value, &pair.value_field(), "per_latent")?);
            // Only the values' sizes can differ from those that are stored, and they are then refused.
            pairs.then(Rewrite::cast(stored.as_ref().clone()))
        }
        (DataType::Struct(fields), _, DataType::Struct(parts)) => {
            let part = |part: &FieldRef| {
                let (index, field) = fields.find(part.name()).ok_or_else(|| fault!("no field '{}'", part.name()))?;
                Ok((index, inner(field, part, part.name())?))
            };
            let (order, parts): (Vec<_>, _) = parts.iter().map(part).collect::<Result<_>>()?;
            let ordered = picked(&stored.as_ref().clone(), fields, order);
            let formatted = Rewrite::of_struct(&ordered.field, parts);
            ordered.then(formatted)
        }
        (.., kind) if !leaf.data_type().is_nested() && !ColumnType::occurs_in(field) => {
            let swap = settings.dyn_dim.and_then(|k| dyn_dim_axis(levels, k));
            let swapped = Rewrite::new(field.as_ref().clone(), move |array| {
                swap.map_or_else(|| Ok(array.clone()), |axis| swap_list_axes(array, levels, axis))
            });
            swapped.then(retyped(field.data_type(), stored.as_ref().clone().with_data_type(kind.clone()), &settings))
        }
        (_, [item], kind) if let [stored_item] = children(kind) => {
            let lists = Rewrite::of_list(field, plan(item, stored_item, path, cfg)?);
            let item = children(lists.field.data_type())[0].clone();
            lists.then(Rewrite::cast(stored.as_ref().clone().with_data_type(with_item(kind, item))))
        }
        _ => bail!("{} cannot be stored as {}", describe(field), describe(stored)),
    })
}

fn with_item(list: &DataType, item: FieldRef) -> DataType {
    match list {
        DataType::LargeList(_) => DataType::LargeList(item),
        DataType::FixedSizeList(_, size) => DataType::FixedSizeList(item, *size),
        DataType::Map(_, sorted) => DataType::Map(item, *sorted),
        _ => DataType::List(item),
    }
}

/// A struct of `fields`, with those in another order, and the name and metadata of `like`.
pub(in crate::store) fn picked(like: &Field, fields: &[FieldRef], order: Vec<usize>) -> Rewrite {
    let fields: arrow::datatypes::Fields = order.iter().map(|&index| fields[index].clone()).collect();
    Rewrite::new(like.clone().with_data_type(DataType::Struct(fields.clone())), move |array| {
        let columns = order.iter().map(|&index| array.as_struct().column(index).clone()).collect();
        Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?))
    })
}

/// Where `col_cfg` gives the table another dtype than the files have, a value must come back as it was given.
fn retyped(from: &DataType, to: Field, settings: &Settings) -> Rewrite {
    let (from, kind) = (from.clone(), to.data_type().clone());
    if settings.dtype.is_none() || from == kind {
        return Rewrite::cast(to);
    }
    Rewrite::new(to, move |array| {
        let stored = cast_exactly(array, &kind)?;
        if cast_exactly(&stored, &from)?.to_data() != array.to_data() {
            bail!("a value would be rounded, because the files hold another dtype than col_cfg gives");
        }
        Ok(stored)
    })
}

fn tensors(column: ColumnType, stored: &FieldRef, settings: &Settings) -> Result<Rewrite> {
    let mut chain = Chain::input(0, column);
    if let Some(axis) = settings.dyn_dim.and_then(|k| dyn_dim_axis(chain.tensor.rank(), k)) {
        chain = chain.swap(0, axis);
    }
    let old = ColumnType::inferred(stored)?.filter(|old| old.tensor.rank() == chain.tensor.rank());
    let old = old.ok_or_else(|| fault!("{} cannot be stored as {}", chain.tensor, describe(stored)))?;
    let may_gain_coords = settings.coords.is_none() && ColumnType::declared(stored)?.is_some();
    let tensor = old.tensor.edit(|dims| {
        for (dim, own) in dims.iter_mut().zip(chain.tensor.dims()) {
            dim.size = dim.size.filter(|&size| own.size == Some(size));
            // Files may have the same labels or coordinates in other orders.
            if dim.order_for(own, 0, String::new).is_ok_and(|order| order.is_some()) {
                (dim.labels, dim.coords) = (own.labels.clone(), own.coords.clone());
            }
            // Otherwise the new rows would claim coordinates that the table has dropped or replaced, or lose their own.
            if dim.coords.is_some() || may_gain_coords && dim.size.is_some() && dim.labels.is_none() {
                dim.coords.clone_from(&own.coords);
            }
        }
    })?;
    // Arrow casts neither from `bfloat16` nor to it, and never to or from a sparse tensor.
    let is_brain = |dtype| dtype == tensql_core::types::DType::BFloat16;
    if is_brain(old.tensor.dtype()) && !is_brain(chain.tensor.dtype()) {
        bail!(
            "the files hold {}, which would round {}; cast the rows to bfloat16, and give col_cfg no other dtype",
            old.tensor,
            chain.tensor
        );
    }
    let chain = if is_brain(old.tensor.dtype()) { chain } else { chain.plain() };
    let (dtype, new) =
        (chain.tensor.dtype(), ColumnType { fill: old.fill.clone(), is_sparse: old.is_sparse, ..tensor.into() });
    let sizes: Vec<_> = new.tensor.dims().iter().map(|dim: &Dim| dim.size).collect();
    let (in_own_dtype, widened) = if ColumnType::declared(stored)?.is_some() {
        let own = ColumnType { is_sparse: new.is_sparse, ..new.tensor.with_dtype(dtype).into() };
        let tagged = chain.typed(own.tensor.clone()).into_rewrite(stored.name(), own);
        let canonical = export(&tagged.field, Compact::ALL)?;
        (tagged.then(canonical), new.canonical_field(stored.name()))
    } else {
        let lists = Field::new(stored.name(), tensql_core::column::nested_type(&dtype.to_arrow(), sizes.len()), true);
        (as_lists(chain, lists, sizes.clone()), Field::new(stored.name(), with_sizes(stored.data_type(), &sizes), true))
    };
    let field = if new == old { stored.as_ref().clone() } else { widened };
    let retyped = retyped(in_own_dtype.field.data_type(), field, settings);
    Ok(in_own_dtype.then(retyped))
}

/// The same lists, but of any length where a size is open.
fn with_sizes(lists: &DataType, sizes: &[Option<usize>]) -> DataType {
    let Some((item, (size, rest))) = list_child(lists).zip(sizes.split_first()) else { return lists.clone() };
    let item = Arc::new(item.as_ref().clone().with_data_type(with_sizes(item.data_type(), rest)));
    match (lists, size) {
        (DataType::FixedSizeList(..), None) => DataType::List(item),
        _ => with_item(lists, item),
    }
}
