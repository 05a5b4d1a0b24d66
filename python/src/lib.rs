//! `tensql._native`. The package around it holds the public classes and their documentation.

mod block;
mod effect;
mod foreign;
mod frame;
mod loader;
mod metadata;
mod plugin;
mod registry;
mod rows;
mod runtime;
mod session;
mod states;
mod stream;
mod table;
mod values;
mod wire;
mod writer;

use datafusion::error::DataFusionError;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: tensql::Allocator = tensql::Allocator;

pyo3::create_exception!(tensql, Error, PyException, "A fault in a query, a setting or the data.");

fn raise(error: DataFusionError) -> PyErr {
    Error::new_err(tensql::error_message(&error))
}

fn raise_core(error: tensql_core::Error) -> PyErr {
    Error::new_err(error.to_string())
}

#[pyfunction]
fn yaml_as_json(text: &str) -> PyResult<String> {
    Ok(tensql::internal::load_yaml(text).map_err(raise_core)?.to_string())
}

#[pyfunction]
fn run_command(py: Python, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tensql::internal::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(yaml_as_json, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(metadata::tensor_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(metadata::axis_order, module)?)?;
    module.add_function(wrap_pyfunction!(metadata::coords_in_col_cfg, module)?)?;
    module.add_function(wrap_pyfunction!(registry::registry, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::come_to_rest, module)?)?;
    module.add("MOST_NODES", tensql_calls::MOST_NODES)?;
    module.add_class::<table::Table>()?;
    module.add_class::<writer::Writer>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<frame::Frame>()
}
