//! One binary for all integration tests, because each binary links the whole of DataFusion.

mod arrays;
mod batches;
#[cfg(feature = "cluster")]
mod cluster;
mod dataframe;
mod large_rows;
mod memory_pool;
mod parsers;
mod reference;
mod registry;
mod repairs;
mod sql_files;
mod support;
mod sweep;
