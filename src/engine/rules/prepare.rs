//! The rule that runs before type coercion.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{DescribeTable, Expr, LogicalPlan, Values, WriteOp, lit};
use datafusion::optimizer::AnalyzerRule;
use tensql_core::eval::import;
use tensql_core::types::{ColumnType, describe};

use super::{concerns_tensors, map_columns, refuse, rewrite_expressions, settle, unify};
use crate::engine::internal::Internal;
use crate::error::planning;

#[derive(Debug)]
pub(crate) struct Prepare;

impl AnalyzerRule for Prepare {
    fn name(&self) -> &str {
        "prepare_tensors"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !concerns_tensors(&plan)? {
            return Ok(plan);
        }
        if let LogicalPlan::DescribeTable(table) = plan {
            return Ok(describe_table(table));
        }
        Ok(without_insert_casts(plan).transform_up_with_subqueries(|node| prepare(node).map(Transformed::yes))?.data)
    }
}

fn prepare(mut node: LogicalPlan) -> Result<LogicalPlan> {
    // An earlier analysis exported these columns, but they may no longer be results.
    if let LogicalPlan::Projection(projection) = &mut node {
        for expr in projection.expr.iter_mut().map(unaliased) {
            if let Some((Internal::Export, [tagged])) = Internal::of(expr) {
                *expr = tagged.clone();
            }
        }
    }
    let node = rewrite_expressions(node, |mut expr, schema| {
        refuse::check_expr(&mut expr, schema)?;
        unify::unify_expr(&mut expr, schema)?;
        if settle::is_ours(&expr) { settle::settle(expr, schema) } else { Ok(expr) }
    })?;
    refuse::check_plan(&node)?;
    import_columns(unify::unify_plan(node)?.recompute_schema()?)
}

fn unaliased(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Alias(Alias { expr, .. }) => unaliased(expr),
        other => other,
    }
}

/// Tags the canonical tensors among a plan's columns.
pub(in crate::engine) fn import_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_columns(plan, |_, field, column| {
        if !ColumnType::occurs_in(field) {
            return Ok(None);
        }
        let rewrite =
            import(field).map_err(|error| planning(error.context(format_args!("column '{}'", field.name()))))?;
        Ok(rewrite.changes().then(|| Internal::Import.call(vec![column])))
    })
}

/// SQL casts what is inserted to the table's storage, which forgets its type. `Finish` converts it instead.
fn without_insert_casts(mut plan: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Dml(dml) = &mut plan
        && matches!(dml.op, WriteOp::Insert(_))
        && let LogicalPlan::Projection(projection) = Arc::make_mut(&mut dml.input)
    {
        for (expr, field) in projection.expr.iter_mut().map(unaliased).zip(dml.target.schema().fields()) {
            if let Expr::Cast(cast) = expr
                && ColumnType::occurs_in(field)
            {
                *expr = cast.expr.as_ref().clone();
            }
        }
    }
    plan
}

/// `DESCRIBE`, with tensors in their own notation.
fn describe_table(table: DescribeTable) -> LogicalPlan {
    let row = |field: &Arc<Field>| {
        let shown = if ColumnType::occurs_in(field) { describe(field) } else { field.data_type().to_string() };
        vec![lit(field.name()), lit(shown), lit(if field.is_nullable() { "YES" } else { "NO" })]
    };
    LogicalPlan::Values(Values { values: table.schema.fields().iter().map(row).collect(), schema: table.output_schema })
}
