//! Loops over slices. Nothing here knows of Arrow, rows or nulls.

mod adder;
mod cell;
mod convert;
mod copy;
mod fold;
mod isa;
mod map;
mod math;
mod matmul;
mod order;
mod pacer;
mod pattern;
mod planes;
mod reducer;
mod scan;
mod shuffle;
mod stream;
mod tile;
mod tiling;
mod top;
mod totals;
mod view;
mod walk;

pub use adder::Adder;
pub use cell::Cell;
pub(crate) use cell::{with_cell, with_width};
pub use convert::{Rounding, convert};
pub use copy::copy;
pub use isa::Isa;
pub use map::{Function, Kernel};
pub use matmul::{Factor, multiply};
pub use pacer::{CHUNK, Pacer};
pub use pattern::{Pattern, list_positions};
pub use reducer::Reducer;
pub use scan::{Summand, running_sums};
pub use stream::Writes;
pub use tile::Tile;
pub use tiling::{Sweep, Tiling};
pub use top::top_k;
pub use totals::Total;
pub use view::View;

#[cfg(test)]
mod tests;
