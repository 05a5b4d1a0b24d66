//! The operator at the border between the client's part of a plan and the cluster's.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, exec_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::ChildStats;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs, execute_stream_partitioned,
};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::connection::Scheduler;
use super::fragment::with_schema;
use super::input::InputExec;
use super::stages::stages;
use super::{Expr, MOST_SENT_BYTES, job};
use crate::Plan;
use crate::files::batches::batch_bytes;

type Partitions = Arc<Vec<Vec<RecordBatch>>>;

type Running = BoxFuture<'static, Result<Partitions, Arc<DataFusionError>>>;

/// Gives the rows of its input, which runs on the other side, in the same partitions.
pub(super) struct Handover {
    input: Plan,
    /// Where the input runs. `None` is the client.
    scheduler: Option<Scheduler>,
    /// Started by the first partition that is read. Dropping it cancels the job.
    result: OnceLock<Shared<Running>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Handover {
    pub fn to_client(input: Plan, scheduler: Scheduler) -> Plan {
        Self::plan(input, Some(scheduler))
    }

    pub fn to_cluster(input: Plan) -> Plan {
        Self::plan(input, None)
    }

    fn plan(input: Plan, scheduler: Option<Scheduler>) -> Plan {
        Arc::new(Self { input, scheduler, result: OnceLock::new(), metrics: Default::default() })
    }
}

async fn run(
    plan: Plan,
    scheduler: Scheduler,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
) -> Result<Partitions> {
    let plan = stages(&with_clients_rows(plan, &context).await?, context.session_config().batch_size())?;
    let outcome = job::run(&scheduler, &plan, context.session_config()).await?;
    MetricBuilder::new(&metrics).global_counter("shuffled_bytes").add(outcome.shuffled_bytes);
    MetricBuilder::new(&metrics)
        .global_counter("result_bytes")
        .add(outcome.rows.iter().flatten().map(batch_bytes).sum());
    Ok(Arc::new(outcome.rows))
}

/// Runs the parts of a plan that belong to the client, and puts their rows in their place.
async fn with_clients_rows(plan: Plan, context: &Arc<TaskContext>) -> Result<Plan> {
    let mut parts = Vec::new();
    plan.apply(|node| {
        parts.extend(node.downcast_ref::<Handover>().map(|handover| handover.input.clone()));
        Ok(if node.is::<Handover>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    let (mut tables, sent) = (Vec::new(), std::sync::atomic::AtomicUsize::new(0));
    for part in parts {
        let schema = part.schema();
        let counted = |batch: Result<RecordBatch>| {
            let (batch, order) = (with_schema(&batch?, &schema)?, std::sync::atomic::Ordering::Relaxed);
            if sent.fetch_add(batch_bytes(&batch), order) + batch_bytes(&batch) > MOST_SENT_BYTES {
                return exec_err!(
                    "a query can take at most {} MB of its rows from here to the cluster; \
                     COPY them to a file that executors see, or SET tensql.distribute = false",
                    MOST_SENT_BYTES >> 20
                );
            }
            Ok(batch)
        };
        let streams = execute_stream_partitioned(part.clone(), context.clone())?;
        let rows: Vec<Vec<_>> = try_join_all(streams.into_iter().map(|rows| rows.map(counted).try_collect())).await?;
        tables.push(InputExec::plan(MemorySourceConfig::try_new_exec(&rows, schema, None)?, false, &part));
    }
    let mut tables = tables.into_iter();
    let filled = plan.transform_down(|node| {
        Ok(node.is::<Handover>().then(|| tables.next()).flatten().map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(filled?.data)
}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())?;
        self.scheduler.iter().try_for_each(|scheduler| write!(f, ": {scheduler}"))
    }
}

impl DisplayAs for Handover {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for Handover {
    fn name(&self) -> &str {
        if self.scheduler.is_some() { "ClusterExec" } else { "ClientExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(children.swap_remove(0), self.scheduler.clone()))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(scheduler) = self.scheduler.clone() else { return internal_err!("no job took the client's rows") };
        let result = self.result.get_or_init(|| {
            run(self.input.clone(), scheduler, context, self.metrics.clone())
                .map(|rows| rows.map_err(Arc::new))
                .boxed()
                .shared()
        });
        let own = result.clone().map(move |rows| {
            rows.map(|rows| stream::iter(rows[partition].clone()).map(Ok)).map_err(DataFusionError::Shared)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(own).try_flatten())))
    }
}
