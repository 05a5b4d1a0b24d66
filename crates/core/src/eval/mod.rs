//! Runs operations over columns: chains of steps for one row's tensor, and aggregates over many rows.

mod aggregate;
mod cast;
mod chain;
mod collate;
mod gather;
mod joining;
mod pad;
mod recode;
mod split;
mod sum;
mod summing;

pub use aggregate::{Aggregate, Grouping};
pub use chain::{Chain, Step};
pub use collate::{Collate, Piece};
pub use gather::swap_list_axes;
pub use joining::{Join, Joining};
pub use pad::{Pad, Side};
pub use recode::{convert, export, import};
pub use split::{LIST_DIMS_KEY, Split};
pub use sum::Sum;
pub use summing::summing;
