//! Which of SQL's operators apply to tensors.

use arrow::datatypes::FieldRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use tensql_core::ops::{Builder, Property};
use tensql_core::types::ColumnType;

use super::DataFusion;
use super::udf::{Function, TensorUdf};

/// The call that an operator stands for when one side is a tensor.
pub(crate) fn operator_call(operator: Operator) -> Option<fn(Builder<DataFusion>, Expr) -> Expr> {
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

/// The field of an expression that is a tensor. One that cannot be typed yet is left for DataFusion to report.
pub(crate) fn tensor_field(expr: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    // An operator on tensors is a call by now, and typing every level of a long sum would take quadratic time.
    if matches!(expr, Expr::BinaryExpr(_)) {
        return None;
    }
    expr.to_field(schema).ok().map(|(_, field)| field).filter(|field| ColumnType::is_tagged(field.data_type()))
}

/// Whether an expression is a tensor. To type each level of a long sum, DataFusion would name every level below it.
#[recursive::recursive]
pub(crate) fn is_tensor(expr: &Expr, schema: &DFSchema) -> bool {
    let broadcasts = |udf: &TensorUdf| matches!(udf.function, Function::Op(op) if op.is(Property::Broadcasts));
    if let Expr::ScalarFunction(call) = expr
        && TensorUdf::of(&call.func).is_some_and(broadcasts)
        && call.args.iter().any(|arg| is_tensor(arg, schema))
    {
        return true;
    }
    tensor_field(expr, schema).is_some()
}
