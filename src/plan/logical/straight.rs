//! Spares a plan that only calls our functions and aggregates on a table's columns, and perhaps sorts their groups, the
//! rules that could not change it.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::Optimizer;

use super::constants::{is_ours, varies};
use crate::TensorTable;
use crate::functions::opaque::ConstantFunction;

/// These share repeated calls, and read only the columns that are used.
const NEEDED: [&str; 3] = ["common_sub_expression_eliminate", "keep_projections_apart", "optimize_projections"];

/// Whether a part of an expression has nothing to simplify or to repair.
pub(crate) fn is_final(expr: &Expr) -> Result<bool> {
    Ok(match expr {
        Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..) | Expr::ScalarVariable(..) => true,
        Expr::ScalarFunction(call) if call.func.inner().is::<ConstantFunction>() => !call.args.is_empty(),
        Expr::ScalarFunction(_) => is_ours(expr) && varies(expr)?,
        Expr::AggregateFunction(call) => {
            let AggregateFunctionParams { distinct, filter, order_by, .. } = &call.params;
            is_ours(expr) && !distinct && filter.is_none() && order_by.is_empty()
        }
        _ => false,
    })
}

/// Whether these are distinct columns whose values are equal just when their bits are.
pub(crate) fn are_plain_keys<'a>(keys: impl Iterator<Item = &'a Expr>, input: &LogicalPlan) -> bool {
    let is_plain = |kind: &DataType| kind.is_integer() || kind.is_string();
    let mut seen = HashSet::new();
    keys.map(|key| input.schema().maybe_index_of_column(key.try_as_col()?))
        .all(|key| key.is_some_and(|key| seen.insert(key) && is_plain(input.schema().field(key).data_type())))
}

/// What `find` makes of a scan's table, if that is one of ours and the scan has no filter.
pub(crate) fn with_scanned_table<T>(scan: &TableScan, find: impl FnOnce(&TensorTable) -> T) -> Option<T> {
    source_as_provider(&scan.source).ok().filter(|_| scan.filters.is_empty())?.downcast_ref().map(find)
}

fn is_straight(plan: &LogicalPlan) -> Result<bool> {
    let computed = match plan {
        LogicalPlan::Projection(projection) => &projection.expr[..],
        LogicalPlan::Aggregate(groups) if are_plain_keys(groups.group_expr.iter(), &groups.input) => {
            if groups.aggr_expr.is_empty() {
                return Ok(false);
            }
            &groups.aggr_expr
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            let is_of_groups = sort.input.exists(|below| Ok(matches!(below, LogicalPlan::Aggregate(_))))?;
            if !(is_of_groups && are_plain_keys(sort.expr.iter().map(|key| &key.expr), &sort.input)) {
                return Ok(false);
            }
            &[]
        }
        LogicalPlan::SubqueryAlias(_) => &[],
        LogicalPlan::TableScan(scan) => return Ok(with_scanned_table(scan, |_| ()).is_some()),
        _ => return Ok(false),
    };
    for expr in computed {
        if expr.exists(|part| Ok(!is_final(part)?))? {
            return Ok(false);
        }
    }
    is_straight(plan.inputs()[0])
}

/// The optimized form of a plan that has been analyzed.
pub(crate) fn optimized(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if !is_straight(plan)? {
        return state.optimizer().optimize(plan.clone(), state, |_, _| {});
    }
    let rules = state.optimizer().rules.iter().filter(|rule| NEEDED.contains(&rule.name()));
    Optimizer::with_rules(rules.cloned().collect()).optimize(plan.clone(), state, |_, _| {})
}
