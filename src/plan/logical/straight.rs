//! Spares a plan that only calls our functions on a table's columns the rules that could not change it.

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::Optimizer;

use super::constants::{is_ours, varies};
use crate::TensorTable;
use crate::functions::opaque::ConstantFunction;

/// These share repeated calls, and read only the columns that are used.
const NEEDED: [&str; 3] = ["common_sub_expression_eliminate", "keep_projections_apart", "optimize_projections"];

/// Whether a part of an expression has nothing to simplify or to repair.
fn is_final(expr: &Expr) -> Result<bool> {
    Ok(match expr {
        Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..) | Expr::ScalarVariable(..) => true,
        Expr::ScalarFunction(call) if call.func.inner().is::<ConstantFunction>() => !call.args.is_empty(),
        Expr::ScalarFunction(_) => is_ours(expr) && varies(expr)?,
        _ => false,
    })
}

fn is_straight(plan: &LogicalPlan) -> Result<bool> {
    let projection = match plan {
        LogicalPlan::Projection(projection) => projection,
        LogicalPlan::TableScan(scan) => {
            return Ok(
                scan.filters.is_empty() && source_as_provider(&scan.source).is_ok_and(|own| own.is::<TensorTable>())
            );
        }
        _ => return Ok(false),
    };
    for expr in &projection.expr {
        if expr.exists(|part| Ok(!is_final(part)?))? {
            return Ok(false);
        }
    }
    is_straight(&projection.input)
}

/// The optimized form of a plan that has been analyzed.
pub(crate) fn optimized(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if !is_straight(plan)? {
        return state.optimizer().optimize(plan.clone(), state, |_, _| {});
    }
    let rules = state.optimizer().rules.iter().filter(|rule| NEEDED.contains(&rule.name()));
    Optimizer::with_rules(rules.cloned().collect()).optimize(plan.clone(), state, |_, _| {})
}
