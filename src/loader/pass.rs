//! One pass over a frame, whose next few batches are formatted on all threads while its reader works.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::Schema;
use datafusion::common::exec_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use tensql_core::types::ColumnType;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::cursor::{Cursor, Part};
use super::format::{Format, Loaded, Value};
use super::options::BatchOptions;
use super::order::Order;
use super::packing::Packing;
use super::position::Position;
use super::query::Projections;
use super::samples::Samples;
use super::schedule::{Runs, Schedule};
use super::source::Source;
use crate::error::running;
use crate::files::Loans;

/// How far each thread may work ahead of the reader, in the bytes of the rows and in jobs. With less, threads wait for
/// each other to wake. A job larger than this still gets a thread.
const BYTES_AHEAD: usize = 32 << 20;
const JOBS_AHEAD: usize = 16;

/// A job takes batches until it has this many bytes or runs of rows.
const JOB_BYTES: usize = 4 << 20;
const JOB_RUNS: usize = 2048;

/// Formats some batches. Its permit holds their share of [`BYTES_AHEAD`].
type Job = (SpawnedTask<Vec<Result<Value>>>, OwnedSemaphorePermit);

/// The batches of one pass, in order. Nothing may be asked of it after an error.
pub struct Pass {
    jobs: mpsc::Receiver<Job>,
    ready: std::vec::IntoIter<Result<Value>>,
    /// Dropping it stops the query.
    producer: Option<SpawnedTask<Result<()>>>,
    loans: Arc<Loans>,
    position: Position,
}

/// How rows become a batch.
pub(super) struct Shaping {
    format: Format,
    packing: Option<Packing>,
    sequence: Option<usize>,
    /// The bytes of a row in a batch, as far as its types tell.
    row_bytes: usize,
}

impl Shaping {
    pub fn new(schema: &Schema, options: &BatchOptions) -> tensql_core::Result<Self> {
        let packing = options.pack.as_ref().map(|pack| Packing::new(schema, pack, options)).transpose()?;
        let known =
            schema.fields().iter().filter_map(|field| Some(ColumnType::stacked(field).ok()??.tensor.known_bytes()));
        Ok(Self {
            format: Format::of_batch(schema, options)?,
            packing,
            sequence: options.sequence,
            row_bytes: known.sum(),
        })
    }

    fn load(&self, batch: &RecordBatch) -> Result<Loaded> {
        let loaded = match &self.packing {
            Some(packing) => packing.load(batch.columns()),
            None => self.format.load(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef)),
        };
        loaded.map_err(in_column)
    }

    fn apply(&self, parts: &[(&Loaded, Range<usize>)], order: &Ordered, samples: &Samples) -> Result<Value> {
        let value = match (&self.packing, samples) {
            (Some(packing), Samples::Packed { starts, .. }) => packing.apply(parts, &order.packed, starts),
            _ => self.format.apply(parts),
        };
        Ok(self.sequence.into_iter().fold(value.map_err(in_column)?, Value::in_sequences))
    }
}

/// Where a pass gets its rows.
pub(super) enum Supply {
    Stream(Cursor),
    /// With the bytes that a row is taken to need.
    Random(Arc<Source>, Arc<Projections>, usize),
}

/// The batches of one reader.
pub(super) struct Itinerary {
    pub samples: Arc<Samples>,
    pub order: Order,
    pub left: Runs,
    pub schedule: Schedule,
    pub position: Position,
}

/// One batch, before any element is copied.
#[derive(Default)]
struct Ordered {
    rows: Vec<Range<usize>>,
    /// If they are packed, the samples with their rows.
    packed: Vec<(usize, Range<usize>)>,
    /// Only of a stream.
    parts: Vec<Part>,
}

impl Itinerary {
    /// The rows that the batches from one step to another are among, if the order is local.
    pub fn reach(&self, steps: Range<usize>) -> Range<usize> {
        let mut runs = self.left.part(self.schedule.of(steps));
        let Some(first) = runs.next() else { return 0..0 };
        let samples = self.order.reach(first.start..runs.last().map_or(first.end, |last| last.end));
        self.samples.rows(samples.start).start..self.samples.rows(samples.end - 1).end
    }

    /// Without the samples that need a row from `end` on.
    fn batch(&mut self, step: usize, end: usize) -> Ordered {
        let mut batch = Ordered::default();
        for position in self.left.part(self.schedule.of(step..step + 1)).flatten() {
            let sample = self.order.at(position);
            let rows = self.samples.rows(sample);
            if rows.end > end {
                break;
            }
            batch.packed.extend(matches!(*self.samples, Samples::Packed { .. }).then(|| (sample, rows.clone())));
            match batch.rows.last_mut() {
                Some(last) if last.end == rows.start => last.end = rows.end,
                _ => batch.rows.push(rows),
            }
        }
        batch
    }

