//! A cross join that multiplies the vectors of its two sides, with a product of matrices for each batch.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt, stream};
use tensql_core::column::{MOST_SMALL_ROWS, batch_of};
use tensql_core::ops::Op;

use super::join_sides::build_bytes;
use crate::Plan;
use crate::error::running;
use crate::files::batches::{batch_bytes, cut};
use crate::functions::pairs::{Stacked, pairwise};
use crate::functions::shelf::is_large;

/// The most rows of the small side in one matrix.
const BLOCK_ROWS: usize = 256;

#[derive(Debug)]
pub(crate) struct MultiplyPairs;

impl PhysicalOptimizerRule for MultiplyPairs {
    fn name(&self) -> &str {
        "multiply_pairs"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(|node| Ok(as_pairs(&node)?.map_or(Transformed::no(node), Transformed::yes)))?.data)
    }
}

/// Where a column of the result comes from. A product names the small side's column first.
#[derive(Debug, Clone, Copy)]
enum Source {
    Small(usize),
    Large(usize),
    Product(&'static Op, [usize; 2]),
}

fn as_pairs(node: &Plan) -> Result<Option<Plan>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let Some(join) = projection.input().downcast_ref::<CrossJoinExec>() else { return Ok(None) };
    let (schema, lefts) = (join.schema(), join.left().schema().fields().len());
    let left_is_small = build_bytes(join.left())? <= build_bytes(join.right())?;
    let place = |expr: &Arc<dyn PhysicalExpr>| expr.downcast_ref().map(Column::index);
    let column = |place: usize| {
        let own = place.checked_sub(lefts).unwrap_or(place);
        if (place < lefts) == left_is_small { Source::Small(own) } else { Source::Large(own) }
    };
    let source = |expr: &Arc<dyn PhysicalExpr>| {
        let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else {
            return place(expr).filter(|&place| !is_large(schema.field(place))).map(column);
        };
        let [a, b] = call.args() else { return None };
        let places = [place(a)?, place(b)?];
        let op = pairwise(call.fun(), &places.map(|place| schema.fields()[place].clone()))?;
        match places.map(column) {
            [Source::Small(small), Source::Large(large)] | [Source::Large(large), Source::Small(small)] => {
                Some(Source::Product(op, [small, large]))
            }
            _ => None,
        }
    };
    let sources: Option<Arc<[_]>> = projection.expr().iter().map(|each| source(&each.expr)).collect();
    let sides = if left_is_small { [join.left(), join.right()] } else { [join.right(), join.left()] };
    let sources = sources.filter(|all| all.iter().any(|source| matches!(source, Source::Product(..))));
    Ok(sources.map(|sources| Arc::new(PairsExec::new(sides.map(Arc::clone), sources, node.schema())) as Plan))
}

/// Some rows of the small side, with a matrix for each column of the result that is a product.
type Block = (RecordBatch, Vec<Option<Stacked>>);

type Blocks = Arc<(Vec<Block>, MemoryReservation)>;

type Loading = Shared<BoxFuture<'static, Result<Blocks, Arc<DataFusionError>>>>;

pub(crate) struct PairsExec {
    /// The small side, which is read once for all partitions, and the large one.
    sides: [Plan; 2],
    sources: Arc<[Source]>,
    blocks: OnceLock<Loading>,
    properties: Arc<PlanProperties>,
}

impl PairsExec {
    fn new(sides: [Plan; 2], sources: Arc<[Source]>, schema: SchemaRef) -> Self {
        let partitions = Partitioning::UnknownPartitioning(sides[1].output_partitioning().partition_count());
        let (known, boundedness) = (EquivalenceProperties::new(schema), sides[1].boundedness());
        let properties = Arc::new(PlanProperties::new(known, partitions, EmissionType::Incremental, boundedness));
        Self { sides, sources, blocks: OnceLock::new(), properties }
    }
}

