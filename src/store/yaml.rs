//! Reads YAML, and JSON, without running or importing anything.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Tagged;
use tensql_core::types::MAX_LABELS;
use tensql_core::{Result, fault};

/// The start of YAML's own tags, for which `!!` is short.
const CORE: &str = "tag:yaml.org,2002:";

/// Python tags may name only what is in this package.
const PACKAGE: &str = "meerkat";

/// Modules that were renamed, and their names now.
const RENAMED: [(&str, &str); 1] = [("meerkat.nn", "meerkat.ml")];

/// The value of a document. Meerkat's `!!python/name:` and `!!python/module:` tags become the names as text, and
/// any other tag that is not YAML's own is an error. NaN and the infinities become `.nan`, `.inf` and `-.inf`.
pub fn load_yaml(text: &str) -> Result<Value> {
    // Aliases may multiply a text, but a short one should be refused soon.
    let most = (2 * MAX_LABELS).min((1 << 16) + 64 * text.len());
    let options = serde_saphyr::options! {
        // Otherwise dimensions called y or n would be booleans, and the label 007 a number.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: most, max_events: most },
    };
    serde_saphyr::from_str_with_options(text, options).map(|Node(value)| value).map_err(|error| {
        match explained(error) {
            error if text.contains(":\u{a0}") => {
                fault!("{error}; a colon is followed by a no-break space, which YAML takes for a letter")
            }
            error => error,
        }
    })
}

/// The parser words these faults for the programmer who set its options.
fn explained(error: serde_saphyr::Error) -> tensql_core::Error {
    use serde_saphyr::Error::{Budget, DuplicateMappingKey};
    use serde_saphyr::budget::BudgetBreach;
    let place = error
        .location()
        .map_or_else(String::new, |place| format!(" at line {}, column {}", place.line(), place.column()));
    match error {
        DuplicateMappingKey { key: Some(key), .. } => fault!("the key '{key}' is repeated{place}"),
        Budget { breach: BudgetBreach::Depth { depth }, .. } => {
            fault!("the text is nested more than {} deep{place}", depth - 1)
        }
        other if other.to_string().contains("budget breached") => {
            fault!("the text is too large, or its aliases expand too far{place}")
        }
        other => fault!("{other}"),
    }
}

/// The name in a Python tag, or `None` for one of YAML's own.
fn tagged_name(tag: &str) -> Result<Option<String>, String> {
    let short = tag.strip_prefix(CORE).or(tag.strip_prefix("!!"));
    if matches!(short, Some("str" | "int" | "float" | "bool" | "null" | "seq" | "map")) {
        return Ok(None);
    }
    let Some(name) =
        short.and_then(|short| short.strip_prefix("python/name:").or(short.strip_prefix("python/module:")))
    else {
        return Err(format!("the tag {} is not allowed", tag.replacen(CORE, "!!", 1)));
    };
    let below = |module: &str| name.strip_prefix(module).filter(|rest| rest.is_empty() || rest.starts_with('.'));
    if below(PACKAGE).is_none() {
        return Err(format!("the name '{name}' is not allowed; a Python tag may name only what is in {PACKAGE}"));
    }
    Ok(Some(
        RENAMED.iter().find_map(|(old, new)| Some(format!("{new}{}", below(old)?))).unwrap_or_else(|| name.to_owned()),
    ))
}

/// A value whose tag was checked.
struct Node(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tagged(Untagged(value), tag) = Tagged::deserialize(deserializer)?;
        let name = tag.as_deref().map(tagged_name).transpose().map_err(D::Error::custom)?;
        Ok(Self(name.flatten().map_or(value, Value::String)))
    }
}

struct Untagged(Value);

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident($scalar:ty)),*) => {
        $(fn $visit<E: Error>(self, value: $scalar) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Node(item)| item)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entry = |(Node(key), Node(value))| (key.as_str().map_or_else(|| key.to_string(), str::to_owned), value);
        std::iter::from_fn(|| entries.next_entry().transpose())
            .map(|pair| pair.map(entry))
            .collect::<Result<_, _>>()
            .map(Value::Object)
    }
}
