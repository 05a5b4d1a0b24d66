//! A date plus or minus an interval that may hold hours is a timestamp, in SQL text.
//!
//! - Shown by: `SELECT DATE '2020-01-01' + INTERVAL '6 hours'`, which DataFusion gives as the same date.
//! - Upstream: <https://github.com/apache/datafusion/issues/19527>
//! - It can go when DataFusion gives a timestamp, as PostgreSQL and DuckDB do. Version 56 was not tried.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use tensql_core::types::times::DAY;

use super::interval_products::IntervalProduct;

/// With these a date stays a date.
#[recursive::recursive]
fn is_whole_days(span: &Expr) -> bool {
    match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(span), _) => {
            span.is_none_or(|span| span.nanoseconds % DAY == 0)
        }
        Expr::Negative(span) => is_whole_days(span),
        Expr::BinaryExpr(both) => is_whole_days(&both.left) && is_whole_days(&both.right),
        Expr::ScalarFunction(call) => call.func.inner().is::<IntervalProduct>() && is_whole_days(&call.args[0]),
        _ => false,
    }
}

pub(crate) fn keep_hours(RawBinaryExpr { op, left, right }: &mut RawBinaryExpr, schema: &DFSchema) {
    if !matches!(op, BinaryOperator::Plus | BinaryOperator::Minus) {
        return;
    }
    let may_have_hours = |span: &Expr| match span.get_type(schema) {
        Ok(DataType::Interval(IntervalUnit::YearMonth)) => false,
        Ok(DataType::Interval(_) | DataType::Duration(_)) => !is_whole_days(span),
        _ => false,
    };
    let is_date = |date: &Expr| matches!(date.get_type(schema), Ok(DataType::Date32 | DataType::Date64));
    let date = if may_have_hours(right) && is_date(left) {
        left
    } else if is_date(right) && may_have_hours(left) {
        right
    } else {
        return;
    };
    *date = cast(date.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
}
