//! Moves a call out of a subquery or view into the one call that uses its result, so that the two can be fused.
//!
//! The subquery gains a column for each of the call's inputs. The optimizer later drops the one that it computed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, HashMap};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, SubqueryAlias};

use super::fuse::{arguments, is_fusible};
use super::map_keeping_names;
use crate::repairs::references;

fn uses<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> HashMap<&'a Column, usize> {
    let mut counts = HashMap::new();
    exprs.into_iter().for_each(|expr| expr.add_column_ref_counts(&mut counts));
    counts
}

/// Whether a subquery in `expr` uses the row, whose columns may have other names further out.
fn is_correlated(expr: &Expr) -> bool {
    let uses_row = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarSubquery(query) => !references(&query.subquery).is_empty(),
            other => matches!(other, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)),
        })
    };
    expr.exists(uses_row).unwrap_or(true)
}

pub(super) fn hoist_calls(node: LogicalPlan) -> Result<LogicalPlan> {
    let (counts, mut input) = match &node {
        LogicalPlan::Projection(node) => (uses(&node.expr), node.input.clone()),
        LogicalPlan::Aggregate(node) => (uses(node.group_expr.iter().chain(&node.aggr_expr)), node.input.clone()),
        _ => return Ok(node),
    };
    let used_once: Vec<_> =
        counts.into_iter().filter(|(_, count)| *count == 1).map(|(column, _)| column.clone()).collect();
    let mut replace_arguments = |mut expr: Expr| {
        let mut changed = false;
        for arg in arguments(&mut expr) {
            if let Expr::Column(column) = arg
                && used_once.contains(column)
                && let Some(index) = input.schema().maybe_index_of_column(column)
                && let Some((widened, call)) = hoist(&input, index)?
            {
                (input, *arg, changed) = (Arc::new(widened), call, true);
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    };
    let node = map_keeping_names(node, |expr| expr.transform_up(&mut replace_arguments))?;
    if !node.transformed {
        return Ok(node.data);
    }
    Ok(node.data.map_children(|_| Ok(Transformed::yes(input.as_ref().clone())))?.data)
}

/// `plan` with more columns, and the call over them that gives its column `index`, if nothing inside needs that too.
fn hoist(plan: &LogicalPlan, index: usize) -> Result<Option<(LogicalPlan, Expr)>> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => {
            let Some((input, mut call)) = hoist(&alias.input, index)? else { return Ok(None) };
            for arg in arguments(&mut call) {
                if let Expr::Column(column) = arg {
                    *column = column.with_relation(alias.alias.clone());
                }
            }
            Ok(Some((LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(input), alias.alias.clone())?), call)))
        }
        LogicalPlan::Filter(filter) => {
            if filter.predicate.column_refs().contains(&Column::from(plan.schema().qualified_field(index))) {
                return Ok(None);
            }
            let Some((input, call)) = hoist(&filter.input, index)? else { return Ok(None) };
            Ok(Some((LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), Arc::new(input))?), call)))
        }
        LogicalPlan::Projection(projection) => {
            let (input, found) = (&projection.input, projection.expr[index].clone().unalias());
            let source = match &found {
                Expr::Column(column) if uses(&projection.expr)[column] == 1 => {
                    input.schema().maybe_index_of_column(column).map_or(Ok(None), |index| hoist(input, index))?
                }
                _ => is_fusible(&found, input.schema())?.then(|| (input.as_ref().clone(), found)),
            };
            let Some((input, mut call)) = source else { return Ok(None) };
            let mut exprs = projection.expr.clone();
            let stays = |arg: &Expr| !arg.any_column_refs() && !arg.is_volatile() && !is_correlated(arg);
            for (arg, number) in arguments(&mut call).iter_mut().filter(|arg| !stays(arg)).zip(1..) {
                let name = format!("{} input {number}", plan.schema().field(index).name());
                if plan.schema().has_column_with_unqualified_name(&name) {
                    return Ok(None);
                }
                exprs.push(std::mem::replace(arg, Expr::Column(Column::new_unqualified(&name))).alias(name));
            }
            Ok(Some((LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?), call)))
        }
        _ => Ok(None),
    }
}
