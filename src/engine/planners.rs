//! Hooks into the planning of SQL text.

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, TableFactor};
use tensql_core::types::ColumnType;

use super::rules::{import_columns, refusal};
use super::unbatch::plan_unbatch;

/// Refuses the syntax that SQL would apply to a tensor's storage, or refuse in terms of that storage.
#[derive(Debug)]
pub(crate) struct TensorSyntax;

fn refuse_tensor(expr: &Expr, schema: &DFSchema, syntax: &str, operation: &str) -> Result<()> {
    // An expression that cannot be typed yet is left for DataFusion to report.
    match expr.to_field(schema) {
        Ok((_, field)) if ColumnType::is_tagged(field.data_type()) => Err(refusal(syntax, operation, &field)),
        _ => Ok(()),
    }
}

/// Whether an expression may be a tensor. Typing every operand of a long sum would take quadratic time.
fn may_be_tensor(expr: &Expr) -> bool {
    !matches!(expr, Expr::BinaryExpr(_) | Expr::Literal(..))
}

impl ExprPlanner for TensorSyntax {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(expr.op, BinaryOperator::Eq | BinaryOperator::NotEq | BinaryOperator::Spaceship) {
            for operand in [&expr.left, &expr.right].into_iter().filter(|operand| may_be_tensor(operand)) {
                refuse_tensor(operand, schema, &format!("the operator {}", expr.op), "")?;
            }
        }
        Ok(PlannerResult::Original(expr))
    }

    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let syntax = if matches!(access.field_access, GetFieldAccess::NamedStructField { .. }) {
            "a field's name"
        } else {
            "a list's index"
        };
        refuse_tensor(&access.expr, schema, syntax, "array_element")?;
        Ok(PlannerResult::Original(access))
    }
}

/// Plans `unbatch`, and tags the canonical tensors of any table, so that their names reach every expression.
#[derive(Debug)]
pub(crate) struct Relations;

/// A table hint that marks a table as seen. Planning it for DataFusion calls this planner again.
fn seen() -> ast::Expr {
    ast::Expr::Identifier(ast::Ident::new("tensql seen"))
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))));
        let TableFactor::Table { name, alias, args, with_hints, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        if with_hints.pop_if(|hint| *hint == seen()).is_some() {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        if let Some(args) = args.as_ref().filter(|_| name.to_string().eq_ignore_ascii_case("unbatch")) {
            return planned(plan_unbatch(&args.args, context)?, alias.take());
        }
        with_hints.push(seen());
        planned(import_columns(context.plan(relation)?)?, None)
    }
}
