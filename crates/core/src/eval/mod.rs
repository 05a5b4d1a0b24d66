//! Runs operations over columns: chains of steps for one row's tensor, and aggregates over many rows.

mod aggregate;
mod along;
mod chain;
mod collate;
mod concat;
mod contract;
mod folding;
mod gather;
mod joining;
mod largest_sizes;
pub mod layout;
mod lazy;
mod pad;
mod recode;
mod split;
mod statistic;
mod step;

pub use aggregate::{Aggregate, Grouping};
pub use along::{cumsum, log_softmax, normalize, softmax, top_k};
pub use chain::Chain;
pub use collate::{Collate, Piece};
pub use concat::{Concat, concat_rows};
pub use contract::contract;
pub use folding::Folding;
pub use gather::{Gather, Take, swap_list_axes};
pub use joining::{Join, Joining};
pub use largest_sizes::LargestSizes;
pub use lazy::{Fit, Lazy, Picks};
pub use pad::{Pad, Side};
pub use recode::{convert, export, import};
pub use split::{LIST_DIMS_KEY, Split};
pub use statistic::{Mask, Statistic};
pub use step::{Step, check_split, position_of};
