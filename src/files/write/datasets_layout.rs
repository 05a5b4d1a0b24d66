//! Columns as `datasets` can hold them, and the `col_cfg` that makes them what they were.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use serde_json::{Map, Value, json};
use tensql_core::column::{Lists, Rewrite, Stored, cast_exactly, list_of, nest};
use tensql_core::eval::{Chain, LIST_DIMS_KEY};
use tensql_core::types::{ColumnType, Dim, children, describe};
use tensql_core::{Result, bail, fault};

use crate::files::batches::in_column;

/// The ranks of `Array2D` to `Array5D`.
const ARRAY_RANKS: std::ops::RangeInclusive<usize> = 2..=5;

pub struct Layout {
    pub schema: SchemaRef,
    pub col_cfg: String,
    columns: Vec<Rewrite>,
}

impl Layout {
    pub fn new(schema: &Schema) -> Result<Self> {
        let mut planner = Planner { columns: schema, entries: Vec::new() };
        let column = |field: &FieldRef| {
            let name = field.name();
            planner
                .plan(field, name)
                .map_err(|error| error.context(format_args!("datasets cannot hold column '{name}'")))
        };
        let columns = schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        let col_cfg = col_cfg_text(&planner.entries);
        let schema = Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Fields>()));
        Ok(Self { schema, col_cfg, columns })
    }

    pub(super) fn apply(&self, batch: &RecordBatch, first_row: usize) -> Result<RecordBatch> {
        let column = |(rewrite, array): (&Rewrite, &ArrayRef)| {
            rewrite.apply(array).map_err(|error| in_column(rewrite, first_row, error))
        };
        Ok(RecordBatch::try_new(
            self.schema.clone(),
            self.columns.iter().zip(batch.columns()).map(column).collect::<Result<_>>()?,
        )?)
    }
}

/// Each line is JSON, which YAML reads too.
pub fn col_cfg_text(entries: &[(String, Value)]) -> String {
    let lines = entries.iter().map(|(path, settings)| format!("{}: {settings}\n", json!(path)));
    let version = if entries.iter().any(|(_, settings)| settings.get("coords").is_some()) { 2 } else { 1 };
    lines.fold(format!("# Written by tensql, version {version}.\n"), |text, line| text + &yaml_safe(&line))
}

/// JSON with the characters escaped that YAML forbids, or takes for the end of a line.
fn yaml_safe(json: &str) -> String {
    let is_unsafe =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// `datasets` would copy a store whose fields are not as it makes them: nullable, and with items called `item`.
fn retyped(name: &str, to: DataType) -> Rewrite {
    Rewrite::cast(Field::new(name, to, true))
}

struct Planner<'a> {
    columns: &'a Schema,
    entries: Vec<(String, Value)>,
}

impl Planner<'_> {
    fn plan(&mut self, field: &FieldRef, path: &str) -> Result<Rewrite> {
        if let Some(column) = ColumnType::declared(field)? {
            return Ok(self.tensors(field.name(), column, path));
        }
        let bare = Arc::new(Field::new(field.name(), field.data_type().clone(), true));
        match (field.data_type(), children(field.data_type())) {
            (DataType::Struct(fields), [_, ..]) => {
                let part = |child: &FieldRef| {
                    self.plan(child, &format!("{path}.{}", child.name())).map_err(|error| error.in_field(child.name()))
                };
                Ok(Rewrite::of_struct(&bare, fields.iter().map(part).collect::<Result<_>>()?))
            }
            (DataType::Map(..), [entries]) => match children(entries.data_type()) {
                [key, value] if key.data_type().is_integer() => self.per_latent(field.name(), value, path),
                _ => bail!("it has no maps but those from latents, and this is {}", describe(field)),
            },
            (_, [item]) => {
                if ColumnType::inferred(&bare)?.is_some() {
                    self.set(path, json!({ "non_tensor": true }));
                }
                if let Some(dims) =
                    field.metadata().get(LIST_DIMS_KEY).and_then(|dims| serde_json::from_str::<Value>(dims).ok())
                {
                    self.set(path, json!({ "dims": dims }));
                }
                Ok(Rewrite::of_list(&bare, self.plan(&Arc::new(item.as_ref().clone().with_name("item")), path)?))
            }
            (DataType::Dictionary(_, values), _) if !values.is_nested() => {
                Ok(retyped(field.name(), values.as_ref().clone()))
            }
            (DataType::RunEndEncoded(_, values), _) if !values.data_type().is_nested() => {
                Ok(retyped(field.name(), values.data_type().clone()))
            }
            (&DataType::Decimal32(digits, scale) | &DataType::Decimal64(digits, scale), _) => {
                Ok(retyped(field.name(), DataType::Decimal128(digits, scale)))
            }
            (DataType::Utf8View, _) => Ok(retyped(field.name(), DataType::Utf8)),
            (DataType::Interval(_) | DataType::FixedSizeBinary(_), _) => {
                bail!("it has no type for {}", describe(field))
            }
            (other, _) if other.is_nested() => bail!("it has no type for {}", describe(field)),
            (other, _) => Ok(retyped(field.name(), other.clone())),
        }
    }

    fn set(&mut self, path: &str, settings: Value) {
        match (self.entries.iter_mut().find(|(known, _)| known == path), settings) {
            (Some((_, Value::Object(known))), Value::Object(settings)) => known.extend(settings),
            (_, Value::Object(settings)) if settings.is_empty() => {}
            (_, settings) => self.entries.push((path.to_owned(), settings)),
        }
    }

    fn tensors(&mut self, name: &str, column: ColumnType, path: &str) -> Rewrite {
        let (dims, dtype) = (column.tensor.dims(), column.tensor.dtype());
        let varying: Vec<_> = (0..dims.len()).filter(|&axis| dims[axis].size.is_none()).collect();
        let is_array = ARRAY_RANKS.contains(&dims.len()) && varying.len() <= 1;
        let front = if let [axis] = varying[..] { axis } else { 0 };
        self.set(path, settings(&column, front, self.columns.field_with_name(name).ok().filter(|_| path != name)));

        let chain = Chain::input(0, column.clone()).swap(0, front);
        let sizes: Vec<_> = chain.tensor.dims().iter().map(|dim| dim.size).collect();
        let kind = sizes.iter().rev().fold(dtype.to_arrow(), |item, size| match size {
            Some(size) if !is_array => DataType::new_fixed_size_list(item, *size as i32, true),
            _ => DataType::new_list(item, true),
        });
        let mut field = Field::new(name, kind, true);
        if is_array {
            field.set_metadata(HashMap::from([
                (
                    "ARROW:extension:name".to_owned(),
                    format!("datasets.features.features.Array{}DExtensionType", sizes.len()),
                ),
                ("ARROW:extension:metadata".to_owned(), json!([sizes, dtype.name()]).to_string()),
            ]));
        }
        as_lists(chain, field, sizes)
    }

    fn per_latent(&mut self, name: &str, value: &FieldRef, path: &str) -> Result<Rewrite> {
        self.set(path, json!({ "per_latent": true }));
        Ok(as_pairs(name, self.plan(&Arc::new(value.as_ref().clone().with_name("item")), path)?))
    }
}

