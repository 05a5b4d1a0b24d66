//! Cuts a query's rows into batches, and formats the next few on all threads while Python works.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, StructArray};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use tokio::sync::mpsc;

use crate::format::{Format, Value};
use crate::runtime::Runtime;

/// The rows of one batch, as slices of the query's own batches.
type Parts = Vec<ArrayRef>;

struct Queue {
    /// Each message holds the batches that one of the query's batches completed.
    receiver: mpsc::Receiver<Vec<Result<Value>>>,
    ready: std::vec::IntoIter<Result<Value>>,
    /// Dropping it stops the query.
    producer: Option<SpawnedTask<Result<()>>>,
}

#[pyclass(frozen, module = "tensql._native")]
pub struct Loader {
    queue: Mutex<Option<Queue>>,
    wrap: Py<PyAny>,
    runtime: Arc<Runtime>,
}

impl Loader {
    pub fn start(
        runtime: Arc<Runtime>,
        rows: SendableRecordBatchStream,
        format: Format,
        size: usize,
        drop_last: bool,
        wrap: Py<PyAny>,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let (format, ahead) = (Arc::new(format), runtime.handle.metrics().num_workers() + 1);
        let format_all = move |batches: Result<Vec<Parts>>| {
            let format = format.clone();
            let apply = move |parts: &Parts| {
                format.apply(parts).map_err(|error| DataFusionError::Execution(format!("column {error}")))
            };
            SpawnedTask::spawn(async move {
                batches.map_or_else(|error| vec![Err(error)], |batches| batches.iter().map(apply).collect())
            })
        };
        let producer = {
            let _inside = runtime.handle.enter();
            SpawnedTask::spawn(async move {
                let mut formatted = cut(rows, size, drop_last).map(format_all).buffered(ahead).boxed();
                while let Some(values) = formatted.try_next().await.map_err(joined)?
                    && sender.send(values).await.is_ok()
                {}
                Ok(())
            })
        };
        Self {
            queue: Mutex::new(Some(Queue { receiver, ready: Vec::new().into_iter(), producer: Some(producer) })),
            wrap,
            runtime,
        }
    }
}

fn joined(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

fn cut(rows: SendableRecordBatchStream, size: usize, drop_last: bool) -> impl Stream<Item = Result<Vec<Parts>>> {
    let (mut open, mut filled) = (Parts::new(), 0);
    rows.map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(move |rows| {
        let Some(rows) = rows.map(StructArray::from) else {
            return if filled > 0 && !drop_last { vec![std::mem::take(&mut open)] } else { Vec::new() };
        };
        let (mut complete, mut start) = (Vec::new(), 0);
        while start < rows.len() {
            let len = (size - filled).min(rows.len() - start);
            open.push(Arc::new(rows.slice(start, len)));
            (start, filled) = (start + len, (filled + len) % size);
            if filled == 0 {
                complete.push(std::mem::take(&mut open));
            }
        }
        complete
    })
}

impl Queue {
    async fn next(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(value) = self.ready.next() {
                return value.map(Some);
            }
            match self.receiver.recv().await {
                Some(values) => self.ready = values.into_iter(),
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
