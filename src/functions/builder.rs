//! The registry's methods on DataFusion expressions.

use std::sync::Arc;

use datafusion::functions::core::expr_fn::named_struct;
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use tensql_core::ops::{Builder, Engine, IntoArg, Op};
use tensql_core::types::Constant;

use super::udaf::aggregate_udf;
use super::udf::scalar_udf;

/// Names the engine in a bound such as `impl IntoArg<DataFusion>`.
pub struct DataFusion;

impl Engine for DataFusion {
    type Expr = Expr;

    fn constant(value: Constant) -> Expr {
        match value {
            Constant::Null => lit(ScalarValue::Null),
            Constant::Bool(value) => lit(value),
            Constant::Int(value) => i64::try_from(value).map_or_else(|_| lit(value as u64), lit),
            Constant::Float(value) => lit(value),
            Constant::Text(value) => lit(value),
            Constant::Time(time) => lit(ScalarValue::TimestampNanosecond(time.try_into().ok(), None)),
            Constant::Duration(length) => lit(ScalarValue::DurationNanosecond(length.try_into().ok())),
            Constant::List(items) => make_array(items.into_iter().map(Self::constant).collect()),
            Constant::Struct(entries) => {
                named_struct(entries.into_iter().flat_map(|(name, value)| [lit(name), Self::constant(value)]).collect())
            }
        }
    }

    fn call(op: &'static Op, args: Vec<Expr>) -> Expr {
        if op.is_aggregate() {
            Expr::AggregateFunction(AggregateFunction::new_udf(
                Arc::new(aggregate_udf(op)),
                args,
                false,
                None,
                Vec::new(),
                None,
            ))
        } else {
            Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(scalar_udf(op)), args))
        }
    }
}

impl IntoArg<DataFusion> for Expr {
    fn into_arg(self) -> Expr {
        self
    }
}

/// Gives expressions the tensor functions as methods: `col("x").tensor().mean("time")`.
///
/// A method has its function's name without `tensor_`, except `tensor_type`, and `of_lists` and `named` for
/// `tensor`. The frame must come from a context on which
/// [`register`](crate::register) was called.
pub trait TensorExt {
    /// The tensor methods of this expression.
    fn tensor(self) -> Builder<DataFusion>;
}

impl TensorExt for Expr {
    fn tensor(self) -> Builder<DataFusion> {
        Builder::new(self)
    }
}
