//! Loops over slices. Nothing here knows of Arrow, rows or nulls.

mod cell;
mod convert;
mod copy;
mod isa;
mod pick;
mod stream;
mod sum;
mod view;
mod walk;

pub use cell::Cell;
pub(crate) use cell::{with_cell, with_width};
pub use convert::{Rounding, convert};
pub use copy::{copy, keep_where};
pub use isa::Isa;
pub use pick::{gather, take_runs};
pub use stream::Writes;
pub use sum::{Summand, Total, accumulate};
pub use view::View;

#[cfg(test)]
mod tests;
