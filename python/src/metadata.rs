//! The types of arrays that come from Python, and of columns that go there.

use std::collections::HashMap;

use arrow::array::{ArrayData, make_array};
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use pyo3::prelude::*;
use tensql::internal::{GivenCoords, given_coords};
use tensql_core::first_repeated;
use tensql_core::types::{ColumnType, Coords, DType, Dim, Labels, TensorType};

use crate::raise_core;

/// A dimension's name, or an empty one, and perhaps its labels, or its coordinates as an array of pyarrow's.
pub type Axis<'py> = (String, Option<Vec<String>>, Option<Bound<'py, PyAny>>);

pub fn axis_of<'py>(py: Python<'py>, dim: &Dim) -> PyResult<Axis<'py>> {
    let coords = dim.coords.as_ref().map(|coords| coords.to_array().to_data().to_pyarrow(py)).transpose()?;
    Ok((dim.name.clone().unwrap_or_default(), dim.labels.as_deref().map(<[_]>::to_vec), coords))
}

fn dim_of((name, labels, coords): Axis, size: Option<usize>) -> PyResult<Dim> {
    let mut dim = Dim::new(Some(name.as_str()).filter(|name| !name.is_empty()), size);
    let in_dim = |error: tensql_core::Error| raise_core(error.context(format_args!("dimension '{name}'")));
    let coords = coords.map(|coords| ArrayData::from_pyarrow_bound(&coords).map(make_array)).transpose()?;
    dim.labels = labels.map(Labels::new).transpose().map_err(in_dim)?;
    dim.coords = coords.map(|coords| Coords::of_array(&coords)).transpose().map_err(in_dim)?;
    Ok(dim)
}

/// The metadata that makes an array's storage a column of tensors. Where a name repeats, as xarray allows, none is kept.
#[pyfunction]
#[pyo3(signature = (sizes, axes, *, bfloat16 = false, sparse = false))]
pub fn tensor_metadata(
    sizes: Vec<Option<usize>>,
    axes: Vec<Axis>,
    bfloat16: bool,
    sparse: bool,
) -> PyResult<HashMap<String, String>> {
    let mut dims = axes.into_iter().zip(sizes).map(|(axis, size)| dim_of(axis, size)).collect::<PyResult<Vec<_>>>()?;
    if first_repeated(dims.iter().filter_map(|dim| dim.name.as_ref())).is_some() {
        dims.iter_mut().for_each(|dim| dim.name = None);
    }
    // Any other dtype is the storage's to tell.
    let tensor =
        TensorType::held(if bfloat16 { DType::BFloat16 } else { DType::Bool }, dims, sparse).map_err(raise_core)?;
    Ok(ColumnType { is_sparse: sparse, ..tensor.into() }.canonical_field("").metadata().clone())
}

/// Where each of `wanted`'s positions stands on `axis`, or `None` if they pair as they are. `sides` is for the error.
#[pyfunction]
pub fn axis_order(axis: Axis, wanted: Axis, sides: &str) -> PyResult<Option<Vec<usize>>> {
    dim_of(axis, None)?.order_for(&dim_of(wanted, None)?, 0, || sides.to_owned()).map_err(raise_core)
}

/// The dimensions of a column whose coordinates a `col_cfg` sets, and those whose it drops: `None` for all.
#[pyfunction]
pub fn coords_in_col_cfg(col_cfg: &str, column: &str) -> PyResult<(Vec<String>, Option<Vec<String>>)> {
    Ok(match given_coords(col_cfg, column).map_err(raise_core)? {
        None => (Vec::new(), Some(Vec::new())),
        Some(GivenCoords::Dropped) => (Vec::new(), None),
        Some(GivenCoords::Set(dims)) => {
            let those = |are_set| {
                dims.iter().filter(|(_, coords)| coords.is_some() == are_set).map(|(dim, _)| dim.clone()).collect()
            };
            (those(true), Some(those(false)))
        }
    })
}
