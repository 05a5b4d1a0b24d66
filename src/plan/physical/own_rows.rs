//! Copies the rows that a table in memory is given. They may lie in a caller's buffer, such as a NumPy array's, which
//! the caller is free to use again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_datasource::memory::MemSink;
use tensql_core::column::batch_of;

use crate::Plan;
use crate::error::running;
use crate::functions::{Internal, owned};

pub(crate) fn owned_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(owned).collect::<Result<_, _>>().map_err(running)?;
    Ok(batch_of(batch.schema(), columns, batch.num_rows())?)
}

#[derive(Debug)]
pub(crate) struct CopyInsertedRows;

impl PhysicalOptimizerRule for CopyInsertedRows {
    fn name(&self) -> &str {
        "copy_inserted_rows"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let copying = plan.transform_down(|node| {
            let insert = node.downcast_ref::<DataSinkExec>().filter(|insert| insert.sink().is::<MemSink>());
            let Some(rows) = insert.map(|insert| insert.input().clone()) else { return Ok(Transformed::no(node)) };
            let copy = |(index, field): (usize, &FieldRef)| {
                let (function, column) = (Arc::new(Internal::Copied.udf()), Arc::new(Column::new(field.name(), index)));
                let call =
                    ScalarFunctionExpr::try_new(function, vec![column], &rows.schema(), Arc::new(config.clone()))?;
                Ok((Arc::new(call) as Arc<dyn PhysicalExpr>, field.name().clone()))
            };
            let copies = rows.schema().fields().iter().enumerate().map(copy).collect::<Result<Vec<_>>>()?;
            let copied = Arc::new(ProjectionExec::try_new(copies, rows)?);
            replace_children_if_necessary(node, vec![copied]).map(Transformed::yes)
        })?;
        Ok(copying.data)
    }
}
