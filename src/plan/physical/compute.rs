//! A projection for a plan that DataFusion's rules never see.
//!
//! DataFusion's own works out orders and constants each time that its input changes, and prints its expressions for
//! each partition.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::apply_expression_roots;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use tensql_core::column::batch_of;

use crate::Plan;

#[derive(Debug)]
pub(crate) struct ComputeExec {
    input: Plan,
    columns: Arc<[Arc<dyn PhysicalExpr>]>,
    properties: Arc<PlanProperties>,
}

impl ComputeExec {
    pub fn new(input: Plan, columns: Arc<[Arc<dyn PhysicalExpr>]>, schema: SchemaRef) -> Self {
        let PlanProperties { partitioning, emission_type, boundedness, .. } = &**input.properties();
        let properties =
            PlanProperties::new(EquivalenceProperties::new(schema), partitioning.clone(), *emission_type, *boundedness);
        Self { input, columns, properties: Arc::new(properties) }
    }
}

impl DisplayAs for ComputeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ComputeExec {
    fn name(&self) -> &str {
        "ComputeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.columns.iter(), visit)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.columns.clone(), self.schema())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (columns, schema) = (self.columns.clone(), self.schema());
        let computed = self.input.execute(partition, context)?.map(move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let arrays = columns.iter().map(|column| column.evaluate(&batch)?.into_array_of_size(batch.num_rows()));
            Ok(batch_of(schema.clone(), arrays.collect::<Result<_>>()?, batch.num_rows())?)
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), computed))))
    }
}
