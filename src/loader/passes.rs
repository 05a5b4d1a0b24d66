//! A frame with options that suit it, from which passes start.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use tensql_core::column::rows_in_batch;
use tensql_core::ops::mixed;
use tokio::sync::Mutex;

use super::cursor::{Cursor, with_scan};
use super::options::BatchOptions;
use super::order::{Buckets, Order, Permutation};
use super::pass::{Itinerary, Pass, Shaping, Supply};
use super::position::{Position, Seed};
use super::query::{Projections, Query};
use super::samples::{Measure, Measured, Samples};
use super::schedule::{Cuts, Rules, Runs, Share};
use super::source::Source;
use super::spooling::Room;
use crate::Plan;
use crate::error::{planning, running};
use crate::files::Loans;
use crate::plan::physical::{Flow, row_bytes};

/// The rows that buckets may hold at once, where they come from a stream and no window is given.
const POOL_BYTES: usize = 128 << 20;

/// What each row that is held takes besides its own bytes.
const ROW_OVERHEAD: usize = 16;

/// By how much an image is taken to grow when it is decoded.
const DECODED: usize = 16;

/// Stands for the rows of a query that have not been counted.
const ENDLESS: usize = usize::MAX / 4;

/// Starts passes over a frame.
pub struct Loader {
    query: Query,
    options: BatchOptions,
    /// It is made before any fork, so that workers share it.
    room: Option<Room>,
    /// What an earlier pass has found out, for as long as it holds.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    source: Option<Arc<Source>>,
    /// With the epoch that the source, and these, are of.
    measured: Option<(Arc<Measured>, Arc<Samples>)>,
    epoch: u64,
}

/// The rows of one pass.
enum Rows {
    Random(Arc<Source>, Projections),
    /// With whether each row of the plan's scan gives one.
    Stream(Plan, bool),
}

/// A pass that has been planned.
struct Planned {
    query: Query,
    rows: Rows,
    itinerary: Itinerary,
}

impl Loader {
    /// The frame has been [resolved](crate::resolve). The options' seed, epoch and position are those of no pass.
    pub fn new(frame: DataFrame, options: BatchOptions, shuffles: bool) -> Result<Self> {
        options.check().map_err(planning)?;
        Shaping::new(frame.schema().as_arrow(), &options).map_err(planning)?;
        Measure::new(frame.schema().as_arrow(), &options).map_err(planning)?;
        let room = if shuffles && options.window.is_none() { Room::new().ok() } else { None };
        Ok(Self { query: Query::new(frame)?, options, room, known: Mutex::default() })
    }

    /// Whether `random()` could decide which samples there are, or their order.
    fn is_random(&self) -> bool {
        self.query.has_random_rows() || self.options.looks_at_rows() && self.query.calls_random()
    }

    /// The start of a pass. A seed shuffles it.
    pub fn position(&self, epoch: u64, seed: Option<Seed>, worker: Share) -> Position {
        let BatchOptions { size, drop_last, even, shard: (rank, ranks), .. } = self.options;
        let BatchOptions { bucket_by, max_tokens, sequence, sequence_by, pack, window, .. } = &self.options;
        let shuffle = seed.map(|_| window.map_or("True".to_owned(), |bytes| format!("blocks of {bytes} bytes")));
        let settings = [
            ("shuffle", shuffle.or(Some("False".to_owned()))),
            (
                "bucket_by",
                bucket_by.as_ref().map(|name| format!("{name} in {size}s{}", if drop_last { ", whole" } else { "" })),
            ),
            ("max_tokens", max_tokens.map(|most| most.to_string())),
            ("sequence", sequence.map(|rows| rows.to_string())),
            ("sequence_by", sequence_by.clone()),
            ("pack", pack.as_ref().map(|(dim, length)| format!("{dim} by {length}"))),
        ];
        let settings = settings.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        Position {
            epoch,
            seed,
            settings: Vec::from_iter(settings).join("; "),
            samples: None,
            rank: Some(rank).filter(|_| ranks > 1 && seed.is_some_and(|seed| !seed.is_chosen)),
            is_repeatable: !self.is_random(),
            left: None,
            rules: Rules { size, ranks, drop_last, even },
            steps: 0,
            worker,
            own_steps: 0,
        }
    }

    /// The rank's batches in a whole pass.
    pub async fn len(&self, epoch: u64, seed: Option<Seed>) -> Result<usize> {
        Ok(self.plan(self.position(epoch, seed, Share::ALL), None, true).await?.itinerary.schedule.len())
    }

