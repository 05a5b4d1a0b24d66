//! Joins partitions into one, in their order, while the next few are already running.

use std::fmt;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, future, stream};
use tokio::sync::mpsc;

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
        let input = self.input.clone();
        let mut waiting = (0..input.output_partitioning().partition_count())
            .map(move |partition| start(input.clone(), partition, context.clone()));
        let mut running = std::collections::VecDeque::new();
        let in_turn = std::iter::from_fn(move || {
            running.extend(waiting.by_ref().take(ahead - running.len()));
            running.pop_front()
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::iter(in_turn).flatten())))
    }
}

/// Starts a partition in a task of its own, which ends when the stream is dropped.
fn start(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    context: Arc<TaskContext>,
) -> stream::BoxStream<'static, Result<arrow::array::RecordBatch>> {
    let (sender, mut receiver) = mpsc::channel(WAITING_BATCHES);
    let task = SpawnedTask::spawn(async move {
        let mut batches = plan.execute(partition, context)?;
        while let Some(batch) = batches.next().await {
            if sender.send(Ok(batch?)).await.is_err() {
                break;
            }
        }
        Ok(())
    });
    // A task that fails or panics closes the channel as one that ends does, so its outcome must be read.
    let outcome =
        async move { task.await.unwrap_or_else(|error| Err(DataFusionError::ExecutionJoin(Box::new(error)))) };
    let failure = stream::once(outcome).filter_map(|outcome| future::ready(outcome.err().map(Err)));
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed()
}
