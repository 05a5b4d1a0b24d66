//! Arrow types as messages and the shell show them.

use arrow::datatypes::{DataType, Field};

use super::{ColumnType, DType, children};

/// In the metadata of a column that a file has but that cannot be read, the reason.
pub const UNREADABLE_KEY: &str = "tensql:unreadable";

/// The type of any field in a few words, with tensors in their own notation: `{id: int64, x: float32[pos=?]}`.
pub fn describe(field: &Field) -> String {
    if let Ok(Some(column)) = ColumnType::declared(field) {
        return column.to_string();
    }
    if let Some(why) = field.metadata().get(UNREADABLE_KEY) {
        return format!("unreadable ({why})");
    }
    let listed = |parts: Vec<String>| parts.join(", ");
    match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(fields), _) => {
            format!(
                "{{{}}}",
                listed(fields.iter().map(|field| format!("{}: {}", field.name(), describe(field))).collect())
            )
        }
        (DataType::Map(..), [entries]) => {
            format!("map<{}>", listed(children(entries.data_type()).iter().map(|part| describe(part)).collect()))
        }
        (_, [item]) => format!("list<{}>", describe(item)),
        (DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View, _) => "text".to_owned(),
        (other, _) => DType::from_arrow(other).map_or_else(|| other.to_string(), |dtype| dtype.to_string()),
    }
}
