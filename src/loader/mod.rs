//! A frame's rows as arrays, for Rust and Python alike: by number, or in padded batches.
//!
//! A [`Loader`] starts a [`Pass`]. That reads its `selection` of the rows, a `batcher` decides which make each batch,
//! and a `format` copies them.

mod batcher;
mod columns;
mod format;
mod objects;
mod options;
mod parts;
mod pass;
mod passes;
mod rows;
mod selection;
mod stack;
mod window;

pub use columns::{by_column, whole_columns};
pub use format::Value;
pub use objects::Objects;
pub use options::{BatchOptions, PadValue};
pub use pass::Pass;
pub use passes::Loader;
pub use rows::RowReader;
pub use selection::{Seed, Share};
pub use stack::Dense;
