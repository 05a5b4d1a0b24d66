//! Reads `col_cfg`: settings by column or nested field, as YAML or JSON.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value};
use tensql_core::types::{Constant, Coords, DType, Labels};
use tensql_core::{Result, bail, fault, suggestion};

use super::operations::{SCHEMA, entries_for, is_file_of_operations};
use crate::files::{File, Place};
use crate::render::secrets::shown;
use crate::store::load_yaml;

/// The largest `col_cfg`, in bytes.
const MAX_BYTES: usize = 64 << 20;

pub(super) const OUR_KEYS: [&str; 9] =
    ["dyn_dim", "non_tensor", "per_latent", "dims", "labels", "coords", "dtype", "pad_value", "sparse"];

/// interpretune's keys that say nothing about reading.
const OTHER_KEYS: [&str; 11] = [
    "per_sae_hook",
    "datasets_dtype",
    "required",
    "dyn_dim_ceil",
    "per_latent_model_hook",
    "intermediate_only",
    "connected_obj",
    "array_shape",
    "sequence_type",
    "array_dtype",
    "default",
];

/// What `coords` asks.
#[derive(Debug, Clone)]
pub enum GivenCoords {
    /// Those of every dimension go.
    Dropped,
    /// By dimension. `None` drops those of one.
    Set(Vec<(String, Option<Coords>)>),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    pub dyn_dim: Option<i64>,
    pub non_tensor: Option<bool>,
    pub per_latent: Option<bool>,
    pub dims: Option<Vec<Constant>>,
    pub labels: Option<Vec<(String, Labels)>>,
    pub coords: Option<GivenCoords>,
    pub dtype: Option<DType>,
    pub pad_value: Option<Constant>,
    pub sparse: Option<bool>,
    /// The store need not have this column.
    pub optional: bool,
}

