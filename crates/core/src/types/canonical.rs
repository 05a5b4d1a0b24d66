//! Arrow's canonical tensor types, in field metadata, and Hugging Face's `ArrayND`.
//!
//! The JSON is handled here because arrow-rs 59 and pyarrow each reject what the other writes. We write pyarrow's
//! compact form. Labels, coordinates and the fill go in two places: pyarrow drops unknown keys of the extension's JSON
//! but keeps other field metadata, and Polars does the opposite.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::{Map, Value, json};

use super::{ColumnType, Constant, DType, Dim, Labels, TensorType, list_child};
use crate::{Result, bail, fault, first_repeated};

const NAME_KEY: &str = "ARROW:extension:name";
const METADATA_KEY: &str = "ARROW:extension:metadata";
const FIXED: &str = "arrow.fixed_shape_tensor";
const VARIABLE: &str = "arrow.variable_shape_tensor";
const SPARSE: &str = "tensql.sparse_tensor";
const OUR_KEY: &str = "tensql";
/// Version 2 adds coordinates, and 3 `bfloat16` and sparse tensors. A type is written in the first that has it.
const FORMAT_VERSION: u64 = 3;

/// Our own part of a field's metadata.
fn ours_in(field: &Field, json: &Value) -> Result<Option<Value>> {
    match (json.get(OUR_KEY), field.metadata().get(OUR_KEY)) {
        (Some(ours), _) => Ok(Some(ours.clone())),
        (None, text) => text.map(|text| parse_json(text)).transpose(),
    }
}

/// Pairs of bytes are numbers only where our metadata says so. Polars gives them a binary type of any length.
fn dtype_in(field: &Field, item: &DataType) -> Option<DType> {
    DType::of_elements(item).or(item.is_binary().then_some(DType::BFloat16)).filter(|&dtype| {
        dtype != DType::BFloat16 || {
            let json = parse_json(field.extension_type_metadata().unwrap_or_default()).unwrap_or_default();
            matches!(ours_in(field, &json), Ok(Some(ours)) if ours["dtype"] == dtype.name())
        }
    })
}

/// Arrow allows any element. A fixed shape of text or decimals is left as the plain list that it is stored as.
pub(super) fn is_tensor(field: &Field) -> bool {
    let is_foreign = |item: &DataType| !item.is_nested() && dtype_in(field, item).is_none();
    match field.extension_type_name() {
        Some(FIXED) => !list_child(field.data_type()).is_some_and(|item| is_foreign(item.data_type())),
        other => matches!(other, Some(VARIABLE | SPARSE)),
    }
}

/// The type of a canonical tensor field. `None` if the field is something else, an error if it is malformed.
pub(super) fn read(field: &Field) -> Result<Option<ColumnType>> {
    if !is_tensor(field) {
        return Ok(None);
    }
    let json = match field.extension_type_metadata().unwrap_or_default() {
        "" => json!({}),
        text => parse_json(text)?,
    };
    let is_sparse = field.extension_type_name() == Some(SPARSE);
    let (elements, sizes) = if field.extension_type_name() == Some(FIXED) {
        (field.data_type(), fixed_sizes(field.data_type(), &json)?)
    } else {
        variable_sizes(field.data_type(), &json, if is_sparse { "values" } else { "data" })?
    };
    let dtype = list_child(elements).and_then(|item| dtype_in(field, item.data_type()));
    let dtype = dtype.ok_or_else(|| fault!("a tensor holds a list of numbers or booleans, not {elements}"))?;
    let rank = sizes.len();
    if is_sparse && rank == 0 {
        bail!("a sparse tensor needs a dimension");
    }
    let mut stored = TensorType::held(dtype, sizes.into_iter().map(|size| Dim::new(None, size)).collect(), is_sparse)?;
    let name = |name: &Value| name.as_str().map(|name| if name.is_empty() { Constant::Null } else { name.into() });
    // Arrow lets a name repeat, and it could then mean either dimension.
    if let Some(names) = list(&json, "dim_names", Some(rank), name)?
        && first_repeated(names.iter().filter_map(|name| name.as_text().ok())).is_none()
    {
        stored = stored.named(&names)?;
    }

    let mut fill = None;
    if let Some(ours) = ours_in(field, &json)? {
        (stored, fill) = read_ours(stored, &ours)?;
    }

    // The specification says "permutation"; arrow-rs writes "permutations".
    let key = if json.get("permutation").is_some() { "permutation" } else { "permutations" };
    let order = list(&json, key, Some(rank), size)?.unwrap_or_else(|| (0..rank).collect());
    if !(0..rank).all(|axis| order.contains(&axis)) || is_sparse && !order.is_sorted() {
        bail!("the tensor's permutation {order:?} is not an order of its {rank} dimensions");
    }
    Ok(Some(ColumnType { tensor: stored.keeping(&order), order, fill, is_sparse }))
}

fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|error| fault!("the tensor's metadata is not JSON: {error}"))
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().and_then(|size| size.try_into().ok())
}

fn optional_size(value: &Value) -> Option<Option<usize>> {
    if value.is_null() { Some(None) } else { size(value).map(Some) }
}

/// The list under `key`, if there is one, with `len` entries that `entry` accepts.
fn list<T>(json: &Value, key: &str, len: Option<usize>, entry: impl Fn(&Value) -> Option<T>) -> Result<Option<Vec<T>>> {
    let Some(value) = json.get(key).filter(|value| !value.is_null()) else { return Ok(None) };
    value
        .as_array()
        .filter(|entries| len.is_none_or(|len| len == entries.len()))
        .and_then(|entries| entries.iter().map(entry).collect::<Option<_>>())
        .map(Some)
        .ok_or_else(|| fault!("'{key}' in the tensor's metadata is not a list with a valid entry for each dimension"))
}

fn fixed_sizes(storage: &DataType, json: &Value) -> Result<Vec<Option<usize>>> {
    let shape = list(json, "shape", None, size)?.ok_or_else(|| fault!("the tensor's metadata has no shape"))?;
    // A variable-length list here is what a Parquet writer that knows no fixed-size lists leaves; rows are checked.
    if let DataType::FixedSizeList(_, stored) = storage
        && super::element_count(shape.iter().copied()) != usize::try_from(*stored).ok()
    {
        bail!("the shape {shape:?} disagrees with the {stored} values stored in each row");
    }
    Ok(shape.into_iter().map(Some).collect())
}

/// The list under the name `elements`, and the sizes.
fn variable_sizes<'a>(
    storage: &'a DataType,
    json: &Value,
    elements: &str,
) -> Result<(&'a DataType, Vec<Option<usize>>)> {
    let part = |name| match storage {
        DataType::Struct(fields) => fields.find(name).map(|(_, field)| field.data_type()),
        _ => None,
    };
    let (Some(data), Some(DataType::FixedSizeList(_, rank @ 0..=1024))) = (part(elements), part("shape")) else {
        bail!("a variable-shape tensor is a struct of '{elements}' and a fixed-size 'shape', not {storage}");
    };
    let rank = *rank as usize;
    let sizes = list(json, "uniform_shape", Some(rank), optional_size)?;
    Ok((data, sizes.unwrap_or_else(|| vec![None; rank])))
}

fn read_ours(mut stored: TensorType, ours: &Value) -> Result<(TensorType, Option<Constant>)> {
    if !matches!(ours["version"].as_u64(), Some(1..=FORMAT_VERSION)) {
        bail!(
            "the tensor's labels have format version {}, and this tensql reads 1 to {FORMAT_VERSION}",
            ours["version"]
        );
    }
    let texts = |labels: &Value| match labels {
        Value::Null => Some(None),
        other => {
            other.as_array()?.iter().map(|label| label.as_str().map(str::to_owned)).collect::<Option<_>>().map(Some)
        }
    };
    for (axis, labels) in list(ours, "labels", Some(stored.rank()), texts)?.into_iter().flatten().enumerate() {
        if let Some(labels) = labels {
            stored = stored.labelled(axis, Labels::new(labels)?)?;
        }
    }
    let text = |coords: &Value| if coords.is_null() { Some(None) } else { Some(Some(coords.as_str()?.to_owned())) };
    for (axis, coords) in list(ours, "coords", Some(stored.rank()), text)?.into_iter().flatten().enumerate() {
        if let Some(coords) = coords {
            stored = stored.located(axis, coords.parse()?)?;
        }
    }
    Ok((stored, ours["pad_value"].as_str().and_then(Constant::parse_number)))
}

