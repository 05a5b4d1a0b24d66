//! Cuts a query's rows into batches, and formats the next few on all threads while Python works.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, StructArray};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use tensql_core::column::referenced_bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::format::{Format, Loaded, Value};
use crate::runtime::Runtime;

/// How far each thread may work ahead of Python, in the bytes of the rows and in jobs. With less, threads wait for
/// each other to wake. A job larger than this still gets a thread.
const BYTES_AHEAD: usize = 32 << 20;
const JOBS_AHEAD: usize = 16;

/// Some rows of one of the query's own batches.
struct Part {
    loaded: Arc<Loaded>,
    rows: Range<usize>,
    bytes: usize,
}

/// The rows of one batch.
type Parts = Vec<Part>;

/// Formats the batches that one of the query's batches completed. Its permit holds their share of [`BYTES_AHEAD`].
type Job = (SpawnedTask<Vec<Result<Value>>>, OwnedSemaphorePermit);

struct Queue {
    jobs: mpsc::Receiver<Job>,
    ready: std::vec::IntoIter<Result<Value>>,
    /// Dropping it stops the query.
    producer: Option<SpawnedTask<Result<()>>>,
}

#[pyclass(frozen, module = "tensql._native")]
pub struct Loader {
    queue: Mutex<Option<Queue>>,
    wrap: Py<PyAny>,
    runtime: Arc<Runtime>,
    process: u32,
}

impl Loader {
    pub fn start(
        runtime: Arc<Runtime>,
        rows: SendableRecordBatchStream,
        format: Format,
        size: usize,
        drop_last: bool,
        wrap: Bound<PyAny>,
    ) -> PyResult<Self> {
        let handle = runtime.handle(wrap.py())?;
        let threads = handle.metrics().num_workers();
        let (sender, jobs) = mpsc::channel(JOBS_AHEAD * threads);
        let format = Arc::new(format);
        let producer = {
            let _inside = handle.enter();
            SpawnedTask::spawn(start_jobs(cut(rows, format.clone(), size, drop_last), format, threads, sender))
        };
        let queue = Mutex::new(Some(Queue { jobs, ready: Vec::new().into_iter(), producer: Some(producer) }));
        Ok(Self { queue, wrap: wrap.unbind(), runtime, process: std::process::id() })
    }
}

async fn start_jobs(
    batches: impl Stream<Item = Result<Vec<Parts>>>,
    format: Arc<Format>,
    threads: usize,
    jobs: mpsc::Sender<Job>,
) -> Result<()> {
    let (mut batches, budget) = (std::pin::pin!(batches), Arc::new(Semaphore::new(BYTES_AHEAD * (threads + 1))));
    while let Some(batches) = batches.try_next().await? {
        if batches.is_empty() {
            continue;
        }
        let bytes = batches.iter().flatten().map(|part| part.bytes).sum::<usize>().min(BYTES_AHEAD);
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

/// For each of the query's batches, those of `size` rows that it completes.
fn cut(
    rows: SendableRecordBatchStream,
    format: Arc<Format>,
    size: usize,
    drop_last: bool,
) -> impl Stream<Item = Result<Vec<Parts>>> {
    let (mut open, mut filled) = (Parts::new(), 0);
    rows.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| {
        let Some(batch) = batch?.map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef) else {
            return Ok(if filled > 0 && !drop_last { vec![std::mem::take(&mut open)] } else { Vec::new() });
        };
        let (loaded, row_bytes) =
            (Arc::new(format.load(&batch).map_err(in_column)?), referenced_bytes(&batch) / batch.len().max(1));
        let (mut complete, mut start) = (Vec::new(), 0);
        while start < batch.len() {
            let len = (size - filled).min(batch.len() - start);
            open.push(Part { loaded: loaded.clone(), rows: start..start + len, bytes: len * row_bytes });
            (start, filled) = (start + len, (filled + len) % size);
            if filled == 0 {
                complete.push(std::mem::take(&mut open));
            }
        }
        Ok(complete)
    })
}

impl Queue {
    async fn next(&mut self) -> Result<Option<Value>> {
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
}

#[pymethods]
impl Loader {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.process != std::process::id() {
            return Err(crate::Error::new_err(
                "these batches were started before a fork; call batches() in the worker",
            ));
        }
        let slot = || self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        // The queue is put back only after a good batch, so that nothing follows an error as if it were whole.
        let Some(mut queue) = slot().take() else {
            return Err(crate::Error::new_err("these batches have failed, or another thread is reading them"));
        };
        let value = match queue.ready.next() {
            Some(value) => Some(value.map_err(crate::raise)?),
            None => self.runtime.wait(py, queue.next())?,
        };
        *slot() = Some(queue);
        value.map(|value| value.into_python(self.wrap.bind(py))).transpose()
    }
}
