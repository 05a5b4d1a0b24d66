//! Stops the statements that DataFusion would carry out wrongly after the analyzer has had its say.

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Values, WriteOp, lit};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use tensql_core::types::ColumnType;

/// It is an optimizer rule because `PREPARE` runs the optimizer alone, and the optimizer causes the other fault.
#[derive(Debug)]
pub(crate) struct Guard;

impl OptimizerRule for Guard {
    fn name(&self) -> &str {
        "guard_statements"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        check_parameters(&plan)?;
        let LogicalPlan::Dml(dml) = &plan else { return Ok(Transformed::no(plan)) };
        if !matches!(dml.op, WriteOp::Delete | WriteOp::Update) {
            return Ok(Transformed::no(plan));
        }
        // DataFusion 55 takes the condition from the filters that are left, and with none left it takes every row.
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
}

/// `EXECUTE` casts each value to the storage that its parameter was given, which would relabel a tensor.
fn check_parameters(plan: &LogicalPlan) -> Result<()> {
    let into_tensors = matches!(plan, LogicalPlan::Dml(dml) if ColumnType::occurs_among(dml.target.schema().fields()));
    let check = |expr: &Expr| match expr {
        Expr::Placeholder(Placeholder { id, field: Some(field) })
            if ColumnType::occurs_in(field) || into_tensors && field.data_type().is_nested() =>
        {
            plan_err!(
                "the parameter {id} cannot take a tensor's type from its place; write tensor({id}) or tensor({id}, dims)"
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check))).map(drop)
}
