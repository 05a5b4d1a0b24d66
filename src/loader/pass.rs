//! One pass over a frame, whose next few batches are formatted on all threads while its reader works.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::batcher::Batcher;
use super::format::Value;
use super::parts::Parts;
use crate::error::running;
use crate::files::Loans;

/// How far each thread may work ahead of the reader, in the bytes of the rows and in jobs. With less, threads wait for
/// each other to wake. A job larger than this still gets a thread.
const BYTES_AHEAD: usize = 32 << 20;
const JOBS_AHEAD: usize = 16;

/// A job takes batches until it has this many bytes or parts.
const JOB_BYTES: usize = 4 << 20;
const JOB_PARTS: usize = 8192;

/// Formats some batches. Its permit holds their share of [`BYTES_AHEAD`].
type Job = (SpawnedTask<Vec<Result<Value>>>, OwnedSemaphorePermit);

/// The batches of one pass, in order. Nothing may be asked of it after an error.
pub struct Pass {
    jobs: mpsc::Receiver<Job>,
    ready: std::vec::IntoIter<Result<Value>>,
    /// Dropping it stops the query.
    producer: Option<SpawnedTask<Result<()>>>,
    loans: Arc<Loans>,
}

impl Pass {
    /// It runs on the current runtime.
    pub(super) fn start(rows: SendableRecordBatchStream, batcher: Batcher, loans: Arc<Loans>) -> Self {
        let threads = Handle::current().metrics().num_workers();
        let (sender, jobs) = mpsc::channel(JOBS_AHEAD * threads);
        let producer = Some(SpawnedTask::spawn(start_jobs(rows, batcher, threads, sender)));
        Self { jobs, ready: Vec::new().into_iter(), producer, loans }
    }

    /// The next batch, if it needs no waiting.
    pub fn ready(&mut self) -> Option<Result<Value>> {
        self.ready.next()
    }

    /// The next batch, or `None` after the last.
    pub async fn wait(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(value) = self.ready.next() {
                return value.map(Some);
            }
            match self.jobs.recv().await {
                Some((job, _permit)) => self.ready = job.await.map_err(joined)?.into_iter(),
                // A producer that failed closes the channel as one that finished does.
                None => match self.producer.take() {
                    Some(producer) => return producer.await.map_err(joined)?.map(|()| None),
                    None => return Ok(None),
                },
            }
        }
    }

    /// Fails if a file that is read in place has changed. The reader asks once it has copied a batch's plain values, and
    /// after an error or the end, of which that is a likely cause too.
    pub fn check_files(&self) -> Result<()> {
        self.loans.check().map_err(running)
    }
}

async fn start_jobs(
    rows: SendableRecordBatchStream,
    batcher: Batcher,
    threads: usize,
    jobs: mpsc::Sender<Job>,
) -> Result<()> {
    let (format, budget) = (batcher.format.clone(), Arc::new(Semaphore::new(BYTES_AHEAD * (threads + 1))));
    let batches = if batcher.has_window() { one_ahead(cut(rows, batcher)) } else { cut(rows, batcher) };
    let mut batches =
        batches.map_ok(|batches| stream::iter(into_jobs(batches).map(Ok::<_, DataFusionError>))).try_flatten();
    while let Some((batches, bytes)) = batches.try_next().await? {
        let bytes = bytes.min(BYTES_AHEAD);
        let (Ok(permit), Ok(slot)) = (budget.clone().acquire_many_owned(bytes as u32).await, jobs.reserve().await)
        else {
            break;
        };
        let format = format.clone();
        let apply = move |parts: &Parts| {
            format
                .apply(&parts.iter().map(|part| (&*part.loaded, part.rows.clone())).collect::<Vec<_>>())
                .map_err(in_column)
        };
        slot.send((SpawnedTask::spawn(async move { batches.iter().map(apply).collect() }), permit));
    }
    Ok(())
}

fn joined(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

/// The format's messages start with a column's name.
fn in_column(error: tensql_core::Error) -> DataFusionError {
    DataFusionError::Execution(format!("column {error}"))
}

type Cut = BoxStream<'static, Result<Vec<Parts>>>;

/// The batches that become complete together.
fn cut(rows: SendableRecordBatchStream, mut batcher: Batcher) -> Cut {
    let complete = rows.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| match batch? {
        Some(batch) => batcher.push(batch).map_err(in_column),
        None => Ok(batcher.finish()),
    });
    complete.try_filter(|batches| future::ready(!batches.is_empty())).boxed()
}

/// Fills the next window while the batches of the last are read.
fn one_ahead(windows: Cut) -> Cut {
    let start = |windows: Cut| SpawnedTask::spawn(windows.into_future());
    let next = move |task: SpawnedTask<(Option<Result<_>>, Cut)>| async move {
        let (window, rest) = task.await.map_err(joined)?;
        Ok(window.transpose()?.map(|window| (window, start(rest))))
    };
    stream::try_unfold(start(windows), next).boxed()
}

/// Runs of batches, with their bytes.
fn into_jobs(batches: Vec<Parts>) -> impl Iterator<Item = (Vec<Parts>, usize)> {
    let mut batches = batches.into_iter();
    std::iter::from_fn(move || {
        let (mut job, mut bytes, mut parts) = (Vec::new(), 0, 0);
        while bytes < JOB_BYTES
            && parts < JOB_PARTS
            && let Some(batch) = batches.next()
        {
            bytes += batch.iter().map(|part| part.bytes).sum::<usize>();
            parts += batch.len();
            job.push(batch);
        }
        (!job.is_empty()).then_some((job, bytes))
    })
}
