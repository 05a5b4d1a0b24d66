//! Runs operations over columns: chains of steps for one row's tensor, and aggregates over many rows.

mod aggregate;
mod broadcast;
mod cast;
mod chain;
mod collate;
mod concat;
mod gather;
mod joining;
mod largest_sizes;
pub mod layout;
mod pad;
mod recode;
mod split;
mod step;
mod sum;
mod summing;

pub use aggregate::{Aggregate, Grouping};
pub use chain::Chain;
pub use collate::{Collate, Piece};
pub use concat::{Concat, concat_rows};
pub use gather::{Gather, Take, swap_list_axes};
pub use joining::{Join, Joining};
pub use largest_sizes::LargestSizes;
pub use pad::{Pad, Side};
pub use recode::{convert, export, import};
pub use split::{LIST_DIMS_KEY, Split};
pub use step::{Step, check_split, position_of};
pub use sum::Sum;
pub use summing::summing;
