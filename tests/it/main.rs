//! One binary for all integration tests, because each binary links the whole of DataFusion.

mod dataframe;
mod large_rows;
mod registry;
mod sql_files;
mod support;
