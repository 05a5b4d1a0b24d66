//! Writes a Zarr store of version 2 or 3, with consolidated metadata, as xarray would.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use tensql_core::types::DType;
use tensql_core::{Result, bail};

use super::{Dataset, Written};
use crate::files::grid::attributes::{Attributes, point, text};
use crate::files::grid::slabs;
use crate::files::grid::zarr::{
    ALONG, ARRAY, ATTRIBUTES, Array, CONSOLIDATED, DIMENSIONS, GROUP, MARKERS, NODE, replace,
};
use crate::files::write::Stage;

const CHUNK_BYTES: usize = 2 << 20;

/// A chunk has room for up to this many rows that are added later.
const SPARE_ROWS: usize = 1024;

pub(super) fn is_store(folder: &Path) -> bool {
    MARKERS.iter().any(|marker| folder.join(marker).is_file())
}

/// Only a store is replaced, so that a slip in the path deletes nothing else.
pub(super) fn stage(target: &Path) -> Result<Stage> {
    let is_free = !target.exists() || target.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if !is_free && !is_store(target) {
        bail!("something is there that is not a Zarr store, and it will not be replaced");
    }
    Stage::for_folder(target, None)
}

pub(super) fn save(path: &Path, document: &Value) -> Result<()> {
    replace(path, text(document).as_bytes())
}

fn chunk(variable: &Written, along: &str) -> Vec<usize> {
    let mut shape = variable.shape.clone();
    if variable.dims.first().is_some_and(|first| first == along) {
        shape[0] = shape[0].max(SPARE_ROWS);
    }
    slabs(&shape, variable.dtype.map_or(64, DType::width), CHUNK_BYTES)
}

fn version_2(variable: &Written, chunk: &[usize], mut attributes: Attributes) -> [Value; 2] {
    let dtype = variable.dtype.map_or("|O".to_owned(), |dtype| {
        format!("{}{}{}", if dtype.width() == 1 { '|' } else { '<' }, &dtype.name()[..1], dtype.width())
    });
    // xarray takes it for the value that means missing.
    let fill = match attributes.shift_remove("_FillValue").filter(|fill| fill.is_number() && variable.dtype.is_some()) {
        None if variable.dtype.is_some_and(DType::is_float) => "NaN".into(),
        fill => fill.unwrap_or_default(),
    };
    attributes.insert(DIMENSIONS.to_owned(), json!(variable.dims));
    let array = json!({
        "zarr_format": 2, "shape": variable.shape, "chunks": chunk, "dtype": dtype, "fill_value": fill, "order": "C",
        "filters": variable.dtype.is_none().then(|| json!([{"id": "vlen-utf8"}])),
        "compressor": {"id": "zstd", "level": 1, "checksum": true}, "dimension_separator": ".",
    });
    [array, attributes.into()]
}

fn version_3(variable: &Written, chunk: &[usize], mut attributes: Attributes) -> Value {
    let (fill, serializer) = match variable.dtype {
        None => (json!(""), json!({"name": "vlen-utf8", "configuration": {}})),
        Some(dtype) => {
            let fill = if dtype.is_float() {
                json!("NaN")
            } else if dtype == DType::Bool {
                json!(false)
            } else {
                json!(0)
            };
            (fill, json!({"name": "bytes", "configuration": {"endian": "little"}}))
        }
    };
    if let Some(missing) = attributes.get_mut("_FillValue").filter(|_| variable.dtype.is_some_and(DType::is_float))
        && let Some(number) = point(missing)
    {
        *missing = BASE64_STANDARD.encode(number.float().to_le_bytes()).into();
    }
    json!({
        "zarr_format": 3, "node_type": "array", "shape": variable.shape,
        "data_type": variable.dtype.map_or("string", DType::name),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill,
        "codecs": [serializer, {"name": "zstd", "configuration": {"level": 1, "checksum": true}}],
        "attributes": attributes, "dimension_names": variable.dims,
    })
}

pub(super) fn write(dataset: Dataset, version: u8, root: &Path) -> Result<()> {
    let (mut documents, mut attributes) = (Map::new(), dataset.attributes);
    attributes.extend(dataset.must_name_along.then(|| (ALONG.to_owned(), dataset.along.as_str().into())));
    for variable in &dataset.variables {
        let (name, folder, chunk) = (&variable.name, root.join(&variable.name), chunk(variable, &dataset.along));
        fs::create_dir(&folder)?;
        let array = if version == 2 {
            let [array, attributes] = version_2(variable, &chunk, variable.attributes.clone());
            save(&folder.join(ATTRIBUTES), &attributes)?;
            documents
                .extend([(format!("{name}/{ARRAY}"), array.clone()), (format!("{name}/{ATTRIBUTES}"), attributes)]);
            array
        } else {
            documents.entry(name).or_insert(version_3(variable, &chunk, variable.attributes.clone())).clone()
        };
        save(&folder.join(if version == 2 { ARRAY } else { NODE }), &array)?;
        Array::to_write(&folder, &array)?.write(&variable.values, None)?;
    }
    if version == 3 {
        let consolidated = json!({"kind": "inline", "must_understand": false, "metadata": documents});
        let group = json!({"zarr_format": 3, "node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated});
        return save(&root.join(NODE), &group);
    }
    for (name, document) in [(GROUP, json!({"zarr_format": 2})), (ATTRIBUTES, attributes.into())] {
        save(&root.join(name), &document)?;
        documents.insert(name.to_owned(), document);
    }
    save(&root.join(CONSOLIDATED), &json!({"zarr_consolidated_format": 1, "metadata": documents}))
}
