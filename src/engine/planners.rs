//! Hooks into the planning of SQL text.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, TableFactor};
use tensql_core::ops::Builder;
use tensql_core::types::{ColumnType, list_child};

use super::negation::negation;
use super::rules::{import_columns, refusal, unify};
use super::unbatch::plan_unbatch;
use super::{DataFusion, TensorExt};

/// Gives operators, `x['u']` and `x[['u', 'v']]` their meaning, and refuses the syntax that SQL would apply to a
/// tensor's storage.
#[derive(Debug)]
pub(crate) struct TensorSyntax;

/// The call that an operator stands for when one side is a tensor.
pub(super) fn operator_call(operator: Operator) -> Option<fn(Builder<DataFusion>, Expr) -> Expr> {
    Some(match operator {
        Operator::Plus => Builder::add,
        Operator::Minus => Builder::sub,
        Operator::Multiply => Builder::mul,
        Operator::Divide => Builder::div,
        Operator::Lt => Builder::lt,
        Operator::LtEq => Builder::le,
        Operator::Gt => Builder::gt,
        Operator::GtEq => Builder::ge,
        Operator::And => Builder::and,
        Operator::Or => Builder::or,
        // The NULL, which is skipped, keeps a literal on the right from being taken for the dimension.
        Operator::StringConcat => |left, right| left.concat_along(right, ()),
        _ => return None,
    })
}

fn parsed_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::And => Operator::And,
        BinaryOperator::Or => Operator::Or,
        BinaryOperator::StringConcat => Operator::StringConcat,
        _ => return None,
    })
}

/// The field of an expression that is a tensor. One that cannot be typed yet is left for DataFusion to report.
pub(super) fn tensor_field(expr: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    // An operator on tensors is a call by now, and typing every level of a long sum would take quadratic time.
    if matches!(expr, Expr::BinaryExpr(_)) {
        return None;
    }
    expr.to_field(schema).ok().map(|(_, field)| field).filter(|field| ColumnType::is_tagged(field.data_type()))
}

/// DataFusion refuses a tensor beside a value of another storage before the analyzer could convert either.
fn unify_storage(exprs: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    let Some(tensor) = exprs.iter().find_map(|expr| tensor_field(expr, schema)) else { return Ok(()) };
    let differs = |other: DataType| {
        other.is_nested()
            && (!ColumnType::is_tagged(&other)
                || list_child(&other).is_some() != list_child(tensor.data_type()).is_some())
    };
    if exprs.iter().any(|expr| expr.get_type(schema).is_ok_and(differs)) { unify(exprs, schema) } else { Ok(()) }
}

impl ExprPlanner for TensorSyntax {
    fn plan_array_literal(&self, mut items: Vec<Expr>, schema: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        unify_storage(items.iter_mut().collect(), schema)?;
        Ok(PlannerResult::Original(items))
    }

    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if let Some(negate) = negation(&expr.op) {
            return Ok(PlannerResult::Planned(negate(expr.right, schema)));
        }
        if matches!(expr.op, BinaryOperator::Eq | BinaryOperator::NotEq | BinaryOperator::Spaceship) {
            unify_storage(vec![&mut expr.left, &mut expr.right], schema)?;
            return Ok(PlannerResult::Original(expr));
        }
        // In a long sum the right side is the short one.
        let Some(field) = tensor_field(&expr.right, schema).or_else(|| tensor_field(&expr.left, schema)) else {
            return Ok(PlannerResult::Original(expr));
        };
        let call = parsed_operator(&expr.op).and_then(operator_call);
        let call = call.ok_or_else(|| refusal(&format!("the operator {}", expr.op), &expr.op.to_string(), &field))?;
        Ok(PlannerResult::Planned(call(expr.left.tensor(), expr.right)))
    }

    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let Some(field) = tensor_field(&access.expr, schema) else { return Ok(PlannerResult::Original(access)) };
        let is_labels = |key: &Expr| {
            key.get_type(schema).is_ok_and(|list| list_child(&list).is_some_and(|item| item.data_type().is_string()))
        };
        match access.field_access {
            GetFieldAccess::NamedStructField { name } if name.data_type().is_string() => {
                Ok(PlannerResult::Planned(access.expr.tensor().select((), lit(name))))
            }
            GetFieldAccess::ListIndex { key } if is_labels(&key) => {
                Ok(PlannerResult::Planned(access.expr.tensor().take((), *key)))
            }
            GetFieldAccess::ListRange { .. } => Err(refusal("a list's range", "array_slice", &field)),
            _ => Err(refusal("a list's index", "array_element", &field)),
        }
    }
}

/// Plans `unbatch`, and tags the canonical tensors of any table, so that their names reach every expression.
#[derive(Debug)]
pub(crate) struct Relations;

/// A table hint that marks a table as seen. Planning it for DataFusion calls this planner again.
fn seen() -> ast::Expr {
    ast::Expr::Identifier(ast::Ident::new("tensql seen"))
}

/// DataFusion gives all scans of a table function one name, and takes scans of one name for equal. So each is named
/// by its whole call, under an alias that keeps the columns' names short.
fn read_tensors(mut call: TableFactor, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let name = TableReference::bare(call.to_string());
    if let TableFactor::Table { name, with_hints, .. } = &mut call {
        *name = vec![ast::Ident::new("read_tensors")].into();
        with_hints.push(seen());
    }
    match context.plan(call)? {
        LogicalPlan::TableScan(scan) => {
            LogicalPlanBuilder::scan(name, scan.source, None)?.alias("read_tensors")?.build()
        }
        other => Ok(other),
    }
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
        if args.is_some() && name.to_string().eq_ignore_ascii_case("read_tensors") {
            let alias = alias.take();
            return planned(read_tensors(relation, context)?, alias);
        }
        with_hints.push(seen());
        planned(import_columns(context.plan(relation)?)?, None)
    }
}
