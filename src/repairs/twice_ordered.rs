//! An aggregate's order that has a key twice.
//!
//! - Shown by: `SELECT first_value(b ORDER BY id, id) FROM t GROUP BY a`, which panics. So does `DISTINCT ON`, which
//!   becomes such a call. DataFusion drops the second key from the order, and still passes its values.
//! - Upstream: none is known.
//! - It can go when DataFusion drops both. Version 56 was not tried.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::plans::{Rewritten, change_exprs};

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let has_keys = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if call.params.order_by.len() > 1);
    change_exprs(node, has_keys, |mut expr, _| {
        let Expr::AggregateFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let (keys, mut seen) = (&mut call.params.order_by, HashSet::new());
        let count = keys.len();
        keys.retain(|key| seen.insert(key.expr.clone().unalias_nested().data));
        let is_changed = keys.len() < count;
        Ok(Transformed::new_transformed(expr, is_changed))
    })
}
