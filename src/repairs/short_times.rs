//! A timestamp that is spelt out without its seconds.
//!
//! - Shown by: `SELECT TIMESTAMP '2020-01-01T06:00'`, which fails with "error parsing time".
//! - Upstream: no report is known.
//! - It can go when Arrow parses such text.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast, lit};

use super::plans::{Rewritten, change_exprs};

/// The text that a cast to a timestamp has, if that ends with the minute.
fn short_time(expr: &Expr) -> Option<&str> {
    let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = expr else { return None };
    let text = expr.as_literal().and_then(ScalarValue::try_as_str)??;
    let is_short = matches!(text.as_bytes().get(10..), Some([b'T' | b' ', _, _, b':', _, _]));
    (is_short && matches!(field.data_type(), DataType::Timestamp(..))).then_some(text)
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let in_full = |expr: Expr, _: &_| match short_time(&expr).map(|text| format!("{text}:00")) {
        Some(full) => expr.map_children(|_| Ok(Transformed::yes(lit(&full)))),
        None => Ok(Transformed::no(expr)),
    };
    change_exprs(node, |expr| short_time(expr).is_some(), in_full)
}
