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
        /// The first integer that no float holds, and its line.
        inexact: Option<(i128, usize)>,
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
            Self::Number { has_float: true, inexact: Some((value, line)), .. } => {
                tensql_core::bail!("line {line}: the integer {value} would be rounded, because the key has floats too")
            }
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

/// What is kept track of across a file's values.
#[derive(Default)]
pub(super) struct Tally {
    pub keys: usize,
    pub line: usize,
    /// Whether the line has a float so large that it may have been spelt as an integer past 64 bits.
    pub has_vast: bool,
}

/// Widens a type to hold the value that it is given.
pub(super) struct Widen<'a> {
    known: &'a mut Type,
    key: &'a str,
    depth: usize,
    tally: &'a mut Tally,
}

impl<'a> Widen<'a> {
    pub fn new(known: &'a mut Type, tally: &'a mut Tally) -> Self {
        Self { known, key: "", depth: 0, tally }
    }

    fn expect<E: Error>(&mut self, found: impl FnOnce() -> Type) -> Result<(), E> {
        let found = found();
        match &*self.known {
            _ if self.depth == 0 && !matches!(found, Type::Object(..)) => {
                Err(E::custom(format!("a row must be an object, not {}; JSONL has one on each line", found.noun())))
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

    /// `None` is a float.
    fn number<E: Error>(mut self, integer: Option<i128>) -> Result<(), E> {
        self.expect(|| Type::Number { has_float: false, has_negative: false, has_huge: false, inexact: None })?;
        if let Type::Number { has_float, has_negative, has_huge, inexact } = self.known {
            let value = integer.unwrap_or_default();
            *has_float |= integer.is_none();
            *has_negative |= value < 0;
            *has_huge |= value > i64::MAX.into();
            if value.unsigned_abs() >> f64::MANTISSA_DIGITS > 0 && value as f64 as i128 != value {
                inexact.get_or_insert((value, self.tally.line));
            }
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
        self.number(Some(value.into()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.number(Some(value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.tally.has_vast |= value.abs() >= i64::MAX as f64;
        self.number(None)
    }

    fn visit_str<E: Error>(mut self, _: &str) -> Result<(), E> {
        self.expect(|| Type::Text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.expect(|| Type::List(Box::default()))?;
        if let Type::List(item) = self.known {
            while items
                .next_element_seed(Widen { known: item, key: self.key, depth: self.depth + 1, tally: self.tally })?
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
                self.tally.keys += 1;
                entries.len() - 1
            });
            if self.tally.keys > MOST_KEYS {
                return Err(A::Error::custom(format!("the file has more than {MOST_KEYS} keys")));
            }
            let (key, known) = &mut entries[place];
            values.next_value_seed(Widen { known, key, depth: self.depth + 1, tally: self.tally })?;
        }
        Ok(())
    }
}
