//! The metadata that makes an array's storage a column of tensors.

use std::collections::HashMap;

use pyo3::prelude::*;
use tensql_core::first_repeated;
use tensql_core::types::{ColumnType, DType, Dim, Labels, TensorType};

use crate::raise_core;

/// Each axis has a name, or an empty one, and perhaps labels. Where a name repeats, as xarray allows, none is kept.
#[pyfunction]
pub fn tensor_metadata(
    sizes: Vec<Option<usize>>,
    axes: Vec<(String, Option<Vec<String>>)>,
) -> PyResult<HashMap<String, String>> {
    let are_distinct = first_repeated(axes.iter().map(|(name, _)| name).filter(|name| !name.is_empty())).is_none();
    let dim = |(size, (name, labels)): (_, (String, Option<_>))| {
        let mut dim = Dim::new(Some(name.as_str()).filter(|name| are_distinct && !name.is_empty()), size);
        dim.labels = labels.map(Labels::new).transpose()?;
        Ok(dim)
    };
    let dims = sizes.into_iter().zip(axes).map(dim).collect::<tensql_core::Result<_>>();
    // The dtype is the storage's to tell.
    let tensor = dims.and_then(|dims| TensorType::new(DType::Bool, dims)).map_err(raise_core)?;
    Ok(ColumnType::from(tensor).canonical_field("").metadata().clone())
}
