//! Files, here or behind a URL, and their formats. Nothing here plans or runs a query.

pub mod batches;
mod file;
mod format;
mod loans;
mod local;
mod mapping;
mod place;
pub mod read;
mod remote;
mod sizes;
mod spool;
pub mod write;

pub use file::File;
pub use format::Format;
pub use loans::Loans;
pub use place::{Address, Place};
pub use sizes::parse_bytes;
pub use spool::Spool;
