//! An interval or a duration times an integer, in SQL text.
//!
//! - Shown by: `SELECT TIMESTAMP '2020-01-01' + n * INTERVAL '6 hours' FROM (VALUES (2)) t(n)`, which DataFusion refuses.
//! - Upstream: <https://github.com/apache/datafusion/issues/13850>
//! - It can go when DataFusion multiplies them. Version 56 was not tried.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::RawBinaryExpr;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct IntervalProduct(Signature);

impl IntervalProduct {
    pub fn udf() -> ScalarUDF {
        Self(Signature::user_defined(Volatility::Immutable)).into()
    }

    /// The call that stands for a product, if it is of such operands.
    pub fn of(RawBinaryExpr { op, left, right }: &RawBinaryExpr, schema: &DFSchema) -> Option<Expr> {
        if *op != BinaryOperator::Multiply {
            return None;
        }
        let is_span = |kind: &DataType| matches!(kind, DataType::Interval(_) | DataType::Duration(_));
        let operands = match right.get_type(schema).ok()? {
            kind if is_span(&kind) && left.get_type(schema).ok()?.is_integer() => [right, left],
            kind if kind.is_integer() && is_span(&left.get_type(schema).ok()?) => [left, right],
            _ => return None,
        };
        Some(Self::udf().call(operands.map(Expr::clone).into()))
    }
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow("the product of an interval and an integer is too long".to_owned())
}

fn times(span: IntervalMonthDayNano, count: i64) -> Option<IntervalMonthDayNano> {
    let part = |part: i32| i64::from(part).checked_mul(count)?.try_into().ok();
    Some(IntervalMonthDayNano::new(part(span.months)?, part(span.days)?, span.nanoseconds.checked_mul(count)?))
}

impl ScalarUDFImpl for IntervalProduct {
    fn name(&self) -> &str {
        "interval_times"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![self.return_type(types)?, DataType::Int64])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(if let DataType::Duration(_) = types[0] {
            types[0].clone()
        } else {
            DataType::Interval(IntervalUnit::MonthDayNano)
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let (spans, counts) = (&arrays[0], arrays[1].as_primitive::<Int64Type>());
        let product: ArrayRef = match spans.as_primitive_opt::<IntervalMonthDayNanoType>() {
            Some(spans) => {
                let product: IntervalMonthDayNanoArray =
                    try_binary(spans, counts, |span, count| times(span, count).ok_or_else(overflow))?;
                Arc::new(product)
            }
            None => {
                let lengths = cast(spans, &DataType::Int64)?;
                let product: Int64Array = try_binary(lengths.as_primitive::<Int64Type>(), counts, |length, count| {
                    length.checked_mul(count).ok_or_else(overflow)
                })?;
                cast(&product, spans.data_type())?
            }
        };
        Ok(ColumnarValue::Array(product))
    }
}
