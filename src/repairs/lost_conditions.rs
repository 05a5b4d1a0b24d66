//! `DELETE` or `UPDATE` whose condition the optimizer turns into something other than a filter.
//!
//! - Shown by: `DELETE FROM t WHERE false`, or `WHERE id IN (SELECT …)`. DataFusion takes the condition from the filters
//!   that are left, and with none left it takes every row.
//! - Upstream: apache/datafusion#24654.
//! - It can go when that is closed. Version 56 was not tried.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, TableScan, Values, WriteOp, lit};

use super::plans::Rewritten;

pub(super) fn repair(plan: LogicalPlan) -> Rewritten {
    let LogicalPlan::Dml(dml) = &plan else { return Ok(Transformed::no(plan)) };
    if !matches!(dml.op, WriteOp::Delete | WriteOp::Update) {
        return Ok(Transformed::no(plan));
    }
    if dml.input.exists(|node| Ok(node.inputs().len() > 1))? {
        return plan_err!(
            "{} cannot have a subquery in its condition; use CREATE OR REPLACE TABLE … AS SELECT",
            dml.op.name().to_uppercase()
        );
    }
    if dml.input.exists(|node| {
        Ok(matches!(node, LogicalPlan::Limit(_) | LogicalPlan::TableScan(TableScan { fetch: Some(_), .. })))
    })? {
        return plan_err!("{} cannot have a LIMIT; choose its rows with WHERE", dml.op.name().to_uppercase());
    }
    if dml.input.exists(|node| Ok(matches!(node, LogicalPlan::EmptyRelation(_))))? {
        return Ok(Transformed::yes(LogicalPlan::Values(Values {
            schema: dml.output_schema.clone(),
            values: vec![vec![lit(0u64)]],
        })));
    }
    Ok(Transformed::no(plan))
}
