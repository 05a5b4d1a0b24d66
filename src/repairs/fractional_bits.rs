//! Bit operators between an integer and a float, which is cut to an integer. Most who write `^` so mean a power.
//!
//! - Shown by: `SELECT 2.5 ^ 2`, which is 0.
//! - Upstream: none is known.
//! - It can go when DataFusion refuses this, as it does two floats.

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::sql::sqlparser::ast::BinaryOperator::{
    BitwiseAnd, BitwiseOr, BitwiseXor, PGBitwiseShiftLeft, PGBitwiseShiftRight, PGBitwiseXor, Xor,
};

pub(crate) fn refuse(RawBinaryExpr { op, left, right }: &RawBinaryExpr, schema: &DFSchema) -> Result<()> {
    if !matches!(
        op,
        BitwiseAnd | BitwiseOr | BitwiseXor | Xor | PGBitwiseXor | PGBitwiseShiftLeft | PGBitwiseShiftRight
    ) {
        return Ok(());
    }
    let mut kinds = [left, right].into_iter().filter_map(|operand| operand.get_type(schema).ok());
    match kinds.find(|kind| kind.is_numeric() && !kind.is_integer()) {
        Some(kind) => plan_err!("{op} works on the bits of integers, not on {kind}; a power is pow(a, b)"),
        None => Ok(()),
    }
}
