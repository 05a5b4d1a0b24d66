//! An interpretune file of operations, each with an `output_schema`, as the settings of one store.

use serde_json::{Map, Value};
use tensql_core::{Result, bail};

use super::col_cfg::OUR_KEYS;

pub(super) const SCHEMA: &str = "output_schema";

type Columns = Map<String, Value>;

pub(super) fn is_file_of_operations(top: &Columns) -> bool {
    top.values().any(|operation| operation.get(SCHEMA).is_some())
}

/// What an entry says about reading.
fn effect(entry: &Value) -> Vec<Option<&Value>> {
    OUR_KEYS
        .iter()
        .map(|key| {
            entry.get(key).filter(|value| !value.is_null() && (*key == "pad_value" || **value != false && **value != 0))
        })
        .collect()
}

fn is_required(entry: &Value) -> bool {
    entry["required"] != false && entry["intermediate_only"] != true
}

/// The entries for a store's columns.
///
/// A column follows the operations that can have written the whole store, or else those that can have written a part of
/// it, or else any that has it. They must agree.
pub(super) fn entries_for(top: &Columns, columns: &[&str]) -> Result<Columns> {
    let all: Vec<_> =
        top.iter().filter_map(|(name, operation)| Some((name, operation.get(SCHEMA)?.as_object()?))).collect();
    let known: Vec<_> =
        columns.iter().filter(|column| all.iter().any(|(_, schema)| schema.contains_key(**column))).collect();
    if known.is_empty() {
        bail!("no operation's {SCHEMA} has any of the columns {}", columns.join(", "));
    }
    let (mut possible, mut entries) = (all.clone(), Columns::new());
    possible.retain(|(_, schema)| {
        schema.iter().all(|(column, entry)| columns.contains(&column.as_str()) || !is_required(entry))
    });
    let mut complete = possible.clone();
    complete.retain(|(_, schema)| known.iter().all(|column| schema.contains_key(**column)));
    for &column in known {
        let offers = [&complete, &possible, &all].map(|operations| {
            Vec::from_iter(operations.iter().filter_map(|(name, schema)| Some((name, schema.get(column)?))))
        });
        let Some([(name, entry), others @ ..]) = offers.iter().map(Vec::as_slice).find(|offers| !offers.is_empty())
        else {
            continue;
        };
        if let Some((other, _)) = others.iter().find(|(_, other)| effect(other) != effect(entry)) {
            bail!(
                "the operations '{name}' and '{other}' disagree on column '{column}'; give the {SCHEMA} of the one that wrote the store"
            );
        }
        entries.insert(column.to_owned(), (*entry).clone());
    }
    Ok(entries)
}
