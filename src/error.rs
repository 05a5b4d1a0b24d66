//! The core's errors as DataFusion's, and back.

use datafusion::error::DataFusionError;

/// A fault found while a query is planned.
pub(crate) fn planning(error: tensql_core::Error) -> DataFusionError {
    DataFusionError::Plan(error.to_string())
}

/// A fault found in the data.
pub(crate) fn running(error: tensql_core::Error) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}

/// The reverse of [`running`].
pub(crate) fn cause(error: DataFusionError) -> tensql_core::Error {
    tensql_core::fault!("{}", error.message())
}
