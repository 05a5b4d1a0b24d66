//! Waits for reads from a server without holding one of the threads that run queries.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::Stream;
use futures::stream::try_unfold;

/// The same items, each taken on a thread that may block. The decoders of formats cannot wait in any other way.
pub fn in_background<T: Send + 'static>(
    reads: impl Iterator<Item = Result<T>> + Send + 'static,
) -> impl Stream<Item = Result<T>> {
    try_unfold(reads, |mut reads| async {
        let next = SpawnedTask::spawn_blocking(move || Ok(reads.next().transpose()?.map(|item| (item, reads))));
        next.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    })
}
