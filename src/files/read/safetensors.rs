//! The safetensors format: a JSON header, and then the arrays.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::value::RawValue;
use tensql_core::types::DType;
use tensql_core::{Result, bail, fault};

use super::arrays::{Array, Arrays, Data, Rows, Unreadable, checked_bytes};
use super::elements::{Element, Kind};
use crate::files::file::damaged;
use crate::files::{File, Place, name_order};

/// The limit of the format's own library.
const MOST_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

fn malformed(error: serde_json::Error) -> tensql_core::Error {
    fault!("the safetensors header is malformed: {error}")
}

#[derive(Default)]
struct Contents {
    arrays: Vec<Array>,
    unreadable: Vec<Unreadable>,
}

pub(super) fn open(file: &File, rows: Rows) -> Result<Arrays> {
    let mut contents = Contents::default();
    let ours = add(file, &mut contents)?;
    Arrays::new(contents.arrays, contents.unreadable, ours.as_deref(), rows)
}

/// The arrays of all the files that an index lists, as one row.
pub(super) fn open_checkpoint(index: &File, place: &Place) -> Result<Arrays> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let Index { weight_map } = index.json(MOST_HEADER_BYTES as usize)?;
    let mut names = Vec::from_iter(weight_map.values().collect::<HashSet<_>>());
    names.sort_by_cached_key(|name| name_order(name));
    let (folder, mut contents) = (place.parent().ok_or_else(damaged)?, Contents::default());
    for name in names {
        add(&folder.join(name)?.existing_file()?, &mut contents).map_err(|error| error.context(name))?;
    }
    let Contents { arrays, unreadable } = contents;
    let found: HashSet<_> =
        arrays.iter().map(|array| &array.name).chain(unreadable.iter().map(|(name, _)| name)).collect();
    if let Some((name, file)) = weight_map.iter().find(|(name, _)| !found.contains(name)) {
        bail!("the index lists the array '{name}', but {file} lacks it");
    }
    Arrays::new(arrays, unreadable, None, Rows::Whole)
}

/// Adds a file's arrays, and gives what we stored beside them.
fn add(file: &File, contents: &mut Contents) -> Result<Option<String>> {
    let length = u64::from_le_bytes(file.array(0)?);
    if length > MOST_HEADER_BYTES.min(file.len() as u64 - 8) {
        bail!(
            "the header states {length} bytes, more than the file has or the limit of {MOST_HEADER_BYTES}; it is cut short, or not safetensors"
        );
    }
    let (header, data) = (file.read(8, length)?, file.part(8 + length, file.len() as u64 - 8 - length)?);
    let mut header: BTreeMap<String, &RawValue> = serde_json::from_slice(&header).map_err(malformed)?;
    let metadata = header.remove("__metadata__").map_or("null", RawValue::get);
    let metadata: Option<HashMap<String, String>> = serde_json::from_str(metadata).map_err(malformed)?;
    let entries =
        header.into_iter().map(|(name, entry)| Ok((name, serde_json::from_str(entry.get()).map_err(malformed)?)));
    let mut entries = entries.collect::<Result<Vec<(String, Entry)>>>()?;
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut end = 0;
    for (name, entry) in entries {
        let in_array = |error: tensql_core::Error| error.context(format_args!("array '{name}'"));
        if entry.data_offsets.0 < end {
            return Err(in_array(fault!("it overlaps another array")));
        }
        end = entry.data_offsets.1;
        match kind(&entry.dtype) {
            Ok(kind) => contents.arrays.push(array(name.clone(), kind, entry, &data).map_err(in_array)?),
            Err(error) => contents.unreadable.push((name, error)),
        }
    }
    Ok(metadata.and_then(|mut metadata| metadata.remove("tensql")))
}

fn kind(dtype: &str) -> Result<Kind> {
    let number = |family, bits| format!("{family}{bits}").parse().ok().map(Kind::Number);
    let kind = match dtype.split_at_checked(1) {
        _ if dtype == "BOOL" => Some(Kind::Number(DType::Bool)),
        _ if dtype == "BF16" => Some(Kind::Number(DType::BFloat16)),
        Some(("I", bits)) => number("int", bits),
        Some(("U", bits)) => number("uint", bits),
        Some(("F", bits)) => number("float", bits),
        _ => None,
    };
    kind.ok_or_else(|| {
        fault!("the dtype '{dtype}' cannot be read; only booleans, integers and floats of 16 bits or more can")
    })
}

fn array(
    name: String,
    kind: Kind,
    Entry { shape, data_offsets: (start, end), .. }: Entry,
    data: &File,
) -> Result<Array> {
    let element = Element { kind, is_big_endian: false };
    let len = checked_bytes(element, &shape, data.len().checked_sub(start).ok_or_else(damaged)?)?;
    if end.checked_sub(start) != Some(len) {
        bail!("the shape {shape:?} needs {len} bytes, but the header gives it those from {start} to {end}");
    }
    Ok(Array { name, element, shape, is_fortran: false, data: Data::Ready(data.part(start, len)?), checksum: None })
}
