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
pub(crate) use along::{cumsum, log_softmax, normalize, softmax, top_k};
pub use chain::Chain;
pub use collate::{Collate, Piece};
pub(crate) use concat::{Concat, concat_rows};
pub(crate) use contract::contract;
pub(crate) use folding::Folding;
pub use gather::swap_list_axes;
pub(crate) use gather::{Gather, Take};
pub(crate) use joining::{Join, Joining};
pub(crate) use largest_sizes::LargestSizes;
pub use lazy::{Fit, Lazy, Picks};
pub(crate) use pad::Pad;
pub use pad::Side;
pub use recode::{convert, export, import};
pub use split::{LIST_DIMS_KEY, Split};
pub(crate) use statistic::Mask;
pub use statistic::Statistic;
pub(crate) use step::{Step, check_split, position_of};