    /// One worker's batches of the shard. A position that was saved brings its own epoch and seed.
    pub async fn start(&self, epoch: u64, seed: Option<Seed>, worker: Share, saved: Option<&Position>) -> Result<Pass> {
        if let Some((own, then)) = seed.zip(saved.and_then(|saved| saved.seed))
            && own.is_chosen
            && then.is_chosen
            && own.value != then.value
        {
            return plan_err!("the state is of batches with the seed {}, and these have {}", then.value, own.value);
        }
        let (epoch, seed) =
            saved.map_or((epoch, seed), |saved| (saved.epoch, seed.map(|own| saved.seed.unwrap_or(own))));
        let position = self.position(epoch, seed, worker);
        let is_alone = position.rules.ranks == 1 && worker == Share::ALL;
        if !is_alone && self.is_random() {
            return plan_err!(
                "the query's rows depend on random(), so each shard or worker would see different ones; \
                 store them first with COPY, or use random_from(epoch(), id)"
            );
        }
        let Planned { mut query, rows, mut itinerary } = self.plan(position, saved, false).await?;
        let loans = Arc::new(Loans::default());
        let (schema, supply): (SchemaRef, _) = match rows {
            Rows::Random(source, projections) => {
                let schema = projections.0.last().map_or_else(|| source.schema.clone(), ExecutionPlan::schema);
                let row_bytes = source.row_bytes * if query.decodes() { DECODED } else { 1 };
                (schema, Supply::Random(source, projections.into(), row_bytes))
            }
            Rows::Stream(mut plan, is_table) => {
                let (wanted, mut first) = (itinerary.reach(itinerary.position.next_step()..usize::MAX), 0);
                let is_whole = is_alone && seed.is_none() && saved.is_none() && !self.options.looks_at_rows();
                if is_whole && let Some(remote) = query.on_cluster().await? {
                    itinerary.position.is_repeatable &= Flow::is_throughout(&plan);
                    plan = remote;
                } else if let Some((scan, _)) =
                    Flow::from_scan(&plan).filter(|(scan, _)| is_table && wanted.len() < scan.rows())
                {
                    (first, plan) = (wanted.start, with_scan(plan.clone(), scan.sliced(wanted))?);
                }
                // A sort, for one, relies on values that hold still.
                if Flow::is_throughout(&plan) {
                    query.state.config_mut().set_extension(loans.clone());
                }
                (plan.schema(), Supply::Stream(Cursor::new(execute_stream(plan, query.state.task_ctx())?, first)))
            }
        };
        // Only the running query's schema tells the order in which each tensor's axes are stored.
        Ok(Pass::start(itinerary, supply, Shaping::new(&schema, &self.options).map_err(planning)?, loans))
    }

    async fn plan(&self, mut position: Position, saved: Option<&Position>, counts: bool) -> Result<Planned> {
        let (options, seed, query) = (&self.options, position.seed, self.query.in_epoch(position.epoch)?.optimized()?);
        let mixing = seed.map(|seed| mixed(mixed(0, seed.value), position.epoch));
        // Ranks without a common seed still share the rows out alike.
        let common = mixing.map(|own| if position.rank.is_some() { 0 } else { own });
        let is_uniform = seed.is_some() && options.window.is_none();
        let needs_count = counts || seed.is_some() || position.rules.ranks > 1 || options.looks_at_rows();
        let needs_count = needs_count || saved.is_some_and(|saved| saved.samples.is_some());
        let (rows, count, measured, samples) = if is_uniform || needs_count && self.is_random() {
            self.at_random(&query, position.epoch).await?
        } else {
            self.in_order(&query, common, needs_count).await?
        };
        position.samples = count.map(|rows| samples.count(rows));
        let count = position.samples.unwrap_or(ENDLESS);
        let room = match &rows {
            Rows::Stream(plan, _) if seed.is_some() || options.bucket_by.is_some() => {
                let stored = Flow::from_scan(plan)
                    .map_or(0, |(scan, _)| scan.row_bytes() * if query.decodes() { DECODED } else { 1 });
                samples.as_many_as(options.window.unwrap_or(POOL_BYTES) / (row_bytes(plan)?.max(stored) + ROW_OVERHEAD))
            }
            _ => count,
        };
        let Rules { size, ranks, drop_last, even } = position.rules;
        let own = |index| Share { index, count: ranks }.of(if drop_last { count - count % ranks } else { count });
        let outer = (position.rank.is_some() && is_uniform).then(|| Permutation::new(count, 0));
        let mut order = Order::new(position.rank.map_or(0..count, own), outer, mixing, room);
        let (mut count, mut ends) = (order.len(), None);
        if options.bucket_by.is_some() {
            if options.max_tokens.is_some() && position.rank.is_some() && (even || drop_last) {
                return plan_err!(
                    "with max_tokens, ranks need one seed to agree on their number of batches; give it, or even=False"
                );
            }
            count -= if drop_last && options.max_tokens.is_none() { count % size } else { 0 };
            let longest = |sample| measured.lengths[samples.rows(sample)].iter().copied().fold(f64::MIN, f64::max);
            let length = &|sample| longest(sample) * options.sequence.unwrap_or(1) as f64;
            ends = Some(
                order.bucket(count, Buckets { length, size, max_tokens: options.max_tokens, room }).map_err(running)?,
            );
        }
        if let Some(saved) = saved {
            position = position.resumed(saved, count, ends.as_deref()).map_err(planning)?;
        }
        let left = position.left.clone().unwrap_or(Runs::all(count));
        let rank = if position.rank.is_some() { 0 } else { options.shard.0 };
        let mut schedule = Cuts::new(&left, ends.as_deref()).checked(rank, position.shared_rules()).map_err(running)?;
        if let Some(all) = position
            .samples
            .filter(|_| position.rank.is_some() && position.left.is_none() && options.max_tokens.is_none())
        {
            let usual = Cuts::new(&Runs::all(all), None).checked(options.shard.0, position.rules);
            schedule = usual.and_then(|usual| schedule.with_batches(usual.len(), 1)).map_err(running)?;
        }
        // Another rank may have had one batch more.
        if position.steps_taken() > schedule.len() + usize::from(!even) {
            return plan_err!("the state is damaged: it is past the end of the pass");
        }
        Ok(Planned { query, rows, itinerary: Itinerary { samples, order, left, schedule, position } })
    }

