//! A cast of lists to a fixed size, where the batch is a slice of another.
//!
//! - Shown by: `SELECT CAST(x AS BIGINT[1]) FROM (SELECT * FROM (VALUES ([1]), ([2]), ([3])) r(x) OFFSET 2)`, which
//!   gives [1]. Arrow reads the items from the start of their buffer.
//! - Upstream: <https://github.com/apache/arrow-rs/issues/10975>
//! - It can go with version 56.1, whose Arrow starts at the first offset.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast};
use tensql_core::types::children;

use super::plans::{Rewritten, change_exprs};
use crate::functions::Internal;

fn has(kind: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(kind) || children(kind).iter().any(|child| has(child.data_type(), test))
}

fn fixes_size(expr: &Expr) -> bool {
    let (Expr::Cast(Cast { field, expr }) | Expr::TryCast(TryCast { field, expr })) = expr else { return false };
    has(field.data_type(), |kind| matches!(kind, DataType::FixedSizeList(..))) && !Internal::Copied.is_called_by(expr)
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    change_exprs(node, fixes_size, |mut cast, schema| {
        if fixes_size(&cast)
            && let Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) = &mut cast
            && has(&expr.get_type(schema)?, |kind| matches!(kind, DataType::List(_) | DataType::LargeList(_)))
        {
            **expr = Internal::Copied.call(vec![std::mem::take(expr)]);
            return Ok(Transformed::yes(cast));
        }
        Ok(Transformed::no(cast))
    })
}
