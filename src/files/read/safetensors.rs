//! The safetensors format: a JSON header, and then the arrays.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;
use tensql_core::types::DType;
use tensql_core::{Result, bail, fault};

use super::arrays::{Array, Arrays, Data, Rows, checked_bytes};
use super::elements::{Element, Kind};
use crate::files::File;
use crate::files::file::damaged;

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

pub(super) fn open(file: &File, rows: Rows) -> Result<Arrays> {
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
    let (mut arrays, mut end) = (Vec::new(), 0);
    for (name, entry) in entries {
        let in_array = |error: tensql_core::Error| error.context(format_args!("array '{name}'"));
        if entry.data_offsets.0 < end {
            return Err(in_array(fault!("it overlaps another array")));
        }
        end = entry.data_offsets.1;
        arrays.push(array(name.clone(), entry, &data).map_err(in_array)?);
    }
    Arrays::new(arrays, metadata.as_ref().and_then(|metadata| metadata.get("tensql")).map(String::as_str), rows)
}

fn array(name: String, Entry { dtype, shape, data_offsets: (start, end) }: Entry, data: &File) -> Result<Array> {
    let number = |family, bits| format!("{family}{bits}").parse().ok().map(Kind::Number);
    let kind = match dtype.split_at_checked(1) {
        _ if dtype == "BOOL" => Some(Kind::Number(DType::Bool)),
        _ if dtype == "BF16" => Some(Kind::BFloat16),
        Some(("I", bits)) => number("int", bits),
        Some(("U", bits)) => number("uint", bits),
        Some(("F", bits)) => number("float", bits),
        _ => None,
    };
    let kind = kind.ok_or_else(|| {
        fault!("the dtype '{dtype}' cannot be read; only booleans, integers and floats of 16 bits or more can")
    })?;
    let element = Element { kind, is_big_endian: false };
    let len = checked_bytes(element, &shape, data.len().checked_sub(start).ok_or_else(damaged)?)?;
    if end.checked_sub(start) != Some(len) {
        bail!("the shape {shape:?} needs {len} bytes, but the header gives it those from {start} to {end}");
    }
    Ok(Array { name, element, shape, is_fortran: false, data: Data::Ready(data.part(start, len)?), checksum: None })
}
