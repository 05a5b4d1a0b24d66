//! Conditions on plain columns, which a scan applies before it decodes or formats any tensor.
//!
//! The plan keeps its own filter, so this one may let any row through.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;

use super::shard::Shard;

pub(super) struct RowFilter {
    pub condition: Arc<dyn PhysicalExpr>,
    /// The columns of the scan's result that it reads, and their schema.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
}

impl RowFilter {
    pub fn can_apply(condition: &Expr, table: &Schema) -> bool {
        let is_plain = |name: &str| table.field_with_name(name).is_ok_and(|field| !field.data_type().is_nested());
        let reads_more = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        condition.any_column_refs()
            && condition.column_refs().iter().all(|column| is_plain(&column.name))
            && !condition.is_volatile()
            && !condition.exists(reads_more).unwrap_or(true)
    }

    /// `None` if a scan of these columns has nothing to gain.
    pub fn new(conditions: &[Expr], scanned: &Schema, state: &dyn Session) -> Result<Option<Self>> {
        let has_nested = scanned.fields().iter().any(|field| field.data_type().is_nested());
        let usable = conditions.iter().filter(|condition| has_nested && Self::can_apply(condition, scanned));
        conjunction(usable.cloned()).map(|condition| Self::of(condition, scanned, state)).transpose()
    }

    fn of(condition: Expr, scanned: &Schema, state: &dyn Session) -> Result<Self> {
        let is_read = |name: &str| condition.column_refs().iter().any(|column| column.name == name);
        let columns: Vec<_> =
            (0..scanned.fields().len()).filter(|&column| is_read(scanned.field(column).name())).collect();
        let schema = Arc::new(scanned.project(&columns)?);
        let condition = state.create_physical_expr(condition, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { condition, columns, schema })
    }

    /// Whether each file may have a row that passes, to judge by its partition's keys and its name.
    pub fn files_to_read(
        conditions: &[Expr],
        table: &Schema,
        shards: &[Arc<Shard>],
        state: &dyn Session,
    ) -> Result<Vec<bool>> {
        let (mut to_read, is_constant) = (vec![true; shards.len()], |column: &Column| {
            table
                .index_of(&column.name)
                .is_ok_and(|at| at < shards[0].columns.len() && shards[0].constant(at).is_some())
        });
        let usable = |condition: &&Expr| {
            Self::can_apply(condition, table) && condition.column_refs().into_iter().all(is_constant)
        };
        for condition in conditions.iter().filter(usable) {
            let filter = Self::of(condition.clone(), table, state)?;
            for (shard, is_read) in shards.iter().zip(&mut to_read) {
                if let Some(values) = filter.columns.iter().map(|&column| shard.constant(column)).collect() {
                    *is_read = *is_read && filter.evaluate(values)?.value(0);
                }
            }
        }
        Ok(to_read)
    }

    /// Which rows may pass. If the condition fails for one, all may, and the plan's filter decides.
    pub fn evaluate(&self, columns: Vec<ArrayRef>) -> Result<BooleanArray> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let result = self.condition.evaluate(&batch).and_then(|result| result.into_array(batch.num_rows()));
        Ok(match result.as_ref().ok().and_then(|result| result.as_boolean_opt()) {
            Some(passing) if passing.nulls().is_some() => prep_null_mask_filter(passing),
            Some(passing) => passing.clone(),
            None => vec![true; batch.num_rows()].into(),
        })
    }
}
