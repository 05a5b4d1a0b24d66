//! `-x` and `NOT x` in SQL text.
//!
//! DataFusion refuses both for a tensor before any planner hears of them. So a statement that it refuses is planned
//! once more, with each written as a binary operator that only our planner knows.

use std::convert::Infallible;

use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Expr;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::TensorExt;
use super::operators::tensor_field;
use super::syntax_tree::change_expressions;

const MINUS: &str = "tensql -";
const NOT: &str = "tensql NOT";

/// Whether DataFusion refused the operand of a unary operator.
pub(crate) fn is_refused_negation(error: &DataFusionError) -> bool {
    error.iter().any(|error| error.find_root().to_string().contains("Unary operator '"))
}

pub(crate) fn rewrite_negations(mut statement: Statement) -> Statement {
    let null = || Box::new(ast::Expr::value(ast::Value::Null));
    let Ok(()) = change_expressions::<Infallible>(&mut statement, &mut |expr| {
        if let ast::Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Not), expr: operand } = expr
            && !matches!(**operand, ast::Expr::Value(_) | ast::Expr::Interval(_))
        {
            let op = BinaryOperator::Custom(if *op == UnaryOperator::Minus { MINUS } else { NOT }.to_owned());
            *expr = ast::Expr::BinaryOp { left: null(), op, right: std::mem::replace(operand, null()) };
        }
        Ok(())
    });
    statement
}

/// What one of the operators above makes of its right side.
pub(super) fn negation(operator: &BinaryOperator) -> Option<fn(Expr, &DFSchema) -> Expr> {
    let BinaryOperator::Custom(name) = operator else { return None };
    match name.as_str() {
        MINUS => Some(|x, schema| if tensor_field(&x, schema).is_some() { x.tensor().neg() } else { -x }),
        NOT => {
            Some(|x, schema| if tensor_field(&x, schema).is_some() { x.tensor().not() } else { Expr::Not(x.into()) })
        }
        _ => None,
    }
}
