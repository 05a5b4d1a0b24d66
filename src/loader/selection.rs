//! One reader's part of a frame, for a loader: its share of the rows, from blocks in random order if it shuffles.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{execute_stream, replace_children_if_necessary};
use datafusion::prelude::DataFrame;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Plan;
use crate::files::Loans;
use crate::plan::Settings;
use crate::plan::physical::{Flow, in_one_order};
use crate::store::ScanExec;

/// The blocks that each rank must get, to read only its own when it shuffles.
const LEAST_BLOCKS: usize = 16;

/// One of `count` readers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Share {
    /// Counted from 0.
    pub index: usize,
    /// At least 1.
    pub count: usize,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    /// This reader's run of `rows`, in whole units. The readers' counts of units differ by at most one.
    fn of(self, rows: usize, unit: usize) -> Range<usize> {
        let units = rows.div_ceil(unit);
        let start = |index: usize| {
            rows.min((index * (units / self.count) + index.min(units % self.count)).saturating_mul(unit))
        };
        start(self.index)..start(self.index + 1)
    }
}

/// How blocks are shuffled.
#[derive(Debug, Clone, Copy)]
pub struct Seed {
    /// The same in all the workers of a rank.
    pub value: u64,
    /// Whether the user chose it, so that all ranks have it too.
    pub is_chosen: bool,
}

impl Seed {
    /// A seed that all ranks have.
    fn common(self) -> u64 {
        if self.is_chosen { Rng::with_seed(self.value).u64(..) } else { 0 }
    }
}

/// Which rows a reader gets.
#[derive(Debug, Clone, Copy)]
pub struct Selection {
    /// Ranks get rows in equal numbers, give or take one.
    pub rank: Share,
    /// A rank's workers get whole batches.
    pub worker: Share,
    /// The rows in a batch.
    pub size: usize,
    /// Whether ranks get exactly equal numbers of rows, for which the last few are left out.
    pub is_even: bool,
    /// `None` keeps the frame's order.
    pub seed: Option<Seed>,
}

impl Selection {
    /// Whether the row at a position is this reader's, among those that all the readers see.
    pub fn keeps(&self, row: usize) -> bool {
        // Each round deals every rank one row. A seed decides which rank it starts with.
        let (round, place) = (row / self.rank.count, row % self.rank.count);
        let start =
            self.seed.map_or(0, |seed| Rng::with_seed(seed.common() ^ round as u64).u64(..self.rank.count as u64));
        (place + start as usize) % self.rank.count == self.rank.index
            && round / self.size % self.worker.count == self.worker.index
    }

    /// Whether this is the only reader.
    pub fn keeps_all(&self) -> bool {
        self.rank == Share::ALL && self.worker == Share::ALL
    }

    /// Starts the frame, and gives with its rows the selection that is still to be made from them.
    ///
    /// Floats are lent if all of it works row by row. A sort, for one, relies on values that hold still.
    pub async fn start(self, frame: DataFrame, loans: Arc<Loans>) -> Result<(SendableRecordBatchStream, Self)> {
        let (given, logical) = frame.into_parts();
        // A cluster could neither give a scan other rows, nor keep one order.
        let selects = !self.keeps_all() || self.seed.is_some();
        let mut state = if selects { Settings::local(&given) } else { given.clone() };
        let mut plan = state.create_physical_plan(&logical).await?;
        let mut left = self;
        if selects {
            match Flow::from_scan(&plan) {
                Some((scan, flow)) => {
                    let mut scan = self.seed.map_or_else(|| scan.clone(), |seed| scan.shuffled(seed.common()));
                    // Rows are dealt out one by one if only counting those that come through gives the ranks equal
                    // numbers, or if runs of so few blocks would be no fair sample.
                    let is_mixed = self.seed.is_none() || scan.blocks() / LEAST_BLOCKS >= self.rank.count;
                    if self.rank == Share::ALL || flow <= Flow::Rows && is_mixed {
                        scan = self.own_rows(&scan);
                        (left.rank, left.worker) = (Share::ALL, Share::ALL);
                    }
                    plan = with_scan(plan, scan)?;
                }
                None if !self.keeps_all() || self.seed.is_some_and(|seed| seed.is_chosen) => {
                    state.config_mut().options_mut().execution.target_partitions = 1;
                    plan = state.create_physical_plan(&logical).await?;
                    plan = in_one_order(plan)?;
                }
                None => plan = given.create_physical_plan(&logical).await?,
            }
        }
        if !left.keeps_all() && picks_rows_at_random(&logical)? {
            return plan_err!(
                "the query's rows depend on random(), so each shard or worker would see different ones; \
                 store them first with COPY, or use shuffle"
            );
        }
        if Flow::is_throughout(&plan) {
            state.config_mut().set_extension(loans);
        }
        let rows = execute_stream(plan, state.task_ctx())?;
        Ok((if left.is_even && left.rank != Share::ALL { in_whole_rounds(rows, left.rank.count) } else { rows }, left))
    }

    fn own_rows(&self, scan: &ScanExec) -> ScanExec {
        let rows = scan.rows() - if self.is_even { scan.rows() % self.rank.count } else { 0 };
        let mut of_rank = scan.sliced(self.rank.of(rows, 1));
        if let Some(seed) = self.seed.filter(|seed| !seed.is_chosen) {
            of_rank = of_rank.shuffled(seed.value);
        }
        of_rank.sliced(self.worker.of(of_rank.rows(), self.size))
    }
}

/// The rows up to the last multiple of `ranks`.
fn in_whole_rounds(rows: SendableRecordBatchStream, ranks: usize) -> SendableRecordBatchStream {
    let (schema, mut waiting, mut open) = (rows.schema(), Vec::new(), 0);
    let whole = rows.map_ok(move |batch| {
        open = (open + batch.num_rows()) % ranks;
        let complete = batch.num_rows().saturating_sub(open);
        let mut ready = Vec::new();
        if complete > 0 {
            ready = std::mem::take(&mut waiting);
            ready.push(batch.slice(0, complete));
        }
        waiting.extend((complete < batch.num_rows()).then(|| batch.slice(complete, batch.num_rows() - complete)));
        stream::iter(ready).map(Ok)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, whole.try_flatten()))
}

/// A plan that works row by row, over another scan.
fn with_scan(plan: Plan, scan: ScanExec) -> Result<Plan> {
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    let Some(input) = children.first_mut() else { return Ok(Arc::new(scan)) };
    *input = with_scan(input.clone(), scan)?;
    replace_children_if_necessary(plan, children)
}

/// Whether a volatile function could decide which rows there are, or their order.
fn picks_rows_at_random(mut plan: &LogicalPlan) -> Result<bool> {
    while matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)) {
        plan = plan.inputs()[0];
    }
    let search = plan.apply_with_subqueries(|node| {
        let is_volatile = node.expressions().iter().any(|expr| expr.is_volatile());
        Ok(if is_volatile { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}