/// A chain's tensors as the nested lists of `field`, whose type or metadata fixes these `sizes`.
pub fn as_lists(chain: Chain, field: Field, sizes: Vec<Option<usize>>) -> Rewrite {
    let kind = field.data_type().clone();
    Rewrite::new(field, move |array| {
        let stored = chain.store(std::slice::from_ref(array), &Vec::from_iter(0..sizes.len()))?;
        check_sizes(&stored, &sizes)?;
        cast_exactly(&nest(&stored)?, &kind)
    })
}

/// A map from latents as a struct of two lists, whose values go through `values`.
pub fn as_pairs(name: &str, values: Rewrite) -> Rewrite {
    let kinds = [DataType::new_list(DataType::Int64, true), DataType::List(values.field.clone())];
    let fields: Fields =
        ["latents", "per_latent"].into_iter().zip(kinds).map(|(name, kind)| Field::new(name, kind, true)).collect();
    Rewrite::new(Field::new_struct(name, fields.clone(), true), move |array| {
        let maps = Lists::expect(array)?;
        let entries = maps.used_values();
        let parts = [
            cast_exactly(entries.as_struct().column(0), &DataType::Int64)?,
            values.apply(entries.as_struct().column(1)).map_err(|error| error.map_row(|entry| maps.owner(entry)))?,
        ];
        let lists = fields
            .iter()
            .zip(parts)
            .map(|(field, part)| list_of(field.data_type(), maps.used_offsets(), part, maps.nulls.clone()));
        Ok(Arc::new(StructArray::try_new(fields.clone(), lists.collect::<Result<_>>()?, array.nulls().cloned())?))
    })
}

/// A field that shares a column's name would take that column's settings wherever its own are silent.
fn settings(column: &ColumnType, front: usize, namesake: Option<&Field>) -> Value {
    let has_coords = |other: ColumnType| other.tensor.dims().iter().any(|dim| dim.coords.is_some());
    let (is_explicit, would_take_coords) =
        (namesake.is_some(), namesake.and_then(|other| ColumnType::declared(other).ok()?).is_some_and(has_coords));
    let (dims, mut settings) = (column.tensor.dims(), Map::new());
    let labelled = |(axis, dim): (usize, &Dim)| {
        Some((dim.name.as_deref().map_or(axis.to_string(), str::to_owned), json!(dim.labels.as_deref()?)))
    };
    let labels: Map<_, _> = dims.iter().enumerate().filter_map(labelled).collect();
    let entries = [
        ("dyn_dim", front > 0, json!(front)),
        ("dims", column.tensor.has_names(), dims.iter().map(|dim| json!(dim.name.as_deref())).collect()),
        ("labels", !labels.is_empty(), labels.into()),
        ("non_tensor", false, json!(false)),
    ];
    settings.extend(
        entries
            .into_iter()
            .filter(|(_, is_needed, _)| *is_needed || is_explicit)
            .map(|(key, _, value)| (key.to_owned(), value)),
    );
    let located = |(axis, dim): (usize, &Dim)| {
        Some((
            dim.name.as_deref().map_or(axis.to_string(), str::to_owned),
            format!("{:#}", dim.coords.as_ref()?).into(),
        ))
    };
    let coords: Map<_, _> = dims.iter().enumerate().filter_map(located).collect();
    if !coords.is_empty() || would_take_coords {
        settings.insert("coords".to_owned(), coords.into());
    }
    settings.extend(column.fill.iter().map(|fill| ("pad_value".to_owned(), json!(fill.to_string()))));
    settings.into()
}

/// Below an empty list nothing tells a size, so one that the type does not fix must be 0 there.
fn check_sizes(stored: &Stored, fixed: &[Option<usize>]) -> Result<()> {
    for row in (0..stored.len).filter(|&row| stored.is_valid(row)) {
        let mut below_empty = stored.extents.shape(row).zip(fixed).skip_while(|(size, _)| *size > 0);
        if below_empty.any(|(size, fixed)| size > 0 && fixed.is_none()) {
            let shape: Vec<_> = stored.extents.shape(row).collect();
            return Err(fault!("the nested lists of datasets cannot hold the shape {shape:?}; write Parquet or Arrow")
                .at_row(row));
        }
    }
    Ok(())
}
