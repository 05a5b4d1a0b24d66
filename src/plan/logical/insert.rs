//! Inserts into tables of canonical tensors.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Values, WriteOp, lit};
use datafusion::scalar::ScalarValue;
use tensql_core::eval::import;
use tensql_core::types::{ColumnType, children};

use super::unify::{converted, uncast};
use super::{map_columns, unaliased};
use crate::error::planning;
use crate::functions::internal::Internal;

/// SQL casts what is inserted to the table's storage, which forgets its type. `Finish` converts it instead.
pub(super) fn without_insert_casts(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Dml(dml) = &mut plan
        && matches!(dml.op, WriteOp::Insert(_))
        && let LogicalPlan::Projection(projection) = Arc::make_mut(&mut dml.input)
    {
        for (expr, field) in projection.expr.iter_mut().map(unaliased).zip(dml.target.schema().fields()) {
            if !ColumnType::occurs_in(field) {
                continue;
            }
            *expr = uncast(expr).clone();
            if let (Expr::Column(column), LogicalPlan::Values(values)) = (&*expr, Arc::make_mut(&mut projection.input))
            {
                untype_values(values, values.schema.index_of_column(column)?)?;
            }
        }
    }
    Ok(plan)
}

/// Takes a column of `VALUES` back to the values as they were written, with no type until they are unified.
fn untype_values(values: &mut Values, index: usize) -> Result<()> {
    for row in &mut values.values {
        while let Expr::Cast(cast) = &row[index]
            && cast.field.data_type() == values.schema.field(index).data_type()
        {
            row[index] = cast.expr.as_ref().clone();
        }
        if uncast(&row[index]).as_literal().is_some_and(ScalarValue::is_null) {
            row[index] = lit(ScalarValue::Null);
        }
    }
    let mut fields: Vec<_> = values.schema.iter().map(|(relation, field)| (relation.cloned(), field.clone())).collect();
    fields[index].1 = Arc::new(Field::new(fields[index].1.name(), DataType::Null, true));
    values.schema = Arc::new(DFSchema::new_with_metadata(fields, values.schema.metadata().clone())?);
    Ok(())
}

/// Converts the rows of an `INSERT` to the table's types.
pub(super) fn for_table(plan: LogicalPlan, table: &Schema) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    map_columns(plan, |index, field, column| {
        let stored = &table.fields()[index];
        if !ColumnType::occurs_in(stored) {
            return Ok(None);
        }
        // A store takes its rows as it gives them.
        if !import(stored).map_err(planning)?.changes() {
            let value = converted(&column, field, stored.data_type())?.unwrap_or(column);
            return Ok(Some(value.cast_to(stored.data_type(), &schema)?));
        }
        if has_permutation(stored) {
            return plan_err!("cannot insert into '{}', which is stored with a permutation", stored.name());
        }
        let tagged = import(stored).map_err(planning)?.field;
        let value = converted(&column, field, tagged.data_type())?.unwrap_or(column);
        Ok(Some(
            Internal::Export(tensql_core::types::Compact::ALL)
                .call(vec![value])
                .cast_to(stored.data_type(), &schema)?,
        ))
    })
}

fn has_permutation(field: &Field) -> bool {
    match ColumnType::declared(field) {
        Ok(Some(column)) => !column.is_row_major(),
        _ => children(field.data_type()).iter().any(|child| has_permutation(child)),
    }
}
