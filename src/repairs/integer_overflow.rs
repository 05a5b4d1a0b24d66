//! `+`, `-` and `*` of integers whose result does not fit.
//!
//! - Shown by: `SELECT 9223372036854775807 + 1`, which is negative.
//! - Upstream: <https://github.com/apache/datafusion/issues/17539>
//! - It can go when a setting turns on DataFusion's `fail_on_overflow`. Version 56.1 has none.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use serde::{Deserialize, Serialize};

use super::plans::{Rewritten, change_exprs};

/// An operator that takes any number of integers of one type, from the left. So a long sum stays one flat call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Checked {
    Add,
    Subtract,
    Multiply,
}

impl Checked {
    fn of(operator: Operator) -> Option<Self> {
        match operator {
            Operator::Plus => Some(Self::Add),
            Operator::Minus => Some(Self::Subtract),
            Operator::Multiply => Some(Self::Multiply),
            _ => None,
        }
    }

    fn call(self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(self.into()), args))
    }
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let may_overflow = |expr: &Expr| match expr {
        Expr::BinaryExpr(binary) => Checked::of(binary.op).is_some(),
        other => matches!(other, Expr::Negative(_)),
    };
    change_exprs(node, may_overflow, check)
}

/// The same for a constant that is computed before the optimizer runs.
pub(crate) fn with_checks(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| check(expr, schema))?.data)
}

fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integers = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    Ok(match expr {
        Expr::Negative(operand) => match integers(&operand).filter(DataType::is_signed_integer) {
            Some(kind) => {
                let zero = datafusion::scalar::ScalarValue::new_zero(&kind)?;
                Transformed::yes(Checked::Subtract.call(vec![Expr::Literal(zero, None), *operand]))
            }
            None => Transformed::no(Expr::Negative(operand)),
        },
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            // In a long sum the right side is the short one.
            let Some((checked, kind)) = Checked::of(op).and_then(|checked| Some((checked, integers(&right)?))) else {
                return Ok(Transformed::no(Expr::BinaryExpr(BinaryExpr { left, op, right })));
            };
            let has_kind = |operand: &Expr| integers(operand).as_ref() == Some(&kind);
            match *left {
                Expr::ScalarFunction(mut call)
                    if call.func.inner().downcast_ref() == Some(&checked) && has_kind(&call.args[0]) =>
                {
                    call.args.push(*right);
                    Transformed::yes(Expr::ScalarFunction(call))
                }
                left if has_kind(&left) => Transformed::yes(checked.call(vec![left, *right])),
                left => Transformed::no(Expr::BinaryExpr(BinaryExpr { left: Box::new(left), op, right })),
            }
        }
        other => Transformed::no(other),
    })
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self {
            Self::Add => "checked_add",
            Self::Subtract => "checked_sub",
            Self::Multiply => "checked_mul",
        }
    }

    fn signature(&self) -> &Signature {
        static ANY: std::sync::LazyLock<Signature> =
            std::sync::LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed from its arguments' fields", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), is_nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> = match self {
            Self::Add => numeric::add,
            Self::Subtract => numeric::sub,
            Self::Multiply => numeric::mul,
        };
        let result = call.args[1..].iter().try_fold(call.args[0].clone(), |total, next| apply(&total, next, kernel));
        result.map_err(|error| match error {
            DataFusionError::ArrowError(ref cause, _) if let ArrowError::ArithmeticOverflow(cause) = &**cause => {
                let operation = cause.rsplit(": ").next().unwrap_or(cause);
                let kind = call.return_type();
                exec_datafusion_err!(
                    "{operation} overflows {kind}; cast to a wider type first, such as DOUBLE or DECIMAL(38, 0)"
                )
            }
            other => other,
        })
    }
}
