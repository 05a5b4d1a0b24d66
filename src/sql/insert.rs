//! What an `INSERT` needs beyond DataFusion's planning.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use tensql_core::types::ColumnType;

use crate::store::TensorTable;

/// Zarr keeps no order of columns, so without a list of them each must have the name of the one that it goes into.
pub(crate) fn check_unlisted_columns(plan: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Dml(dml) = plan else { return Ok(()) };
    let (LogicalPlan::Projection(rows), Ok(table)) = (&*dml.input, source_as_provider(&dml.target)) else {
        return Ok(());
    };
    let schema = table.schema();
    let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
    let are_named = rows.input.schema().fields().iter().map(|field| field.name()).eq(&names);
    if names.len() > 1 && !are_named && table.downcast_ref().is_some_and(TensorTable::has_columns_by_name) {
        let (table, names) = (&dml.table_name, names.join(", "));
        return plan_err!("a Zarr store keeps no order of columns; list them, as in INSERT INTO {table} ({names})");
    }
    Ok(())
}

/// Plans an `INSERT` of tensors whose storage differs from the table's, such as a fixed shape into a variable one.
///
/// DataFusion refuses that cast. So the statement is planned with a row of nulls, and the true rows then take their
/// place, for `plan` to convert. `None` if it is another statement, or one that has another fault.
pub(crate) async fn plan_insert(state: &SessionState, statement: Statement) -> Option<LogicalPlan> {
    let Statement::Statement(statement) = statement else { return None };
    let ast::Statement::Insert(mut insert) = *statement else { return None };
    let plan = |statement| state.statement_to_plan(Statement::Statement(Box::new(statement)));
    let rows = plan(ast::Statement::Query(insert.source.take()?)).await.ok()?;
    let nulls = Vec::from_iter((0..rows.schema().fields().len()).map(|number| format!("NULL AS c{number}")));
    let nulls = format!("SELECT {}", nulls.join(", "));
    insert.source = Some(Parser::new(&GenericDialect).try_with_sql(&nulls).ok()?.parse_query().ok()?);
    let LogicalPlan::Dml(mut dml) = plan(ast::Statement::Insert(insert)).await.ok()? else { return None };
    let (LogicalPlan::Projection(projection), table) = (&*dml.input, dml.target.schema()) else { return None };
    if !ColumnType::occurs_among(table.fields()) {
        return None;
    }
    let column = |(expr, field): (&Expr, &arrow::datatypes::FieldRef)| {
        let Some(null) = expr.column_refs().into_iter().next() else { return Ok(expr.clone()) };
        let value = Expr::from(rows.schema().qualified_field(projection.input.schema().index_of_column(null)?));
        let value =
            if ColumnType::occurs_in(field) { value } else { value.cast_to(field.data_type(), rows.schema())? };
        Ok(value.alias(field.name()))
    };
    let columns = projection.expr.iter().zip(table.fields()).map(column).collect::<Result<_>>().ok()?;
    dml.input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(rows)).ok()?));
    Some(LogicalPlan::Dml(dml))
}
