//! Files, here or behind a URL, and their formats. Nothing here plans or runs a query.

pub mod batches;
mod file;
mod format;
pub mod grid;
pub mod hive;
mod loans;
mod local;
mod mapping;
mod order;
mod packing;
mod place;
pub mod read;
mod remote;
mod sizes;
mod spool;
pub mod write;

pub use file::File;
pub use format::{Format, Standing, is_leftover};
pub use loans::Loans;
pub use order::name_order;
pub use packing::Packing;
pub use place::{Address, Entry, Place};
pub use sizes::parse_bytes;
pub use spool::Spool;
