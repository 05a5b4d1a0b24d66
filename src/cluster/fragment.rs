//! The operators between two shuffles, as one that Ballista cannot see into.
//!
//! Ballista would change joins and sorts by rules of its own, after ours have run. This way it sees only what it must
//! share out, and a fragment is read only by the executor that runs it, which can then say what went wrong.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use ballista_core::execution_plans::SortShuffleWriterExec;
use ballista_core::execution_plans::sort_shuffle::SortShuffleConfig;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::StreamExt;
use prost::Message;
use tensql_core::column::batch_of;

use super::baggage::Baggage;
use super::codec::{Codec, garbled, read_schema, write_schema};
use super::input::Input;
use super::{Expr, relay, version};
use crate::Plan;
use crate::files::batches::batch_bytes;
use crate::memory::limit_of;
use crate::plan::physical::{BatchSizeExec, SortLargeRows, UnnestNumbers};
use crate::repairs::{RunLeftAfresh, UnprintConstants};

/// Starts a fragment's bytes. No protobuf message, and so none of Ballista's operators, starts with a zero.
const MAGIC: &[u8] = b"\0tensql";

#[derive(Clone, Message)]
struct Code {
    #[prost(string, tag = 1)]
    version: String,
    #[prost(bytes = "bytes", tag = 2)]
    schema: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    operators: Bytes,
    #[prost(bytes = "bytes", repeated, tag = 4)]
    baggage: Vec<Bytes>,
    /// For each input.
    #[prost(bool, repeated, tag = 5)]
    is_whole: Vec<bool>,
    /// The rows that fill a batch, here and in the shuffle that follows.
    #[prost(uint64, tag = 6)]
    batch_rows: u64,
}

pub(super) struct FragmentExec {
    code: Code,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// All the partitions of a task share one plan, and so one side of a join.
    opened: OnceLock<Result<Plan, Arc<DataFusionError>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl FragmentExec {
    pub const NAME: &str = "FragmentExec";

    /// Seals a plan whose leaves are [inputs](super::input::InputExec).
    pub fn plan(operators: &Plan, batch_rows: usize) -> Result<Plan> {
        let codec = Codec::default();
        let code = Code {
            version: version(),
            schema: write_schema(&operators.schema())?.into(),
            operators: codec.write(operators)?.into(),
            baggage: codec.baggage.write()?,
            is_whole: codec.inputs().iter().map(|input| input.is_whole).collect(),
            batch_rows: batch_rows as u64,
        };
        let inputs = codec.inputs().into_iter().map(|input| input.source).collect();
        Ok(Arc::new(Self::new(code, operators.schema(), inputs)))
    }

    fn new(code: Code, schema: SchemaRef, inputs: Vec<Plan>) -> Self {
        let shared_out = inputs.iter().zip(&code.is_whole).find(|(_, is_whole)| !**is_whole);
        let partitions = shared_out.map_or(1, |(input, _)| input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { code, inputs, properties: Arc::new(properties), opened: OnceLock::new(), metrics: Default::default() }
    }

    fn open(&self, context: &TaskContext) -> Result<Plan> {
        if self.code.version != version() {
            return exec_err!("an executor runs tensql {}, and this is {}", version(), self.code.version);
        }
        // The merge above a whole input is there only to make Ballista end a stage.
        let input = |(source, &is_whole): (&Plan, _)| {
            let source = source.downcast_ref().map_or(source, CoalescePartitionsExec::input).clone();
            Input { source, is_whole }
        };
        let inputs = self.inputs.iter().zip(&self.code.is_whole).map(input).collect();
        let plan = Codec::new(Baggage::read(&self.code.baggage)?, inputs).read(&self.code.operators, context)?;
        let options = context.session_config().options();
        let mut plan = UnnestNumbers.optimize(UnprintConstants.optimize(plan, options)?, options)?;
        if let Some(bytes) = limit_of(&**context.memory_pool()) {
            plan = RunLeftAfresh.optimize(SortLargeRows(bytes).optimize(plan, options)?, options)?;
        }
        if plan.output_partitioning().partition_count() != self.properties.partitioning.partition_count() {
            return internal_err!("a task was given other partitions than its operators have");
        }
        Ok(Arc::new(BatchSizeExec { input: plan, rows: self.code.batch_rows as usize, cut_at: None }))
    }
}

/// The same rows with exactly this schema. A value's nullability, for one, is known only once it is a literal.
pub(super) fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    Ok(batch_of(schema.clone(), batch.columns().to_vec(), batch.num_rows())?)
}

impl fmt::Debug for FragmentExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAME)
    }
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAME)
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    // Ballista gives a task all of an input only if it is wanted as a single partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let wanted =
            |&is_whole| if is_whole { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
        InputDistributionRequirements::new(self.code.is_whole.iter().map(wanted).collect())
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.code.clone(), self.schema(), children)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let plan = self.opened.get_or_init(|| self.open(&context).map_err(Arc::new)).clone();
        let batches = plan.map_err(DataFusionError::Shared).and_then(|plan| plan.execute(partition, context));
        let (schema, bytes) = (self.schema(), MetricBuilder::new(&self.metrics).output_bytes(partition));
        let batches = batches.map_err(relay::sent)?.map(move |batch| {
            let batch = batch.and_then(|batch| with_schema(&batch, &schema)).map_err(relay::sent)?;
            bytes.add(batch_bytes(&batch));
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// What the client, the scheduler and executors give Ballista: its own codec, and fragments.
#[derive(Debug, Default)]
pub(super) struct FragmentCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for FragmentCodec {
    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, converter: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let Some(fragment) = node.downcast_ref::<FragmentExec>() else {
            return self.0.try_encode(node, out, converter);
        };
        out.extend(MAGIC);
        fragment.code.encode(out).map_err(garbled)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Some(code) = bytes.strip_prefix(MAGIC) else {
            return sized_by_bytes(self.0.try_decode(bytes, inputs, context, converter)?);
        };
        let code = Code::decode(code).map_err(garbled)?;
        let schema = read_schema(&code.schema)?;
        Ok(Arc::new(FragmentExec::new(code, schema, inputs.to_vec())))
    }
}

/// Gives a shuffle the batch size of its own rows. Ballista has one for all, of 8,192 however large they are.
fn sized_by_bytes(plan: Plan) -> Result<Plan> {
    let Some(writer) = plan.downcast_ref::<SortShuffleWriterExec>() else { return Ok(plan) };
    let input = writer.children()[0];
    let Some(fragment) = input.downcast_ref::<FragmentExec>() else { return Ok(plan) };
    Ok(Arc::new(SortShuffleWriterExec::try_new(
        writer.job_id().clone(),
        writer.stage_id(),
        input.clone(),
        String::new(),
        writer.shuffle_output_partitioning().clone(),
        SortShuffleConfig { batch_size: fragment.code.batch_rows as usize, ..writer.config().clone() },
    )?))
}
