//! How much of a column a query uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Need {
    All,
    /// Some fields of a struct. With none, the column is not used.
    Fields(BTreeMap<String, Need>),
}

impl Need {
    pub const NOTHING: Self = Self::Fields(BTreeMap::new());

    /// The need for a struct that this need for one of its fields makes.
    pub fn of_field(self, name: &str) -> Self {
        Self::Fields([(name.to_owned(), self)].into())
    }

    pub fn add(&mut self, other: Self) {
        match (self, other) {
            (Self::Fields(ours), Self::Fields(theirs)) => {
                theirs.into_iter().for_each(|(name, need)| ours.entry(name).or_insert(Self::NOTHING).add(need));
            }
            (ours, _) => *ours = Self::All,
        }
    }

    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Fields(fields) if !fields.is_empty())
    }
}
