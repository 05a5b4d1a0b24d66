//! A frame's rows by number.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::prelude::DataFrame;

use super::query::Projections;
use crate::functions::Epoch;
use crate::plan::Settings;
use crate::plan::physical::passes_rows_on;
use crate::session::with_tagged_results;
use crate::store::{RandomAccess, ScanExec};

/// Reads single rows of a table of ours, or of expressions over one, without scanning it. Any other query is run
/// once, and its result kept. Tensors come tagged.
pub struct RowReader {
    schema: SchemaRef,
    rows: RandomAccess,
    projections: Projections,
}

impl RowReader {
    /// Plans the frame, and runs it if its rows cannot be found otherwise.
    pub async fn new(frame: DataFrame) -> Result<Self> {
        let (state, logical) = with_tagged_results(frame)?.into_parts();
        let plan = Settings::local(&state).create_physical_plan(&logical).await?;
        let (schema, mut projections, mut node) = (plan.schema(), Vec::new(), &plan);
        while passes_rows_on(node) {
            let changes = |projection: &&ProjectionExec| {
                let is_same = |(at, column): (usize, &ProjectionExpr)| {
                    column
                        .expr
                        .downcast_ref()
                        .is_some_and(|own: &Column| own.index() == at && own.name() == column.alias)
                };
                projection.expr().len() != projection.input().schema().fields().len()
                    || !projection.expr().iter().enumerate().all(is_same)
            };
            projections.extend(node.downcast_ref::<ProjectionExec>().filter(changes).cloned());
            node = node.children()[0];
        }
        // A random() must not give a row another value each time that it is read.
        let is_random = |expr: &Arc<dyn PhysicalExpr>| {
            Ok(expr.downcast_ref().is_some_and(|call: &ScalarFunctionExpr| Epoch::is_random(call.fun())))
        };
        let volatile = projections
            .iter()
            .flat_map(ProjectionExec::expr)
            .any(|column| column.expr.exists(is_random).unwrap_or(true));
        if let Some(scan) = node.downcast_ref::<ScanExec>().filter(|_| !volatile) {
            projections.reverse();
            return Ok(Self { schema, rows: RandomAccess::new(scan), projections: Projections(projections) });
        }
        let batches = collect(state.create_physical_plan(&logical).await?, state.task_ctx()).await?;
        let scan = ScanExec::of_batches(schema.clone(), batches, None, None, state.config_options())?;
        Ok(Self { schema, rows: RandomAccess::new(&scan), projections: Projections::default() })
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// These rows, in order, in at least one batch. A plain list column's uneven rows are lists of tensors.
    pub fn read(&self, ranges: impl Iterator<Item = Range<usize>>) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for rows in ranges.filter(|rows| !rows.is_empty()) {
            for batch in self.rows.read(rows, self.projections.0.is_empty())? {
                batches.push(self.projections.apply(batch)?);
            }
        }
        Ok(if batches.is_empty() { vec![RecordBatch::new_empty(self.schema.clone())] } else { batches })
    }
}