/// The shape that a Hugging Face `Array2D` to `Array5D` field declares.
pub(super) fn hugging_face_shape(field: &Field) -> Option<Vec<Option<usize>>> {
    field.extension_type_name().filter(|name| name.starts_with("datasets.features.features.Array"))?;
    let json = parse_json(field.extension_type_metadata()?).ok()?;
    json.get(0)?.as_array()?.iter().map(optional_size).collect()
}

pub(super) fn apply_declared_shape(dims: &mut [Dim], shape: &[Option<usize>]) -> Result<()> {
    if shape.len() != dims.len() {
        bail!("the declared shape has {} dimensions, but the lists are nested {} deep", shape.len(), dims.len());
    }
    dims.iter_mut().zip(shape).for_each(|(dim, size)| dim.size = size.or(dim.size));
    Ok(())
}

impl ColumnType {
    /// A field of the canonical type. It is always row-major: pyarrow misreads some permutations.
    pub fn canonical_field(&self, name: &str) -> Field {
        let dims = self.tensor.dims();
        let storage = self.storage(Field::new_list_field(self.tensor.dtype().to_arrow(), true), DataType::List);
        let field = Field::new(name, storage, true);
        if dims.is_empty() {
            return field;
        }
        let fixed = self.fixed_size().is_some();
        let sizes = || dims.iter().map(|dim| json!(dim.size)).collect::<Value>();
        let mut json = Map::new();
        if fixed {
            json.insert("shape".into(), sizes());
        }
        if self.tensor.has_names() {
            json.insert("dim_names".into(), dims.iter().map(|dim| dim.name.as_deref().unwrap_or_default()).collect());
        }
        if !fixed && dims.iter().any(|dim| dim.size.is_some()) {
            json.insert("uniform_shape".into(), sizes());
        }
        let unfixed = if self.is_sparse { SPARSE } else { VARIABLE };
        let mut metadata = HashMap::from([(NAME_KEY.to_owned(), if fixed { FIXED } else { unfixed }.to_owned())]);
        if let Some(ours) = self.our_metadata() {
            metadata.insert(OUR_KEY.to_owned(), ours.to_string());
            json.insert(OUR_KEY.into(), ours);
        }
        metadata.insert(METADATA_KEY.to_owned(), Value::Object(json).to_string());
        field.with_metadata(metadata)
    }

    fn our_metadata(&self) -> Option<Value> {
        let dims = self.tensor.dims();
        let labelled = dims.iter().any(|dim| dim.labels.is_some());
        let located = dims.iter().any(|dim| dim.coords.is_some());
        let is_brain = self.tensor.dtype() == DType::BFloat16;
        let version = if is_brain || self.is_sparse { 3 } else { 1 + u64::from(located) };
        let mut ours = json!({ "version": version });
        if is_brain {
            ours["dtype"] = self.tensor.dtype().name().into();
        }
        if located {
            ours["coords"] = dims.iter().map(|dim| json!(dim.coords.as_ref().map(|own| format!("{own:#}")))).collect();
        }
        if labelled {
            ours["labels"] = dims.iter().map(|dim| json!(dim.labels.as_deref())).collect();
        }
        if let Some(fill) = &self.fill {
            // As text, because JSON has no NaN or infinity.
            ours["pad_value"] = fill.to_string().into();
        }
        (labelled || version > 1 || self.fill.is_some()).then_some(ours)
    }
}
