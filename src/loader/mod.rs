//! A frame's rows as arrays.

mod rows;
mod selection;

pub use rows::RowReader;
pub use selection::{Seed, Selection, Share};