    /// Rows that can be read in any order, and their number.
    async fn at_random(&self, query: &Query, epoch: u64) -> Result<(Rows, Option<usize>, Arc<Measured>, Arc<Samples>)> {
        let (options, mut known) = (&self.options, self.known.lock().await);
        if std::mem::replace(&mut known.epoch, epoch) != epoch && query.calls_epoch() || self.is_random() {
            known.source.take_if(|source| !source.lasts);
            known.measured = None;
        }
        let source = match known.source.clone() {
            Some(source) => source,
            None => {
                let (is_fixed, keeps_order) = (
                    options.looks_at_rows() && query.calls_random(),
                    options.sequence.is_some() || options.pack.is_some(),
                );
                known
                    .source
                    .insert(Arc::new(Source::new(query, is_fixed, keeps_order, self.room.as_ref()).await?))
                    .clone()
            }
        };
        let projections = query.projections(source.depth).await?;
        let (measured, samples) = match known.measured.clone() {
            Some(measured) => measured,
            None => {
                let schema = projections.0.last().map_or_else(|| source.schema.clone(), ExecutionPlan::schema);
                let mut measure = Measure::new(&schema, options).map_err(planning)?;
                let step = rows_in_batch(source.row_bytes, 1 << 16);
                for start in (0..source.len).step_by(step).filter(|_| options.looks_at_rows()) {
                    tensql_core::threads::checkpoint().map_err(running)?;
                    let batches =
                        source.read(std::slice::from_ref(&(start..source.len.min(start + step))), &projections)?;
                    batches.iter().try_for_each(|batch| measure.add(batch)).map_err(running)?;
                }
                known.measured.insert(self.with_samples(measure)?).clone()
            }
        };
        Ok((Rows::Random(source.clone(), projections), Some(source.len), measured, samples))
    }

    /// A stream of the rows, from blocks in the order of a seed. Its rows are counted if that is needed, or free.
    async fn in_order(
        &self,
        query: &Query,
        seed: Option<u64>,
        counts: bool,
    ) -> Result<(Rows, Option<usize>, Arc<Measured>, Arc<Samples>)> {
        let mut plan = query.in_one_order().await?;
        let scan = Flow::from_scan(&plan).map(|(scan, flow)| (scan.clone(), flow));
        let mut count = scan.as_ref().filter(|(_, flow)| *flow <= Flow::Rows).map(|(scan, _)| scan.rows());
        let (is_table, mut measure) = (count.is_some(), Measure::new(&plan.schema(), &self.options).map_err(planning)?);
        if let Some(((scan, _), seed)) = scan.as_ref().zip(seed) {
            plan = with_scan(plan, scan.shuffled(seed))?;
        }
        if self.options.looks_at_rows() {
            // Other columns could change the blocks, or the order in which a join gives its rows.
            let own = match (&scan, seed) {
                (Some(_), None) => query.with_columns(&measure.columns())?.optimized()?.in_one_order().await?,
                (Some((scan, _)), Some(seed)) => with_scan(query.in_one_order().await?, scan.shuffled(seed))?,
                (None, _) => query.in_one_order().await?,
            };
            measure = Measure::new(&own.schema(), &self.options).map_err(planning)?;
            let (mut batches, mut rows) = (execute_stream(own, query.state.task_ctx())?, 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows();
                measure.add(&batch).map_err(running)?;
            }
            count = Some(rows);
        } else if counts && count.is_none() {
            count = Some(query.count().await?);
        }
        let (measured, samples) = self.with_samples(measure)?;
        Ok((Rows::Stream(plan, is_table), count, measured, samples))
    }

    fn with_samples(&self, measure: Measure) -> Result<(Arc<Measured>, Arc<Samples>)> {
        let samples = Samples::new(&self.options, &measure.measured).map_err(running)?;
        Ok((measure.measured.into(), samples.into()))
    }
}
