//! Two rules for the analyzer, which surround DataFusion's type coercion.
//!
//! [`Prepare`] runs first. It tags tensors where they enter the plan, settles constants, gives the branches of
//! `UNION`, `CASE` and the like one type, refuses SQL's list operations, and fuses calls. [`Finish`] runs last.
//! It checks every cast that coercion added, so that no tensor is relabelled, and makes the results canonical.
//! DataFusion analyzes some plans twice, so both rules accept their own output.

mod constants;
mod finish;
mod fuse;
mod hoist;
mod insert;
mod origins;
mod prepare;
mod refuse;
mod regions;
mod sharing;
mod straight;
mod struct_fields;
mod unify;

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use tensql_core::types::ColumnType;

use crate::repairs::visible_columns;
pub(crate) use constants::is_ours;
pub(crate) use finish::{Finish, keep_tagged};
pub(crate) use prepare::Prepare;
pub(crate) use prepare::import_columns;
pub(crate) use refuse::refusal;
pub(crate) use sharing::SharingPlanner;
#[cfg(feature = "cluster")]
pub(crate) use sharing::with_shared_tensors;
pub(crate) use straight::{are_plain_keys, is_final, optimized, with_scanned_table};
pub(crate) use unify::unify;

/// Whether a plan has any tensor or any of our functions. Plans without are left exactly as they are.
fn concerns_tensors(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        let own = match node {
            LogicalPlan::Dml(dml) => dml.target.schema(),
            LogicalPlan::DescribeTable(describe) => describe.schema.clone(),
            _ => node.schema().inner().clone(),
        };
        found |= ColumnType::occurs_among(own.fields());
        node.apply_expressions(|expr| {
            found = found || expr.exists(|expr| Ok(constants::is_ours(expr) || is_tensor_literal(expr)))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

fn is_tensor_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(value, _) if ColumnType::is_tagged(&value.data_type()))
}

/// Rewrites a node's expressions from the leaves up, and keeps the names of its columns.
fn rewrite_expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr, &DFSchema) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let schema = visible_columns(&plan)?;
    Ok(map_keeping_names(plan, |expr| expr.transform_up(|expr| rewrite(expr, &schema).map(Transformed::yes)))?.data)
}

/// Replaces each of a node's expressions, and keeps the names of its columns.
fn map_keeping_names(
    plan: LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(change(expr)?.update_data(|expr| name.restore(expr)))
    })
}

/// Puts a projection over `plan` that replaces the columns for which `change` gives an expression.
fn map_columns(
    plan: LogicalPlan,
    mut change: impl FnMut(usize, &FieldRef, Expr) -> Result<Option<Expr>>,
) -> Result<LogicalPlan> {
    let (mut exprs, mut changed) = (Vec::new(), false);
    for (index, (relation, field)) in plan.schema().iter().enumerate() {
        let column = Expr::Column(Column::from((relation, field)));
        let replacement = change(index, field, column.clone())?;
        changed |= replacement.is_some();
        exprs.push(replacement.map_or(column, |expr| expr.alias_qualified(relation.cloned(), field.name())));
    }
    Ok(if changed { LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?) } else { plan })
}

fn unaliased(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Alias(Alias { expr, .. }) => unaliased(expr),
        other => other,
    }
}
