//! The registry. Each operation is declared once, here, and every engine derives its functions from that.
//!
//! An operation's `bind` sees types and constants, never data. It returns the result's type and how to compute it.

#[macro_use]
mod declare;

mod aggregates;
mod align;
mod along;
mod args;
mod arithmetic;
mod bound;
mod broadcast;
mod build;
mod builder;
mod compare;
mod contract;
mod coords;
mod facts;
mod folds;
mod fused;
mod images;
mod index;
mod inspect;
mod join;
mod latents;
mod layout;
mod logic;
mod operands;
mod pad;
mod random;
mod rearrange;
mod reduce;
mod series;
mod shape;
mod sparse;
mod special;
mod structs;
mod tallies;

pub(crate) use args::Args;
pub use args::{Arg, vector_values};
pub use bound::{Bound, BoundAggregate};
pub use builder::{Builder, Engine, IntoArg};
pub(crate) use declare::{Bind, Param};
pub use declare::{Op, ParamKind, Property};
pub use fused::Fused;
pub use latents::LatentPair;
pub use layout::mismatch_of_type;
pub use random::{mixed, mixed_bytes};
pub use shape::dyn_dim_axis;

/// Every operation, under the heading that the function reference gives it.
pub static SECTIONS: &[(&str, &[&[Op]])] = &[
    ("Build", &[build::OPS]),
    ("Inspect", &[facts::OPS, inspect::OPS, compare::OPS]),
    ("Shape", &[shape::OPS, rearrange::OPS, join::OPS, pad::OPS]),
    ("Index", &[index::OPS]),
    ("Coordinates", &[coords::OPS]),
    ("Arithmetic", &[arithmetic::OPS, special::OPS, logic::OPS]),
    ("Reduce", &[reduce::OPS, along::OPS, contract::OPS]),
    ("Series", &[series::OPS]),
    ("Aggregates", &[folds::OPS, aggregates::OPS]),
    ("Distributions", &[tallies::OPS]),
    ("Sparse tensors", &[sparse::OPS]),
    ("Images and augmentation", &[images::OPS, random::OPS]),
    ("Stores", &[latents::OPS, structs::OPS]),
    ("Layout checks", &[layout::OPS]),
];

pub fn all() -> impl Iterator<Item = &'static Op> {
    SECTIONS.iter().flat_map(|(_, files)| files.iter().copied().flatten())
}

pub fn find(name: &str) -> Option<&'static Op> {
    all().find(|op| op.name == name)
}

/// An operation is written as its name.
impl serde::Serialize for Op {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> serde::Deserialize<'de> for &'static Op {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        find(&name).ok_or_else(|| serde::de::Error::custom(format_args!("no function '{name}'")))
    }
}
