//! A frame's rows as arrays, for Rust and Python alike: by number, or in padded batches.
//!
//! Rows make `samples`. An `order` gives each sample a position, and a `schedule` cuts the positions into each rank's
//! batches. None of them touches an element. A [`Pass`] gets each batch's rows, at random from a `source` or in their own
//! order from a `cursor`, and a `format` copies them.

mod columns;
mod cursor;
mod fingerprints;
mod format;
mod objects;
mod options;
mod order;
mod packing;
mod pass;
mod passes;
mod position;
mod query;
mod rows;
mod samples;
mod schedule;
mod sequences;
mod source;
mod spooling;
mod stack;

pub use columns::{by_column, whole_columns};
pub use format::Value;
pub use objects::Objects;
pub use options::{BatchOptions, PadValue};
pub use pass::Pass;
pub use passes::Loader;
pub use position::{Position, Seed};
pub use rows::RowReader;
pub use schedule::Share;
pub use stack::Dense;
