//! The registry as plain data, from which the Polars methods are generated.

use pyo3::prelude::*;
use tensql_core::ops::{Op, SECTIONS};

#[derive(IntoPyObject)]
pub struct Function {
    name: &'static str,
    section: &'static str,
    signature: String,
    doc: &'static str,
    aggregate: bool,
    params: Vec<(&'static str, String, bool)>,
    example: &'static str,
    gives: &'static str,
}

#[pyfunction]
pub fn registry() -> Vec<Function> {
    let function = |section, op: &Op| Function {
        name: op.name,
        section,
        signature: op.signature(),
        doc: op.doc.trim(),
        aggregate: op.is_aggregate(),
        params: op.params.iter().map(|param| (param.name, format!("{:?}", param.kind), param.optional)).collect(),
        example: op.example.0,
        gives: op.example.1,
    };
    SECTIONS
        .iter()
        .flat_map(|(section, files)| files.iter().copied().flatten().map(|op| function(*section, op)))
        .collect()
}
