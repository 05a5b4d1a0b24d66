//! The registry's operations as DataFusion's scalar functions, aggregates and windows.

mod accumulators;
mod builder;
mod call;
mod comparable;
mod constants;
mod epoch;
pub(crate) mod internal;
mod kept_names;
pub(crate) mod opaque;
pub(crate) mod operators;
mod owned;
pub(crate) mod packing;
pub(crate) mod pairs;
pub(crate) mod shelf;
mod sliding;
pub(crate) mod udaf;
pub(crate) mod udf;

pub(crate) use accumulators::Running;
pub use builder::{DataFusion, TensorExt};
pub(crate) use comparable::with_plain_floats;
pub(crate) use constants::constant_of;
pub(crate) use epoch::Epoch;
pub(crate) use internal::Internal;
pub(crate) use kept_names::named_if_long;
pub(crate) use owned::owned;