async fn load([small, large]: [Plan; 2], sources: Arc<[Source]>, context: Arc<TaskContext>) -> Result<Blocks> {
    let memory = MemoryConsumer::new("the small side of a cross join").register(context.memory_pool());
    let (schemas, mut input) = ([small.schema(), large.schema()], execute_stream(small, context)?);
    let (mut blocks, mut waiting) = (Vec::new(), Vec::new());
    let mut close = |waiting: &mut Vec<RecordBatch>| {
        let rows = concat_batches(&schemas[0], &std::mem::take(waiting))?;
        for rows in cut(&rows, BLOCK_ROWS, usize::MAX) {
            let stacked = |source: &Source| {
                let &Source::Product(op, [own, other]) = source else { return Ok(None) };
                Stacked::new(op, rows.column(own), schemas[0].field(own), schemas[1].field(other)).map(Some)
            };
            let matrices = sources.iter().map(stacked).collect::<Result<_, _>>().map_err(running)?;
            blocks.push((rows, matrices));
        }
        Result::<_>::Ok(())
    };
    while let Some(batch) = input.try_next().await? {
        memory.try_grow(batch_bytes(&batch))?;
        waiting.push(batch);
        if waiting.iter().map(RecordBatch::num_rows).sum::<usize>() >= BLOCK_ROWS {
            close(&mut waiting)?;
        }
    }
    close(&mut waiting)?;
    Ok(Arc::new((blocks, memory)))
}

/// Each row of `large` in turn, with all the rows of a block.
fn pair(schema: &SchemaRef, sources: &[Source], large: &RecordBatch, (small, matrices): &Block) -> Result<RecordBatch> {
    let (outer, inner) = (large.num_rows(), small.num_rows());
    let column = |((source, matrix), field): ((&Source, &Option<Stacked>), &arrow::datatypes::FieldRef)| {
        let rows = |rows: Vec<u32>, column: &ArrayRef| Ok(take(column, &UInt32Array::from(rows), None)?);
        match (*source, matrix) {
            (Source::Product(op, [_, vectors]), Some(matrix)) => {
                let results = matrix.meet(large.column(vectors)).map_err(|error| running(error.in_call(op.name)))?;
                Ok(results.unwrap_or_else(|| new_null_array(field.data_type(), outer * inner)))
            }
            _ if field.data_type().is_null() => Ok(new_null_array(field.data_type(), outer * inner)),
            (Source::Small(own), _) => rows(Vec::from_iter(0..inner as u32).repeat(outer), small.column(own)),
            (Source::Large(own) | Source::Product(_, [_, own]), _) => {
                let mut repeated = vec![0; outer * inner];
                repeated.chunks_mut(inner).zip(0..).for_each(|(run, row)| run.fill(row));
                rows(repeated, large.column(own))
            }
        }
    };
    let columns = sources.iter().zip(matrices).zip(schema.fields()).map(column).collect::<Result<_>>()?;
    Ok(batch_of(schema.clone(), columns, outer * inner)?)
}

impl fmt::Debug for PairsExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for PairsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PairsExec {
    fn name(&self) -> &str {
        "PairsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.sides.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new([0, 1].map(|side| children[side].clone()), self.sources.clone(), self.schema())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let loading = || load(self.sides.clone(), self.sources.clone(), context.clone());
        let blocks = self.blocks.get_or_init(|| loading().map(|blocks| blocks.map_err(Arc::new)).boxed().shared());
        let (blocks, large) = (blocks.clone(), self.sides[1].execute(partition, context)?);
        let (schema, sources) = (self.schema(), self.sources.clone());
        let pairs = async move {
            let blocks = blocks.await.map_err(DataFusionError::Shared)?;
            let rows = MOST_SMALL_ROWS / blocks.0.first().map_or(1, |(rows, _)| rows.num_rows());
            let of_batch = move |batch: RecordBatch| {
                let (blocks, schema, sources) = (blocks.clone(), schema.clone(), sources.clone());
                let (slices, count) = (cut(&batch, rows, usize::MAX), blocks.0.len());
                let each = move |step| pair(&schema, &sources, &slices[step / count], &blocks.0[step % count]);
                stream::iter((0..batch.num_rows().div_ceil(rows) * count).map(each))
            };
            Result::<_>::Ok(large.map_ok(of_batch).try_flatten())
        };
        let pairs = RecordBatchStreamAdapter::new(self.schema(), stream::once(pairs).try_flatten());
        Ok(datafusion::physical_plan::coop::make_cooperative(Box::pin(pairs)))
    }
}
