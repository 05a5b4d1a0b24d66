//! Opens the files that were found, as shards.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensql_core::{Result, bail};

use super::col_cfg::ColCfg;
use super::columns::check_names;
use super::locate::Found;
use super::shard::{Origin, Shard};
use crate::files::hive::{KeyType, TEXT_KEYS};
use crate::files::read::{Added, Manner, Reader, is_near};
use crate::files::{Format, Place};

/// The files of a server that are being opened at one time.
const AT_ONCE: usize = 16;

/// The type of each of the partitions' keys, as their values are spelt.
pub(super) fn key_types(files: &[Found]) -> Vec<KeyType> {
    let values = |key: usize| files.iter().filter_map(move |found| found.keys[key].1.as_deref());
    (0..files[0].keys.len()).map(|key| KeyType::of(values(key))).collect()
}

/// As [`open`], with the type of each of the partitions' keys: text where a file says so, and else as they are spelt.
pub(super) fn open_with_keys(
    files: Vec<Found>,
    manner: &Manner,
    file_name: Option<&str>,
) -> Result<(Vec<Shard>, Vec<KeyType>)> {
    let spelt = key_types(&files);
    let shards = open(files.clone(), manner, &spelt, file_name)?;
    let stated = |shard: &Shard| serde_json::from_str(shard.reader.schema().metadata().get(TEXT_KEYS)?).ok();
    let texts: HashSet<String> = shards.iter().filter_map(stated).flat_map(Vec::<String>::into_iter).collect();
    let own = |((name, _), &kind): (&(String, _), _)| if texts.contains(name) { KeyType::Text } else { kind };
    let keys = Vec::from_iter(files[0].keys.iter().zip(&spelt).map(own));
    if keys == spelt {
        return Ok((shards, keys));
    }
    drop(shards);
    Ok((open(files, manner, &keys, file_name)?, keys))
}

/// `file_name` is the name of a column to add.
pub(super) fn open(
    mut files: Vec<Found>,
    manner: &Manner,
    keys: &[KeyType],
    file_name: Option<&str>,
) -> Result<Vec<Shard>> {
    // Spark writes an empty text file for a part without rows. S3 lists no such object.
    let is_empty = |found: &Found| {
        let is_text = manner.format.or(Format::of_file(&found.place.name())).is_some_and(Format::is_text);
        is_text && matches!(&found.place, Place::Local(path) if path.metadata().is_ok_and(|about| about.len() == 0))
    };
    if !files.iter().all(is_empty) {
        files.retain(|found| !is_empty(found));
    }
    let read = |Found { place, file, keys: values, .. }: &Found| -> Result<(Origin, Arc<dyn Reader>, bool)> {
        let file = file.clone().map_or_else(|| place.existing_file(), Ok)?;
        let key = |((name, value), &kind): (&(String, Option<String>), _)| Added {
            name: name.clone(),
            kind,
            value: value.clone(),
        };
        let mut added: Vec<_> = values.iter().zip(keys).map(key).collect();
        added.extend(file_name.map(|name| Added {
            name: name.to_owned(),
            kind: KeyType::Text,
            value: Some(place.store().to_string()),
        }));
        let (is_near, in_store) = (is_near(place, &file), |error: tensql_core::Error| error.context(place.store()));
        let mut origin = Origin::new(place, &file, manner.clone(), added).map_err(in_store)?;
        let reader = origin.reader(place, file).map_err(in_store)?;
        let schema = reader.schema();
        if let Some(name) = file_name
            && (values.iter().any(|(key, _)| key == name)
                || schema.index_of(name).is_ok_and(|at| reader.constant(at).is_none()))
        {
            bail!("{place}: the file_name '{name}' is already the name of a column");
        }
        Ok((origin, reader, is_near))
    };
    let readers = match &files[..] {
        [Found { place: Place::Remote(..), .. }, _, ..] => std::thread::scope(|threads| {
            let share = |files: &'_ [Found]| files.iter().map(read).collect::<Result<Vec<_>>>();
            let shares: Vec<_> =
                files.chunks(files.len().div_ceil(AT_ONCE)).map(|files| threads.spawn(move || share(files))).collect();
            let shares =
                shares.into_iter().map(|share| share.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            shares.collect::<Result<Vec<_>>>().map(|shares| shares.concat())
        })?,
        _ => files.iter().map(read).collect::<Result<_>>()?,
    };
    // A struct that is all null in one file has its fields in another, so the files that share settings are checked together.
    let mut groups = HashMap::<_, Vec<_>>::new();
    files.iter().zip(&readers).for_each(|(found, (_, reader, _))| {
        groups.entry(Arc::as_ptr(&found.col_cfg)).or_default().push(reader.schema())
    });
    let mut settled = HashMap::<_, Arc<ColCfg>>::new();
    let mut shard = |(found, (origin, reader, is_near)): (&Found, _)| {
        let key = Arc::as_ptr(&found.col_cfg);
        if let Some(schemas) = groups.remove(&key) {
            settled.insert(
                key,
                check_names(&schemas, &found.col_cfg).map_err(|error| error.context(found.place.store()))?,
            );
        }
        Ok(Shard {
            origin: Some(origin),
            is_near,
            ..Shard::new(found.place.store().to_string(), reader, settled[&key].clone())?
        })
    };
    files.iter().zip(readers).map(&mut shard).collect()
}
