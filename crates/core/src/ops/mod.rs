//! The registry. Each operation is declared once, here, and every engine derives its functions from that.
//!
//! An operation's `bind` sees types and constants, never data. It returns the result's type and how to compute it.

#[macro_use]
mod declare;

mod aggregates;
mod args;
mod bound;
mod build;
mod builder;
mod facts;
mod latents;
mod reduce;
mod shape;
mod structs;

pub use args::{Arg, Args};
pub use bound::{Bound, BoundAggregate};
pub use builder::{Builder, Engine, IntoArg};
pub use declare::{Bind, Op, Param, ParamKind};
pub use latents::{LatentPair, map_latents};
pub use shape::dyn_dim_axis;

/// Every operation.
pub fn all() -> impl Iterator<Item = &'static Op> {
    [build::OPS, facts::OPS, shape::OPS, reduce::OPS, aggregates::OPS, latents::OPS, structs::OPS].into_iter().flatten()
}

pub fn find(name: &str) -> Option<&'static Op> {
    all().find(|op| op.name == name)
}
