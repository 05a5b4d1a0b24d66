//! Partitions as Hive names them: a folder such as `layer=3` gives its rows a key.

use arrow::datatypes::DataType;
use chrono::NaiveDate;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// In a file's metadata, a JSON list of those keys of its partitions that were text, which `1` or `true` does not show.
pub const TEXT_KEYS: &str = "tensql.text_keys";

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The key and the value that a folder's name gives, if it is a partition.
pub fn parse(folder: &str) -> Option<(String, Option<String>)> {
    let (key, value) = folder.split_once('=').filter(|(key, _)| !key.is_empty() && !key.starts_with('.'))?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    Some((decoded(key), (value != NULL).then(|| decoded(value))))
}

pub fn folder(key: &str, value: &str) -> String {
    // Escaped, a dot at the start does not hide the folder, and Hive's word for null stays text.
    let key = utf8_percent_encode(key, ESCAPED).to_string();
    let key = key.strip_prefix('.').map_or_else(|| key.clone(), |rest| format!("%2E{rest}"));
    let escaped = if value == NULL { NON_ALPHANUMERIC } else { ESCAPED };
    format!("{key}={}", utf8_percent_encode(value, escaped))
}

/// The type of a key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum KeyType {
    Integer,
    Float,
    Boolean,
    Date,
    Text,
}

impl KeyType {
    /// The first that holds all the values as they are spelt: `007` and `3.10` are text.
    pub fn of<'a>(values: impl Iterator<Item = &'a str> + Clone) -> Self {
        let holds = |kind: &Self| values.clone().next().is_some() && values.clone().all(|value| kind.holds(value));
        [Self::Integer, Self::Float, Self::Boolean, Self::Date].into_iter().find(holds).unwrap_or(Self::Text)
    }

    fn holds(self, text: &str) -> bool {
        match self {
            Self::Integer => text.parse::<i64>().is_ok_and(|value| value.to_string() == text),
            Self::Float => text.parse::<f64>().is_ok_and(|value| {
                // Writers agree on the digits before an exponent, but not on how to spell that.
                let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, ""));
                let shortest = digits.parse::<f64>().map(|digits| digits.to_string());
                let is_exponent = exponent.is_empty() || exponent.starts_with(['-', '+']) || digits.contains('.');
                value.is_finite()
                    && is_exponent
                    && shortest.is_ok_and(|shortest| shortest == digits.strip_suffix(".0").unwrap_or(digits))
            }),
            Self::Boolean => ["true", "false", "True", "False"].contains(&text),
            Self::Date => text.len() == 10 && text.parse::<NaiveDate>().is_ok_and(|date| date.to_string() == text),
            Self::Text => true,
        }
    }

    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Text => DataType::Utf8,
        }
    }
}
