//! `-x` and `NOT x` of a tensor, in SQL text.
//!
//! - Shown by: `SELECT -tensor([1, 2])`. DataFusion refuses it before any planner hears of it. So a statement that is
//!   refused and has either is planned once more, with each as a binary operator that only our planner knows.
//! - Upstream: none is known.
//! - It can go when planners are asked about unary operators. Version 56 was not tried.

use std::convert::Infallible;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::syntax::change_expressions;
use crate::functions::TensorExt;
use crate::functions::operators::tensor_field;

const MINUS: &str = "tensql -";
const NOT: &str = "tensql NOT";

/// Whether the statement had any.
pub(crate) fn rewrite(statement: &mut Statement) -> bool {
    let mut found = false;
    let null = || Box::new(ast::Expr::value(ast::Value::Null));
    let Ok(()) = change_expressions::<Infallible>(statement, &mut |expr| {
        if let ast::Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Not), expr: operand } = expr
            && !matches!(**operand, ast::Expr::Value(_) | ast::Expr::Interval(_))
        {
            let op = BinaryOperator::Custom(if *op == UnaryOperator::Minus { MINUS } else { NOT }.to_owned());
            *expr = ast::Expr::BinaryOp { left: null(), op, right: std::mem::replace(operand, null()) };
            found = true;
        }
        Ok(())
    });
    found
}

/// What one of the operators above makes of its right side.
pub(crate) fn negation(operator: &BinaryOperator) -> Option<fn(Expr, &DFSchema) -> Expr> {
    let BinaryOperator::Custom(name) = operator else { return None };
    match name.as_str() {
        MINUS => Some(|x, schema| if tensor_field(&x, schema).is_some() { x.tensor().neg() } else { -x }),
        NOT => {
            Some(|x, schema| if tensor_field(&x, schema).is_some() { x.tensor().not() } else { Expr::Not(x.into()) })
        }
        _ => None,
    }
}
