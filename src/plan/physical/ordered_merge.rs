//! Joins partitions into one, in their order, while the next few are already running.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{FutureExt, Stream, StreamExt, future, stream};
use tensql_core::types::ColumnType;
use tokio::sync::{mpsc, oneshot};

use super::Flow;
use super::crew::{Crew, Job, Jobs};
use super::shared_groups::only_wraps;
use crate::Plan;
use crate::store::ScanExec;

/// The batches that a partition may produce before its turn comes.
const WAITING_BATCHES: usize = 8;

#[derive(Debug)]
pub(crate) struct OrderedMergeExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl OrderedMergeExec {
    pub fn new(input: Arc<dyn ExecutionPlan>) -> Self {
        let equivalences = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for OrderedMergeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OrderedMergeExec {
    fn name(&self) -> &str {
        "OrderedMergeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children.swap_remove(0))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // Morsels that need no decoding end so soon that threads would run out of them while the reader wakes up.
        // Those that are decoded take long, and hold memory while they wait.
        let is_quick = self.input.exists(|node| Ok(node.downcast_ref().is_some_and(ScanExec::is_read_by_rows)))?;
        let threads = context.session_config().target_partitions();
        let ahead = if is_quick { 3 * threads } else { threads + 1 };
        let jobs = has_short_jobs(&self.input).then(Arc::<Jobs>::default);
        let (input, crew) = (self.input.clone(), jobs.clone().map(|jobs| Crew::new(jobs, threads)));
        let mut waiting = (0..input.output_partitioning().partition_count()).map(move |partition| {
            let (job, batches) = job_for(input.clone(), partition, context.clone());
            let task = match &jobs {
                Some(jobs) => {
                    jobs.add(job);
                    None
                }
                None => Some(SpawnedTask::spawn(job)),
            };
            // The task ends when its stream is dropped.
            batches.inspect(move |_| _ = &task)
        });
        let mut running = std::collections::VecDeque::new();
        let in_turn = std::iter::from_fn(move || {
            running.extend(waiting.by_ref().take(ahead - running.len()));
            running.pop_front()
        });
        let mut batches = stream::iter(in_turn).flatten().boxed();
        if let Some(mut crew) = crew {
            batches = stream::poll_fn(move |cx| crew.work_until(cx, |cx| batches.poll_next_unpin(cx))).boxed();
        }
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Whether each partition reads a table in memory, and has room for all its results before its turn comes.
fn has_short_jobs(plan: &Plan) -> bool {
    let fits = |scan: &ScanExec| scan.is_in_memory() && scan.most_batches() <= WAITING_BATCHES;
    totals_memory(plan) || Flow::from_scan(plan).is_some_and(|(scan, flow)| flow == Flow::Batches && fits(scan))
}

/// Whether each partition gives one row of totals, for its share of a table of tensors in memory.
pub(super) fn totals_memory(plan: &Plan) -> bool {
    if only_wraps(plan) {
        return totals_memory(plan.children()[0]);
    }
    let is_one_group =
        |own: &&AggregateExec| *own.mode() == AggregateMode::Partial && own.group_expr().is_true_no_grouping();
    let scan = plan.downcast_ref().filter(is_one_group).and_then(|own| Flow::from_scan(own.input()));
    scan.is_some_and(|(scan, flow)| {
        flow == Flow::Batches && scan.is_in_memory() && ColumnType::occurs_among(scan.schema().fields())
    })
}

/// What runs a partition, and where its batches then arrive.
fn job_for(plan: Plan, partition: usize, context: Arc<TaskContext>) -> (Job, impl Stream<Item = Result<RecordBatch>>) {
    let ((sender, mut receiver), (report, outcome)) = (mpsc::channel(WAITING_BATCHES), oneshot::channel());
    let run = async move {
        let mut batches = plan.execute(partition, context)?;
        while let Some(batch) = batches.next().await {
            if sender.send(Ok(batch?)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let job = AssertUnwindSafe(run).catch_unwind().map(|ended| _ = report.send(ended.unwrap_or_else(panicked)));
    // A job that fails, panics or is dropped closes the channel as one that ends does, so its outcome must be read.
    let outcome =
        outcome.map(|outcome| outcome.unwrap_or_else(|_| internal_err!("a partition was dropped before its end")));
    let failure = stream::once(outcome).filter_map(|outcome| future::ready(outcome.err().map(Err)));
    (job.boxed(), stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure))
}

fn panicked(payload: Box<dyn Any + Send>) -> Result<()> {
    let message = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
    internal_err!("a partition panicked: {}", message.unwrap_or_default())
}
