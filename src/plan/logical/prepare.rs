//! The rule that runs before type coercion.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{BinaryExpr, DescribeTable, Expr, ExprSchemable, Limit, LogicalPlan, Values, lit};
use datafusion::optimizer::AnalyzerRule;

use tensql_core::eval::import;
use tensql_core::types::{ColumnType, describe};

use super::fuse::Fusing;
use super::hoist::hoist_calls;
use super::insert::without_insert_casts;
use super::origins::check_origins;
use super::regions::read_regions;
use super::{
    concerns_tensors, constants, fuse, map_columns, map_keeping_names, refuse, unaliased, unify, visible_columns,
};
use crate::error::planning;
use crate::functions::TensorExt;
use crate::functions::internal::Internal;
use crate::functions::operators::{operator_call, tensor_field};
use crate::plan::Settings;

#[derive(Debug)]
pub(crate) struct Prepare;

impl AnalyzerRule for Prepare {
    fn name(&self) -> &str {
        "prepare_tensors"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !concerns_tensors(&plan)? {
            return Ok(plan);
        }
        if let LogicalPlan::DescribeTable(table) = plan {
            return Ok(describe_table(table));
        }
        let fusing = if Settings::of(config).fuse { Some(Fusing::of(&plan)?) } else { None };
        let plan = read_regions(without_insert_casts(all_columns_if_none(plan))?)?
            .transform_up_with_subqueries(|node| prepare(node, fusing).map(Transformed::yes))?
            .data;
        check_origins(&plan).map(|()| plan)
    }
}

/// DataFusion plans a bare `FROM t` as a query of no columns.
fn all_columns_if_none(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Projection(projection) if projection.expr.is_empty() => Arc::unwrap_or_clone(projection.input),
        LogicalPlan::Limit(limit) => LogicalPlan::Limit(Limit {
            input: Arc::new(all_columns_if_none(Arc::unwrap_or_clone(limit.input))),
            ..limit
        }),
        other => other,
    }
}

fn prepare(mut node: LogicalPlan, fusing: Option<Fusing>) -> Result<LogicalPlan> {
    // An earlier analysis exported these columns, but they may no longer be results.
    if let LogicalPlan::Projection(projection) = &mut node {
        for expr in projection.expr.iter_mut().map(unaliased) {
            if let Some((Internal::Export(_), [tagged])) = Internal::of(expr) {
                *expr = tagged.clone();
            }
        }
    }
    let shared = shared_literals(&node);
    let node = if fusing.is_some() { fuse::mark_repeated(hoist_calls(node)?)? } else { node };
    let schema = visible_columns(&node)?;
    let node = map_keeping_names(node, |expr| {
        let prepared = expr.transform_up(|expr| match shared.iter().find(|(column, _)| *column == expr) {
            Some((_, literal)) => Ok(Transformed::yes(literal.clone())),
            None => prepare_expr(expr, &schema, fusing).map(Transformed::yes),
        })?;
        Ok(prepared.update_data(|expr| fusing.into_iter().fold(expr, fuse::fuse)))
    })?
    .data;
    refuse::check_plan(&node)?;
    import_columns(unify::unify_plan(node)?.recompute_schema()?)
}

/// Prepares an expression whose parts have been. A scalar call of ours is left for what is around it to fuse, so that
/// nested calls are bound together once, and before anything else notes their type.
fn prepare_expr(expr: Expr, schema: &DFSchema, fusing: Option<Fusing>) -> Result<Expr> {
    if let Some((Internal::Import, [column])) = Internal::of(&expr)
        && !import(&column.to_field(schema)?.1).map_err(planning)?.changes()
    {
        return Ok(column.clone());
    }
    let mut expr = operator_as_call(expr, schema);
    let waits = fuse::is_marked(&expr) || constants::registered_call(&expr).is_some();
    let fused =
        |expr| fusing.filter(|_| !waits).into_iter().try_fold(expr, |expr, how| fuse::fuse_parts(expr, schema, how));
    if constants::is_ours(&expr) {
        refuse::check_expr(&mut expr, schema)?;
        return fused(constants::settle(expr, schema)?);
    }
    expr = fused(expr)?;
    refuse::check_expr(&mut expr, schema)?;
    unify::unify_expr(&mut expr, schema)?;
    import_result(expr, schema)
}

/// The literals in a node's input that the optimizer took out of its expressions. `PREPARE` does that to a parameter
/// that is used twice, which would then be no constant.
fn shared_literals(node: &LogicalPlan) -> Vec<(Expr, Expr)> {
    let [LogicalPlan::Projection(input)] = node.inputs()[..] else { return Vec::new() };
    let literal = |expr: &Expr| match expr {
        Expr::Alias(Alias { expr, name, .. }) if name.starts_with("__common_expr") => {
            Some((datafusion::prelude::ident(name), expr.as_ref().clone().unalias()))
                .filter(|(_, value)| value.as_literal().is_some())
        }
        _ => None,
    };
    input.expr.iter().filter_map(literal).collect()
}

/// Tags the canonical tensors that a user's own function returns.
fn import_result(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_canonical =
        matches!(expr, Expr::ScalarFunction(_)) && import(&expr.to_field(schema)?.1).map_err(planning)?.changes();
    Ok(if is_canonical { Internal::Import.call(vec![expr]) } else { expr })
}

/// DataFrame expressions do not pass through the planner that gives SQL's operators their meaning.
fn operator_as_call(expr: Expr, schema: &DFSchema) -> Expr {
    let is_tensor = |operand: &Expr| tensor_field(operand, schema).is_some();
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            match operator_call(op).filter(|_| is_tensor(&right) || is_tensor(&left)) {
                Some(call) => call(left.tensor(), *right),
                None => Expr::BinaryExpr(BinaryExpr { left, op, right }),
            }
        }
        Expr::Negative(operand) if is_tensor(&operand) => operand.tensor().neg(),
        Expr::Not(operand) if is_tensor(&operand) => operand.tensor().not(),
        other => other,
    }
}

/// Tags the canonical tensors among a plan's columns.
pub(crate) fn import_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    map_columns(plan, |_, field, column| {
        if !ColumnType::occurs_in(field) {
            return Ok(None);
        }
        let rewrite =
            import(field).map_err(|error| planning(error.context(format_args!("column '{}'", field.name()))))?;
        Ok(rewrite.changes().then(|| Internal::Import.call(vec![column])))
    })
}

/// `DESCRIBE`, with tensors in their own notation.
fn describe_table(table: DescribeTable) -> LogicalPlan {
    let row = |field: &Arc<Field>| {
        let shown = if ColumnType::occurs_in(field) { describe(field) } else { field.data_type().to_string() };
        vec![lit(field.name()), lit(shown), lit(if field.is_nullable() { "YES" } else { "NO" })]
    };
    LogicalPlan::Values(Values { values: table.schema.fields().iter().map(row).collect(), schema: table.output_schema })
}
