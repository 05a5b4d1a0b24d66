//! Brings a query's own error from an executor to the client, word for word.
//!
//! Ballista passes on only an error's `Debug` text, inside several of its own.

use std::fmt;

use ballista_core::error::BallistaError;
use datafusion::error::DataFusionError;

use crate::error_message;

const MARK: &str = "tensql says ";

struct Relayed(String);

impl fmt::Debug for Relayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}{}", serde_json::Value::from(self.0.as_str()))
    }
}

impl fmt::Display for Relayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Relayed {}

/// Ballista's own errors stay as they are: from those it learns which shuffle to make again.
pub(super) fn sent(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::External(cause) if cause.is::<BallistaError>() || cause.is::<Relayed>() => error,
        _ => DataFusionError::External(Box::new(Relayed(error_message(&error)))),
    }
}

/// The query's own error, if that is why a job failed.
pub(super) fn received(failure: &str) -> Option<String> {
    serde_json::Deserializer::from_str(failure.split_once(MARK)?.1).into_iter().next()?.ok()
}
