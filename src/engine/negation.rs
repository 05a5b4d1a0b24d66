//! `-x` and `NOT x` in SQL text.
//!
//! DataFusion refuses both for a tensor before any planner hears of them. So a statement that it refuses is planned
//! once more, with each written as a binary operator that only our planner knows.

use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, VisitMut, visit_expressions_mut};

use super::TensorExt;
use super::planners::tensor_field;

const MINUS: &str = "tensql -";
const NOT: &str = "tensql NOT";

/// Whether DataFusion refused the operand of a unary operator.
pub(crate) fn is_refused_negation(error: &DataFusionError) -> bool {
    error.iter().any(|error| error.find_root().to_string().contains("Unary operator '"))
}

pub(crate) async fn plan_with_negations(state: &SessionState, text: &str) -> Result<LogicalPlan> {
    let mut statement = state.sql_to_statement(text, &state.config_options().sql_parser.dialect)?;
    rewrite_statement(&mut statement);
    state.statement_to_plan(statement).await
}

fn rewrite_statement(statement: &mut Statement) {
    match statement {
        Statement::Statement(statement) => rewrite(statement),
        Statement::Explain(explain) => rewrite_statement(&mut explain.statement),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => rewrite(query),
        _ => {}
    }
}

fn rewrite(node: &mut impl VisitMut) {
    let null = || Box::new(ast::Expr::value(ast::Value::Null));
    _ = visit_expressions_mut(node, |expr| {
        if let ast::Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Not), expr: operand } = expr
            && !matches!(**operand, ast::Expr::Value(_) | ast::Expr::Interval(_))
        {
            let op = BinaryOperator::Custom(if *op == UnaryOperator::Minus { MINUS } else { NOT }.to_owned());
            *expr = ast::Expr::BinaryOp { left: null(), op, right: std::mem::replace(operand, null()) };
        }
        ControlFlow::<()>::Continue(())
    });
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
