//! Plans SQL's operators and subscripts on tensors.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use tensql_core::types::{ColumnType, list_child};

use crate::functions::operators::{is_tensor, operator_call, tensor_field};
use crate::functions::{TensorExt, named_if_long};
use crate::plan::logical::{is_ours, refusal, unify};
use crate::repairs::hours_of_dates::keep_hours;
use crate::repairs::interval_products::IntervalProduct;
use crate::repairs::refused_negations::negation;
use crate::repairs::{column_numbers, fractional_bits};

/// Gives operators, `x['u']` and `x[['u', 'v']]` their meaning, and refuses the syntax that SQL would apply to a
/// tensor's storage.
#[derive(Debug)]
pub(crate) struct TensorSyntax;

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
        if column_numbers::is_naming(&expr.op) {
            return column_numbers::named(expr.left, schema).map(PlannerResult::Planned);
        }
        if matches!(expr.op, BinaryOperator::Eq | BinaryOperator::NotEq | BinaryOperator::Spaceship) {
            unify_storage(vec![&mut expr.left, &mut expr.right], schema)?;
            return Ok(PlannerResult::Original(expr));
        }
        if let Some(product) = IntervalProduct::of(&expr, schema) {
            return Ok(PlannerResult::Planned(product));
        }
        keep_hours(&mut expr, schema);
        let operands = [&expr.right, &expr.left];
        match parsed_operator(&expr.op).and_then(operator_call) {
            Some(call) if operands.iter().any(|operand| is_tensor(operand, schema)) => {
                Ok(PlannerResult::Planned(call(named_if_long(expr.left).tensor(), expr.right)))
            }
            None if let Some(field) = operands.iter().find_map(|operand| tensor_field(operand, schema)) => {
                Err(refusal(&format!("the operator {}", expr.op), &expr.op.to_string(), &field))
            }
            None if expr.op == BinaryOperator::BitwiseXor && is_ours(&expr.left) => {
                plan_err!("^ is the exclusive or of bits, and is refused for a tensor's value; a power is pow(a, b)")
            }
            _ => fractional_bits::refuse(&expr, schema).map(|()| PlannerResult::Original(expr)),
        }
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
