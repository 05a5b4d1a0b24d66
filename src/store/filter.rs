//! Conditions on plain columns, which a scan applies before it decodes or formats any tensor.
//!
//! The plan keeps its own filter, so this one may let any row through.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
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

    /// The files of which not every row may pass, to judge by their partition's keys, their name and their rows'
    /// coordinate. Each has the rows that may, or `None` if none does.
    pub fn rows_to_read(
        conditions: &[Expr],
        table: &Schema,
        shards: &[Arc<Shard>],
        state: &dyn Session,
    ) -> Result<HashMap<*const Shard, Option<BooleanBuffer>>> {
        let mut kept = HashMap::<_, Option<BooleanBuffer>>::new();
        let all_have = |condition: &Expr, values: fn(&Shard, usize) -> Option<ArrayRef>| {
            let has = |column: &Column| table.index_of(&column.name).is_ok_and(|at| values(&shards[0], at).is_some());
            condition.column_refs().into_iter().all(has)
        };
        for condition in conditions.iter().filter(|condition| Self::can_apply(condition, table)) {
            let Some(values) = [Shard::constant, Shard::known].into_iter().find(|&values| all_have(condition, values))
            else {
                continue;
            };
            let filter = Self::of(condition.clone(), table, state)?;
            for shard in shards {
                let Some(columns) = filter.columns.iter().map(|&column| values(shard, column)).collect() else {
                    continue;
                };
                let passing = filter.evaluate(columns)?.into_parts().0;
                if passing.count_set_bits() < passing.len() {
                    let rows = kept.entry(Arc::as_ptr(shard)).or_insert_with(|| Some(passing.clone()));
                    *rows = rows.take().filter(|_| passing.count_set_bits() > 0).map(|rows| &rows & &passing);
                }
            }
        }
        Ok(kept)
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
