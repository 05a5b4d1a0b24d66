//! Whether what is written into a folder would be read back as it was, and leave the rows that are there readable.

use std::path::Path;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use tensql_core::ops::dyn_dim_axis;
use tensql_core::types::{ColumnType, children};
use tensql_core::{Result, bail};

use super::col_cfg::ColCfg;
use super::columns::{self, check_names, list_levels};
use super::locate::{Found, Search, Store, other_keys};
use super::{opening, unify};
use crate::files::read::Manner;
use crate::files::{Format, Place};

fn store_at(folder: &Path) -> Result<Store> {
    Search::new(None, None, None, None).run(&folder.to_string_lossy())
}

fn is_swapped(field: &FieldRef, path: &[&str], cfg: &ColCfg) -> bool {
    let (levels, leaf) = list_levels(field);
    let rank = ColumnType::declared(field).ok().flatten().map(|column| column.tensor.rank());
    match (rank.or((!leaf.data_type().is_nested()).then_some(levels)), field.data_type()) {
        (Some(rank), _) => cfg.settings_at(path).dyn_dim.is_some_and(|k| dyn_dim_axis(rank, k).is_some()),
        (_, DataType::Struct(fields)) => {
            fields.iter().any(|inner| is_swapped(inner, &[path, &[inner.name()]].concat(), cfg))
        }
        (_, other) => children(other).iter().any(|item| is_swapped(item, path, cfg)),
    }
}

/// Fails if a `col_cfg.yaml` would misread a file of these columns at `path` or, for a folder, in it.
pub(super) fn check_settings(path: &Path, is_folder: bool, schema: &SchemaRef) -> Result<()> {
    let file = Place::Local(if is_folder { path.join("part") } else { path.to_owned() });
    let cfg = match Search::settings_for(&file).and_then(|cfg| check_names(std::slice::from_ref(schema), &cfg)) {
        Ok(cfg) => cfg,
        // Reading will say so too.
        Err(_) => return Ok(()),
    };
    if let Some(field) = schema.fields().iter().find(|field| is_swapped(field, &[field.name()], &cfg)) {
        bail!(
            "{} has a dyn_dim for column '{}', which would be read back swapped; add rows with INSERT INTO, or write to another folder",
            cfg.source,
            field.name()
        );
    }
    match columns::plan(schema, &cfg) {
        Err(error) if is_folder => {
            Err(error.context(format_args!("the rows could not be read back with {}", cfg.source)))
        }
        _ => Ok(()),
    }
}

/// Fails if a file at the top of the folder would hide the rows in its splits.
pub(super) fn check_is_flat(folder: &Path) -> Result<()> {
    match Search::nested_file(&Place::Local(folder.to_owned())) {
        Some(file) => bail!(
            "the store's rows are in subfolders or listed in its README, as {file} is; add to the folder that holds them"
        ),
        None => Ok(()),
    }
}

/// Fails if the files in `new` would not be read as one table with those of `folder`.
pub(super) fn check_addition(folder: &Path, new: &Path) -> Result<()> {
    let (Some(old), Some(new)) = (
        store_at(folder).ok().and_then(|mut store| store.files.pop()),
        store_at(new).ok().and_then(|mut store| store.files.pop()),
    ) else {
        return Ok(());
    };
    let [theirs, ours] = [&old, &new].map(|found| Format::of_file(&found.place.name()));
    if let Some((theirs, ours)) = theirs.zip(ours).filter(|(theirs, ours)| theirs.standing() != ours.standing()) {
        bail!("the folder holds {}, which is not read as one table with {}", theirs.title(), ours.title());
    }
    let files = [Found { col_cfg: old.col_cfg.clone(), ..new }, old];
    // The folder itself refuses other partitions.
    if other_keys(&files).is_some() {
        return Ok(());
    }
    let keys = opening::key_types(&files);
    // What cannot be read without options tells nothing.
    let [Ok(mut ours), Ok(mut shards)] = files.map(|found| opening::open(vec![found], &Manner::default(), &keys, None))
    else {
        return Ok(());
    };
    ours.iter_mut().for_each(|shard| shard.name = "the result".to_owned());
    shards.extend(ours);
    unify::unify(&mut shards)
}
