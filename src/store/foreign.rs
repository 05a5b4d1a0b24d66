//! Other libraries' ways to store lists and tensors, as Arrow's usual ones.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde_json::{Value, json};
use tensql_core::column::Rewrite;
use tensql_core::types::{MAX_RANK, children};
use tensql_core::{Result, bail};

const RAY_FIXED: [&str; 2] = ["ray.data.arrow_tensor", "ray.data.arrow_tensor_v2"];
const RAY_VARIABLE: &str = "ray.data.arrow_variable_shaped_tensor";

pub(super) fn made_usual(field: &FieldRef) -> Result<Rewrite> {
    Rewrite::plan(field, &mut |field, _| match (field.extension_type_name(), field.data_type()) {
        (Some(name), _) if name == RAY_VARIABLE || RAY_FIXED.contains(&name) => of_ray(field, name).map(Some),
        (_, DataType::ListView(item) | DataType::LargeListView(item)) => {
            // Views may overlap, and then hold more than their buffer.
            let lists = Rewrite::cast(field.as_ref().clone().with_data_type(DataType::LargeList(item.clone())));
            let inside = made_usual(&lists.field)?;
            Ok(Some(lists.then(inside)))
        }
        _ => Ok(None),
    })
}

/// Ray's metadata is the shape, or the rank. Its storage is nearly that of the canonical types.
fn of_ray(field: &Field, name: &str) -> Result<Rewrite> {
    let stated: Value = serde_json::from_str(field.extension_type_metadata().unwrap_or_default()).unwrap_or_default();
    let rank = stated.as_u64().filter(|&rank| rank <= MAX_RANK as u64);
    let (canonical, metadata, storage) = match (name, rank, children(field.data_type())) {
        (RAY_VARIABLE, Some(rank), [data, _]) => {
            let shape = Field::new("shape", DataType::new_fixed_size_list(DataType::Int32, rank as i32, true), true);
            ("arrow.variable_shape_tensor", json!({}), DataType::Struct(vec![data.clone(), shape.into()].into()))
        }
        (_, _, [_]) if stated.is_array() => {
            ("arrow.fixed_shape_tensor", json!({ "shape": stated }), field.data_type().clone())
        }
        _ => bail!("it is a {name} whose shape is not JSON; a pickle is never loaded"),
    };
    let metadata = HashMap::from([
        ("ARROW:extension:name".to_owned(), canonical.to_owned()),
        ("ARROW:extension:metadata".to_owned(), metadata.to_string()),
    ]);
    Ok(Rewrite::cast(Field::new(field.name(), storage, true).with_metadata(metadata)))
}
