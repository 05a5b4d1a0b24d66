//! Reads the pickles in which the package describes constants and calls. A Polars plugin gets its settings in no
//! other form, and query parameters share it. They hold only plain values, and reading them runs nothing.

use std::collections::HashMap;

use arrow::array::{ArrayData, make_array};
use arrow::datatypes::Field;
use arrow::ipc::reader::StreamReader;
use serde_pickle::{HashableValue, Value};
use tensql::internal::{Parameter, Parameters};
use tensql_calls::Node;
use tensql_core::column::{Extents, Stored};
use tensql_core::types::{ColumnType, Constant, DType, Dim, TensorType};
use tensql_core::{Result, fault, ops};

/// `{"nodes": [node, …]}`.
pub fn nodes(pickle: &[u8]) -> Result<Vec<Node>> {
    match entries(pickle)?.remove("nodes") {
        Some(Value::List(nodes)) => nodes.iter().map(node).collect(),
        _ => Err(malformed()),
    }
}

/// `{name: node, …}`, where no node is a call.
pub fn parameters(pickle: &[u8]) -> Result<Parameters> {
    let parameter = |(name, value)| match node(&value)? {
        Node::Constant(value) => Ok((name, Parameter::Literal(value))),
        Node::Tensor(field, array) => Ok((name, Parameter::Typed(field, array))),
        _ => Err(malformed()),
    };
    entries(pickle)?.into_iter().map(parameter).collect::<Result<_>>().map(Parameters)
}

fn malformed() -> tensql_core::Error {
    fault!("the expression was made by another version of tensql")
}

fn entries(pickle: &[u8]) -> Result<HashMap<String, Value>> {
    let Ok(Value::Dict(entries)) = serde_pickle::value_from_slice(pickle, Default::default()) else {
        return Err(malformed());
    };
    let entry = |(key, value)| if let HashableValue::String(key) = key { Ok((key, value)) } else { Err(malformed()) };
    entries.into_iter().map(entry).collect()
}

fn node(value: &Value) -> Result<Node> {
    let Value::Tuple(parts) = value else { return Err(malformed()) };
    let [Value::String(kind), parts @ ..] = parts.as_slice() else { return Err(malformed()) };
    let call = |name: &str, arguments: &[Value]| -> Result<_> {
        Ok((ops::find(name).ok_or_else(malformed)?, arguments.iter().map(position).collect::<Result<_>>()?))
    };
    match (kind.as_str(), parts) {
        ("input", [index]) => position(index).map(Node::Input),
        ("references", []) => Ok(Node::References),
        ("constant", [value]) => constant(value).map(Node::Constant),
        ("typed", [Value::Bytes(stream)]) => {
            let batch = StreamReader::try_new(stream.as_slice(), None)?.next().ok_or_else(malformed)??;
            match (&batch.schema_ref().fields()[..], batch.columns()) {
                ([field], [array]) if array.len() == 1 => Ok(Node::Tensor(field.clone(), array.clone())),
                _ => Err(malformed()),
            }
        }
        ("array", [Value::String(kind), width, Value::List(shape), Value::Bytes(cells)]) => {
            array(kind, position(width)?, shape.iter().map(position).collect::<Result<_>>()?, cells)
        }
        ("call", [Value::String(name), arguments @ ..]) => call(name, arguments).map(|(op, args)| Node::Call(op, args)),
        ("operator", [Value::String(name), arguments @ ..]) => {
            call(name, arguments).map(|(op, args)| Node::Operator(op, args))
        }
        _ => Err(malformed()),
    }
}

/// Row-major elements of one of NumPy's kinds, as a tagged tensor.
fn array(kind: &str, width: usize, shape: Vec<usize>, cells: &[u8]) -> Result<Node> {
    let family = match kind {
        "f" => "float",
        "i" => "int",
        _ => "uint",
    };
    let dtype: DType = format!("{family}{}", 8 * width).parse()?;
    let column =
        ColumnType::from(TensorType::new(dtype, shape.iter().map(|&size| Dim::new(None, Some(size))).collect())?);
    let values = ArrayData::builder(dtype.to_arrow()).len(shape.iter().product()).add_buffer(cells.into()).build()?;
    let stored = Stored { values: make_array(values), len: 1, nulls: None, extents: Extents::Uniform(shape) };
    let array = stored.to_array(&column, &column.tagged())?;
    Ok(Node::Tensor(Field::new("value", array.data_type().clone(), true).into(), array))
}

fn position(value: &Value) -> Result<usize> {
    if let Value::I64(position) = value { usize::try_from(*position).ok() } else { None }.ok_or_else(malformed)
}

/// A struct is a tuple of pairs, because a pickled dict is read without its order.
fn constant(value: &Value) -> Result<Constant> {
    let entry = |pair: &Value| match pair {
        Value::Tuple(pair) if let [Value::String(name), value] = pair.as_slice() => {
            Ok((name.clone(), constant(value)?))
        }
        _ => Err(malformed()),
    };
    Ok(match value {
        Value::None => Constant::Null,
        Value::Bool(value) => Constant::Bool(*value),
        Value::I64(value) => Constant::Int((*value).into()),
        Value::Int(value) => Constant::Int(value.try_into().map_err(|_| malformed())?),
        Value::F64(value) => Constant::Float(*value),
        Value::String(text) => Constant::Text(text.clone()),
        Value::List(items) => Constant::List(items.iter().map(constant).collect::<Result<_>>()?),
        Value::Tuple(entries) => Constant::Struct(entries.iter().map(entry).collect::<Result<_>>()?),
        _ => return Err(malformed()),
    })
}
