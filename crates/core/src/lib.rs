//! The tensor type, its operations and their kernels, for any engine built on Arrow.
//!
//! Each layer imports only from those before it: [`types`], [`kernels`], [`column`], [`eval`], [`ops`].
//! This crate serves tensql's own engines. Programs should use what the `tensql` crate exports, which is stable.

mod error;
mod names;

pub mod column;
pub mod eval;
pub mod kernels;
pub mod ops;
pub mod threads;
pub mod types;

pub use error::{Error, Result};
pub use names::{first_repeated, nearest, suggestion};