impl Settings {
    /// These settings, with those of the enclosing struct where they are silent.
    pub fn within(self, outer: Self) -> Self {
        Self {
            dyn_dim: self.dyn_dim.or(outer.dyn_dim),
            non_tensor: self.non_tensor.or(outer.non_tensor),
            per_latent: self.per_latent.or(outer.per_latent),
            dims: self.dims.or(outer.dims),
            labels: self.labels.or(outer.labels),
            coords: self.coords.or(outer.coords),
            dtype: self.dtype.or(outer.dtype),
            pad_value: self.pad_value.or(outer.pad_value),
            sparse: self.sparse.or(outer.sparse),
            optional: self.optional,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct ColCfg {
    /// What messages call it.
    pub source: String,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub text: String,
    pub entries: HashMap<String, Settings>,
    /// In place of entries, until a store's columns [pick them out](Self::for_columns).
    operations: Option<Map<String, Value>>,
    /// The file that it is for need have none of its columns.
    pub is_lenient: bool,
}

impl ColCfg {
    /// From the settings themselves, or the path of a file of them.
    pub fn load(text_or_path: &str) -> Result<Self> {
        let is_text = text_or_path.contains([':', '{', '\n']) || text_or_path.trim().is_empty();
        let is_url =
            text_or_path.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
        if is_text && !is_url && !Path::new(text_or_path).is_file() {
            Self::parse("col_cfg", text_or_path)
        } else {
            let file = Place::new(text_or_path).and_then(|place| place.file()?.ok_or_else(|| fault!("no such file")));
            let source = shown(text_or_path);
            Self::read(&source, &file.map_err(|error| error.context(&source))?)
        }
    }

    pub fn read(source: &str, file: &File) -> Result<Self> {
        match file.text(MAX_BYTES).map_err(|error| error.context(source))? {
            // It may have been cut short, and the rows would then be misread.
            text if text.trim().is_empty() => {
                bail!("{source}: the col_cfg is empty; for no settings, write {{}} in it")
            }
            text => Self::parse(source, &text),
        }
    }

    pub fn parse(source: &str, text: &str) -> Result<Self> {
        let parse = || {
            let (columns, operations) = match columns(text)? {
                top if is_file_of_operations(&top) => (Map::new(), Some(top)),
                columns => (columns, None),
            };
            let entries = entries(columns)?;
            Ok(Self { source: source.to_owned(), text: text.to_owned(), entries, operations, is_lenient: false })
        };
        parse().map_err(|error: tensql_core::Error| error.context(source))
    }

    pub fn lenient(&self) -> Self {
        Self { is_lenient: true, ..self.clone() }
    }

    /// The entries that a file of operations has for these columns. `None` if this is no such file.
    pub fn for_columns(&self, columns: &[&str]) -> Result<Option<Self>> {
        let Some(operations) = &self.operations else { return Ok(None) };
        let entries = entries_for(operations, columns).map_err(|error| error.context(&self.source))?;
        Self::parse(&self.source, &Value::Object(entries).to_string()).map(Some)
    }

    /// What is set for the field at the end of `path` itself.
    pub fn own_settings(&self, path: &[&str]) -> Settings {
        let under = |name: &str| self.entries.get(name).cloned().unwrap_or_default();
        under(&path.join(".")).within(under(path[path.len() - 1]))
    }

    /// The same, with what is set for the structs around it.
    pub fn settings_at(&self, path: &[&str]) -> Settings {
        (1..=path.len()).fold(Settings::default(), |outer, depth| self.own_settings(&path[..depth]).within(outer))
    }
}

fn columns(text: &str) -> Result<Map<String, Value>> {
    /// What an operation has beside its schema.
    const OF_OPERATION: [&str; 6] =
        [SCHEMA, "input_schema", "description", "implementation", "aliases", "function_params"];
    let columns = match load_yaml(text)? {
        Value::Null => return Ok(Map::new()),
        Value::Object(columns) => columns,
        _ => bail!("expected a mapping from columns to their settings, as in {{logits: {{dyn_dim: 1}}}}"),
    };
    match (columns.get(SCHEMA), columns.keys().find(|key| !OF_OPERATION.contains(&key.as_str()))) {
        (Some(Value::Object(_)), Some(other)) => bail!("unknown key '{other}' beside {SCHEMA}"),
        (Some(Value::Object(enclosed)), None) => Ok(enclosed.clone()),
        _ => Ok(columns),
    }
}

fn entries(columns: Map<String, Value>) -> Result<HashMap<String, Settings>> {
    let entry = |(column, value): (String, Value)| {
        Ok((settings(&value).map_err(|error| error.context(format_args!("column '{column}'")))?, column))
    };
    columns.into_iter().map(|column| entry(column).map(|(settings, column)| (column, settings))).collect()
}

fn settings(value: &Value) -> Result<Settings> {
    let mut settings = Settings::default();
    let entries = match value {
        Value::Null => return Ok(settings),
        Value::Object(entries) => entries,
        other => bail!("expected a mapping of settings, got {other}"),
    };
    for (key, value) in entries {
        if !OUR_KEYS.contains(&key.as_str()) && !OTHER_KEYS.contains(&key.as_str()) {
            let hint = suggestion(key, OUR_KEYS.into_iter().chain(OTHER_KEYS));
            bail!("unknown key '{key}'; the keys are {}{hint}", OUR_KEYS.join(", "));
        }
        if !value.is_null() {
            set(&mut settings, key, value).map_err(|error| error.context(key))?;
        }
    }
    Ok(settings)
}

fn set(settings: &mut Settings, key: &str, value: &Value) -> Result<()> {
    match key {
        "dyn_dim" => settings.dyn_dim = Some(value.as_i64().ok_or_else(|| fault!("expected an integer, got {value}"))?),
        "non_tensor" => settings.non_tensor = Some(flag(value)?),
        "per_latent" => settings.per_latent = Some(flag(value)?),
        "sparse" => settings.sparse = Some(flag(value)?),
        "required" => settings.optional |= !flag(value)?,
        "intermediate_only" => settings.optional |= flag(value)?,
        "dtype" => settings.dtype = Some(word(value)?.parse()?),
        "pad_value" => settings.pad_value = Some(number(value)?),
        "dims" => {
            let name = |name: &Value| if name.is_null() { Ok(Constant::Null) } else { word(name).map(Constant::Text) };
            settings.dims = Some(
                value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice)
                    .iter()
                    .map(name)
                    .collect::<Result<_>>()?,
            );
        }
        "labels" => {
            let usage = || fault!("expected a list for each dimension, as in {{features: [u, v]}}");
            let labels = |(dim, labels): (&String, &Value)| {
                Ok((
                    dim.clone(),
                    Labels::new(labels.as_array().ok_or_else(usage)?.iter().map(word).collect::<Result<_>>()?)?,
                ))
            };
            settings.labels = Some(value.as_object().ok_or_else(usage)?.iter().map(labels).collect::<Result<_>>()?);
        }
        "coords" => {
            let entry =
                |(dim, given): (&String, &Value)| Ok((dim.clone(), coords(given).map_err(|error| error.context(dim))?));
            settings.coords = Some(match (value.as_object(), flag(value)) {
                (Some(dims), _) => GivenCoords::Set(dims.iter().map(entry).collect::<Result<_>>()?),
                (_, Ok(false)) => GivenCoords::Dropped,
                (_, Ok(true)) => GivenCoords::Set(Vec::new()),
                _ => bail!("expected false, or a list for each dimension, as in {{level: [500, 850]}}"),
            });
        }
        _ => {}
    }
    Ok(())
}

/// A list of numbers, times or durations, their notation, or false.
fn coords(value: &Value) -> Result<Option<Coords>> {
    let constant = |item: &Value| match item {
        Value::String(text) => Ok(Constant::Text(text.clone())),
        other => number(other),
    };
    match value {
        Value::Array(items) => {
            Coords::of_constants(None, &items.iter().map(constant).collect::<Result<Vec<_>>>()?).map(Some)
        }
        Value::String(text) if text.trim_start().starts_with('(') => text.parse().map(Some),
        other if flag(other) == Ok(false) => Ok(None),
        other => bail!("expected a list of numbers, times or durations, or false, got {other}"),
    }
}

/// What a `col_cfg`, or the file at that path, asks of a column's coordinates.
pub fn given_coords(col_cfg: &str, column: &str) -> Result<Option<GivenCoords>> {
    Ok(ColCfg::load(col_cfg)?.settings_at(&[column]).coords)
}

fn flag(value: &Value) -> Result<bool> {
    match word(value).unwrap_or_default().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => bail!("expected true or false, got {value}"),
    }
}

/// A name or a label, which YAML may have taken for a number.
fn word(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        // How a fraction was spelt is lost by now.
        Value::Bool(_) | Value::Number(_) if !value.is_f64() => Ok(value.to_string()),
        _ => bail!("expected a name, got {value}; put it in quotes"),
    }
}

fn number(value: &Value) -> Result<Constant> {
    // YAML writes .nan and -.inf.
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
        .to_ascii_lowercase()
        .replace(".nan", "nan")
        .replace(".inf", "inf");
    Constant::parse_number(&text).ok_or_else(|| fault!("expected a number, got {value}"))
}