    /// `None` if a query whose rows were not counted has ended.
    async fn next_in_stream(&mut self, step: usize, cursor: &mut Cursor, shaping: &Shaping) -> Result<Option<Ordered>> {
        let wanted = self.reach(step..step + 1);
        let end = cursor.hold(wanted.clone()).await?;
        if end < wanted.end && self.position.samples.is_some() {
            return exec_err!("the query has fewer rows than when they were counted");
        }
        let mut batch = self.batch(step, end);
        if batch.rows.is_empty() || end < wanted.end && self.position.rules.drop_last {
            return Ok(None);
        }
        batch
            .rows
            .iter()
            .try_for_each(|rows| cursor.parts(rows.clone(), |rows| shaping.load(rows), &mut batch.parts))?;
        Ok(Some(batch))
    }
}

impl Pass {
    /// It runs on the current runtime.
    pub(super) fn start(itinerary: Itinerary, supply: Supply, shaping: Shaping, loans: Arc<Loans>) -> Self {
        let (threads, position) = (Handle::current().metrics().num_workers(), itinerary.position.clone());
        let (sender, jobs) = mpsc::channel(JOBS_AHEAD * threads);
        let producer = Some(SpawnedTask::spawn(start_jobs(itinerary, supply, Arc::new(shaping), threads, sender)));
        Self { jobs, ready: Vec::new().into_iter(), producer, loans, position }
    }

    /// After the last batch that it has given.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The next batch, if it needs no waiting.
    pub fn ready(&mut self) -> Option<Result<Value>> {
        Some(self.ready.next()?.inspect(|_| self.position.advance()))
    }

    /// The next batch, or `None` after the last.
    pub async fn wait(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(value) = self.ready() {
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
    mut itinerary: Itinerary,
    mut supply: Supply,
    shaping: Arc<Shaping>,
    threads: usize,
    jobs: mpsc::Sender<Job>,
) -> Result<()> {
    let budget = Arc::new(Semaphore::new(BYTES_AHEAD * (threads + 1)));
    let mut steps = (itinerary.position.next_step()..itinerary.schedule.len()).step_by(itinerary.position.worker.count);
    let (mut outcome, mut has_ended) = (Ok(()), false);
    while !has_ended {
        let (mut batches, mut bytes, mut runs) = (Vec::new(), 0usize, 0);
        while bytes < JOB_BYTES && runs < JOB_RUNS && !has_ended {
            let next = match (steps.next(), &mut supply) {
                (None, _) => Ok(None),
                (Some(step), Supply::Stream(cursor)) => itinerary.next_in_stream(step, cursor, &shaping).await,
                (Some(step), Supply::Random(..)) => Ok(Some(itinerary.batch(step, usize::MAX))),
            };
            // The batches before an error still come.
            let Ok(Some(batch)) = next else {
                (outcome, has_ended) = (next.map(drop), true);
                break;
            };
            let rows: usize = batch.rows.iter().map(Range::len).sum();
            let stored = if let Supply::Random(.., row_bytes) = supply {
                rows * row_bytes
            } else {
                batch.parts.iter().map(|part| part.bytes).sum()
            };
            (bytes, runs) =
                (bytes.saturating_add(stored.max(rows.saturating_mul(shaping.row_bytes))), runs + batch.rows.len());
            // A stream's next rows may be long in coming.
            let waits =
                matches!(&supply, Supply::Stream(cursor) if !cursor.has(batch.rows[batch.rows.len() - 1].end + rows));
            batches.push(batch);
            if waits {
                break;
            }
        }
        let (Ok(permit), Ok(slot)) =
            (budget.clone().acquire_many_owned(bytes.min(BYTES_AHEAD) as u32).await, jobs.reserve().await)
        else {
            break;
        };
        let (shaping, samples) = (shaping.clone(), itinerary.samples.clone());
        let source = if let Supply::Random(source, projections, _) = &supply {
            Some((source.clone(), projections.clone()))
        } else {
            None
        };
        let format = move |batch: Ordered| {
            let Some((source, projections)) = &source else {
                return shaping.apply(
                    &Vec::from_iter(batch.parts.iter().map(|part| (&*part.loaded, part.rows.clone()))),
                    &batch,
                    &samples,
                );
            };
            let read = source.read(&batch.rows, projections)?;
            let loaded = read.iter().map(|rows| shaping.load(rows)).collect::<Result<Vec<_>>>()?;
            shaping.apply(
                &Vec::from_iter(loaded.iter().zip(read.iter().map(|rows| 0..rows.num_rows()))),
                &batch,
                &samples,
            )
        };
        slot.send((SpawnedTask::spawn(async move { batches.into_iter().map(format).collect() }), permit));
    }
    outcome
}

fn joined(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

/// The format's messages start with a column's name.
fn in_column(error: tensql_core::Error) -> DataFusionError {
    DataFusionError::Execution(format!("column {error}"))
}
