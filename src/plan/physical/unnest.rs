//! Lets DataFusion unnest the numbers of tensors, and then picks the tensors a batch at a time.
//!
//! It would copy a list's tensors element by element, and repeat the other columns for all of a row's items at once.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Schema, SchemaRef, UInt64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{Stream, StreamExt, TryStreamExt};
use tensql_core::column::{Lists, batch_of, list_of, pick_rows};
use tensql_core::types::ColumnType;

use crate::Plan;
use crate::error::running;
use crate::functions::shelf::is_large;

#[derive(Debug)]
pub(crate) struct UnnestNumbers;

impl PhysicalOptimizerRule for UnnestNumbers {
    fn name(&self) -> &str {
        "unnest_numbers"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let wrapped = plan.transform_up(|node| {
            Ok(match node.downcast_ref().and_then(roles) {
                Some(roles) => Transformed::yes(Arc::new(TensorUnnestExec { unnest: node, roles }) as Plan),
                None => Transformed::no(node),
            })
        });
        Ok(wrapped?.data)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Plain,
    Repeated,
    Unnested,
}

/// `None` unless some column is worth it, and each keeps its place.
fn roles(unnest: &UnnestExec) -> Option<Arc<[Role]>> {
    let (lists, input, output) = (unnest.list_column_indices(), unnest.input().schema(), unnest.schema());
    let is_simple = unnest.struct_column_indices().is_empty()
        && lists.iter().all(|list| list.depth == 1)
        && input.fields().len() == output.fields().len();
    let role = |place: usize| match lists.iter().any(|list| list.index_in_input_schema == place) {
        true if ColumnType::is_tagged(output.field(place).data_type()) => Role::Unnested,
        false if is_large(output.field(place)) => Role::Repeated,
        _ => Role::Plain,
    };
    is_simple
        .then(|| (0..input.fields().len()).map(role).collect())
        .filter(|roles: &Arc<[_]>| roles.iter().any(|&role| role != Role::Plain))
}

#[derive(Debug, Clone)]
pub(crate) struct TensorUnnestExec {
    /// The operator that it stands for.
    pub unnest: Plan,
    roles: Arc<[Role]>,
}

impl TensorUnnestExec {
    fn with_numbers(&self, schema: &SchemaRef, unnested: &DataType) -> SchemaRef {
        let fields = schema.fields().iter().zip(self.roles.iter()).map(|(field, role)| {
            let kind = match role {
                Role::Plain => field.data_type(),
                Role::Repeated => &DataType::UInt64,
                Role::Unnested => unnested,
            };
            field.as_ref().clone().with_data_type(kind.clone())
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    fn run(
        &self,
        batch: RecordBatch,
        context: Arc<TaskContext>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>> + use<>> {
        let list = DataType::new_large_list(DataType::UInt64, true);
        let numbers = |count: usize| Arc::new(UInt64Array::from_iter_values(0..count as u64)) as ArrayRef;
        let split = |(column, role): (&ArrayRef, &Role)| match role {
            Role::Plain => Ok((column.clone(), None)),
            Role::Repeated => Ok((numbers(column.len()), Some(column.clone()))),
            Role::Unnested => {
                let lists = Lists::expect(column)?;
                let items = lists.used_values();
                Ok((list_of(&list, lists.used_offsets(), numbers(items.len()), lists.nulls.clone())?, Some(items)))
            }
        };
        let split = batch.columns().iter().zip(self.roles.iter()).map(split).collect::<tensql_core::Result<_>>();
        let (columns, tensors): (Vec<_>, Vec<_>) = split.map_err(running)?;
        let (schema, narrow) = (self.schema(), self.with_numbers(batch.schema_ref(), &list));
        let input = batch_of(narrow.clone(), columns, batch.num_rows())?;
        let own = self.unnest.downcast_ref::<UnnestExec>().expect("it wraps an unnest");
        let unnest = UnnestExec::new(
            MemorySourceConfig::try_new_exec(&[vec![input]], narrow, None)?,
            own.list_column_indices().to_vec(),
            Vec::new(),
            self.with_numbers(&schema, &DataType::UInt64),
            own.options().clone(),
        )?;
        Ok(unnest.execute(0, context)?.map(move |batch| {
            let pick = |(column, tensors): (&ArrayRef, &Option<ArrayRef>)| {
                let Some(tensors) = tensors else { return Ok(column.clone()) };
                let picks = column.as_primitive::<UInt64Type>().iter().map(|row| Some((0, row? as usize)));
                pick_rows(tensors.data_type(), std::slice::from_ref(tensors), picks).map_err(running)
            };
            let batch = batch?;
            let columns = batch.columns().iter().zip(&tensors).map(pick).collect::<Result<_>>()?;
            Ok(batch_of(schema.clone(), columns, batch.num_rows())?)
        }))
    }
}

impl DisplayAs for TensorUnnestExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TensorUnnestExec {
    fn name(&self) -> &str {
        "TensorUnnestExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.unnest.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.unnest.children()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let unnest = replace_children_if_necessary(self.unnest.clone(), children)?;
        Ok(Arc::new(Self { unnest, roles: self.roles.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (own, input) = (self.clone(), self.children()[0].execute(partition, context.clone())?);
        let batches = input.map(move |batch| own.run(batch?, context.clone())).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
