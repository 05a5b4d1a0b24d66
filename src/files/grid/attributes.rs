//! The attributes of variables, as JSON, and what a table keeps of them for its results.

use std::collections::HashMap;

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tensql_core::types::{Coords, DType, Point};
use tensql_core::{Result, fault};

pub type Attributes = Map<String, Value>;

/// Python writes these bare, which JSON does not allow. Here each is text that starts with a NUL.
const NOT_FINITE: [(&str, f64); 3] = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

/// JSON as Python writes it.
pub fn parse(text: &str) -> Result<Value> {
    let (mut strict, mut rest) = (String::with_capacity(text.len()), text.trim_start_matches('\u{feff}'));
    while let Some(start) = rest.find(['"', 'N', 'I', '-']) {
        let (before, token) = rest.split_at(start);
        let mut is_escaped = false;
        let is_end = |next: char| {
            let ends = next == '"' && !is_escaped;
            is_escaped = next == '\\' && !is_escaped;
            ends
        };
        let word = NOT_FINITE.iter().find(|(word, _)| token.starts_with(word)).map(|(word, _)| word);
        let len = match (word, token.strip_prefix('"')) {
            (Some(word), _) => word.len(),
            (_, Some(quoted)) => quoted.find(is_end).map_or(token.len(), |end| end + 2),
            _ => 1,
        };
        let (open, close) = if word.is_some() { ("\"\\u0000", "\"") } else { ("", "") };
        strict.extend([before, open, &token[..len], close]);
        rest = &token[len..];
    }
    serde_json::from_str(&(strict + rest)).map_err(|error| fault!("this is not valid JSON: {error}"))
}

/// The reverse of [`parse`].
pub fn text(value: &Value) -> String {
    NOT_FINITE
        .iter()
        .fold(format!("{value:#}"), |text, (word, _)| text.replace(&format!(" \"\\u0000{word}\""), &format!(" {word}")))
}

pub fn of_float(value: f64) -> Value {
    let word = NOT_FINITE.iter().find(|(_, own)| *own == value || own.is_nan() && value.is_nan());
    word.map_or_else(|| value.into(), |(word, _)| format!("\0{word}").into())
}

/// A number, also one that is not finite.
pub fn point(value: &Value) -> Option<Point> {
    match value {
        Value::Bool(flag) => Some(Point::Int((*flag).into())),
        Value::Number(number) => number.as_i128().map(Point::Int).or_else(|| number.as_f64().map(Point::Float)),
        Value::String(text) => {
            NOT_FINITE.iter().find(|(word, _)| text.strip_prefix('\0') == Some(word)).map(|own| Point::Float(own.1))
        }
        _ => None,
    }
}

/// The items of a list. Anything else is a list of one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// As netCDF4 gives them: one item stands alone.
pub fn of_items(mut items: Vec<Value>) -> Value {
    if items.len() == 1 { items.remove(0) } else { items.into() }
}

/// A number as an element, if the dtype has it. Floats are rounded.
pub fn cell(dtype: DType, number: Point) -> Option<Vec<u8>> {
    let whole = match (dtype, number) {
        (DType::Float16, _) => return Some(half::f16::from_f64(number.float()).to_le_bytes().into()),
        (DType::Float32, _) => return Some((number.float() as f32).to_le_bytes().into()),
        (DType::Float64, _) => return Some(number.float().to_le_bytes().into()),
        (_, Point::Int(whole)) => whole,
        (_, Point::Float(float)) => (float.fract() == 0.0).then_some(float as i128)?,
    };
    dtype.range().contains(&whole).then(|| whole.to_le_bytes()[..dtype.width()].into())
}

/// What is known of a variable beyond its values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub attributes: Attributes,
    /// Of dates that are text.
    pub calendar: Option<String>,
    /// Whether it lacked the rows' dimension.
    pub repeats: bool,
    /// Whether it is the rows' coordinate.
    pub is_along: bool,
    /// The least and the greatest of a dimension's coordinates.
    pub span: Option<[f64; 2]>,
}

impl About {
    pub fn span_of(coords: &Coords) -> Option<[f64; 2]> {
        let finite = || coords.points().map(Point::float).filter(|value| value.is_finite());
        Some([finite().reduce(f64::min)?, finite().reduce(f64::max)?])
    }

    /// Coordinates that reach beyond those which had these attributes may be in other units.
    pub fn holds_for(&self, coords: Option<&Coords>) -> bool {
        self.span
            .zip(coords.and_then(Self::span_of))
            .is_none_or(|([low, high], [least, most])| low <= least && most <= high)
    }
}

/// All of that for a table or a result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub columns: HashMap<String, About>,
    pub dims: HashMap<String, About>,
    pub global: Attributes,
}

impl Notes {
    /// Where a schema has them.
    pub const KEY: &str = "tensql:attributes";

    pub fn of(schema: &Schema) -> Self {
        let stated = schema.metadata().get(Self::KEY).and_then(|text| parse(text).ok());
        stated.and_then(|stated| serde_json::from_value(stated).ok()).unwrap_or_default()
    }

    /// Without the attributes of variables to which another file gives other values.
    pub fn in_common(mut self, other: Self) -> Self {
        for (own, theirs) in [(&mut self.columns, &other.columns), (&mut self.dims, &other.dims)] {
            for (about, theirs) in own.iter_mut().filter_map(|(name, about)| Some((about, theirs.get(name)?))) {
                about.attributes.retain(|key, value| theirs.attributes.get(key) == Some(value));
            }
        }
        self
    }

    pub fn text(&self) -> String {
        text(&serde_json::json!(self))
    }
}
