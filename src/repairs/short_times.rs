//! A timestamp that is spelt out without its seconds.
//!
//! - Shown by: `SELECT TIMESTAMP '2020-01-01T06:00'`, which fails with "error parsing time".
//! - Upstream: no report is known.
//! - It can go when Arrow parses such text.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::plans::{Rewritten, change_exprs};

/// The text that a cast to a timestamp has, if that ends with the minute.
fn short_time(expr: &Expr) -> Option<&str> {
    let Expr::Cast(cast) = expr else { return None };
    let text = cast.expr.as_literal().and_then(ScalarValue::try_as_str)??;
    let is_short = matches!(text.as_bytes().get(10..), Some([b'T' | b' ', _, _, b':', _, _]));
    (is_short && matches!(cast.field.data_type(), DataType::Timestamp(..))).then_some(text)
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    change_exprs(
        node,
        |expr| short_time(expr).is_some(),
        |mut expr, _| {
            let (Some(full), Expr::Cast(cast)) = (short_time(&expr).map(|text| format!("{text}:00")), &mut expr) else {
                return Ok(Transformed::no(expr));
            };
            *cast.expr = lit(full);
            Ok(Transformed::yes(expr))
        },
    )
}
