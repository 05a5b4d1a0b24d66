//! Finds the one type that holds all of some JSON values, without keeping them.

use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::{DataType, Field, Fields};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use tensql_core::types::MAX_NESTING;

/// The most keys of all objects together. Each is a column, with room for every row.
const MOST_KEYS: usize = 10_000;

#[derive(Default)]
pub(super) enum Type {
    #[default]
    Null,
    Bool,
    Number {
        has_float: bool,
        has_negative: bool,
        has_huge: bool,
    },
    Text,
    List(Box<Type>),
    /// The entries in the order in which they first came, and their positions.
    Object(Vec<(String, Type)>, HashMap<String, usize>),
}

impl Type {
    fn noun(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number { .. } => "a number",
            Self::Text => "text",
            Self::List(_) => "a list",
            Self::Object(..) => "an object",
        }
    }

    pub fn to_arrow(&self) -> tensql_core::Result<DataType> {
        Ok(match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Number { has_float: true, .. } => DataType::Float64,
            Self::Number { has_huge: false, .. } => DataType::Int64,
            Self::Number { has_negative: false, .. } => DataType::UInt64,
            Self::Number { .. } => {
                tensql_core::bail!("no one type holds its integers, which are both negative and 2^63 or more")
            }
            Self::Text => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.to_arrow()?, true),
            Self::Object(entries, _) => {
                let field = |(name, value): &(String, Self)| {
                    Ok(Field::new(name, value.to_arrow().map_err(|error| error.in_field(name))?, true))
                };
                DataType::Struct(entries.iter().map(field).collect::<tensql_core::Result<Fields>>()?)
            }
        })
    }
}

/// Widens a type to hold the value that it is given.
pub(super) struct Widen<'a> {
    known: &'a mut Type,
    key: &'a str,
    depth: usize,
    keys: &'a mut usize,
}

impl<'a> Widen<'a> {
    /// `keys` counts those that `known` has.
    pub fn new(known: &'a mut Type, keys: &'a mut usize) -> Self {
        Self { known, key: "", depth: 0, keys }
    }

    fn expect<E: Error>(&mut self, found: impl FnOnce() -> Type) -> Result<(), E> {
        let found = found();
        match &*self.known {
            _ if self.depth == 0 && !matches!(found, Type::Object(..)) => {
                Err(E::custom(format!("a row must be an object, not {}", found.noun())))
            }
            _ if self.depth > MAX_NESTING => {
                Err(E::custom(format!("the value is nested more than {MAX_NESTING} deep")))
            }
            Type::Null => {
                *self.known = found;
                Ok(())
            }
            known if std::mem::discriminant(known) == std::mem::discriminant(&found) => Ok(()),
            known => {
                Err(E::custom(format!("'{}' has {} where it had {} before", self.key, found.noun(), known.noun())))
            }
        }
    }

    fn number<E: Error>(mut self, float: bool, negative: bool, huge: bool) -> Result<(), E> {
        self.expect(|| Type::Number { has_float: false, has_negative: false, has_huge: false })?;
        if let Type::Number { has_float, has_negative, has_huge } = self.known {
            (*has_float, *has_negative, *has_huge) = (*has_float | float, *has_negative | negative, *has_huge | huge);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Widen<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Widen<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(mut self) -> Result<(), E> {
        if self.depth == 0 { self.expect(|| Type::Null) } else { Ok(()) }
    }

    fn visit_bool<E: Error>(mut self, _: bool) -> Result<(), E> {
        self.expect(|| Type::Bool)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.number(false, value < 0, false)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.number(false, false, i64::try_from(value).is_err())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.number(true, false, false)
    }

    fn visit_str<E: Error>(mut self, _: &str) -> Result<(), E> {
        self.expect(|| Type::Text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.expect(|| Type::List(Box::default()))?;
        if let Type::List(item) = self.known {
            while items
                .next_element_seed(Widen { known: item, key: self.key, depth: self.depth + 1, keys: self.keys })?
                .is_some()
            {}
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut values: A) -> Result<(), A::Error> {
        self.expect(|| Type::Object(Vec::new(), HashMap::new()))?;
        let Type::Object(entries, places) = self.known else { return Ok(()) };
        while let Some(key) = values.next_key::<String>()? {
            let place = *places.entry(key).or_insert_with_key(|key| {
                entries.push((key.clone(), Type::Null));
                *self.keys += 1;
                entries.len() - 1
            });
            if *self.keys > MOST_KEYS {
                return Err(A::Error::custom(format!("the file has more than {MOST_KEYS} keys")));
            }
            let (key, known) = &mut entries[place];
            values.next_value_seed(Widen { known, key, depth: self.depth + 1, keys: self.keys })?;
        }
        Ok(())
    }
}
