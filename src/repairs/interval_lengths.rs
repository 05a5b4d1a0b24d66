//! Intervals are compared and sorted by their length, with 24 hours to the day and 30 days to the month.
//!
//! - Shown by: `SELECT TIMESTAMP '2020-03-01' - TIMESTAMP '2020-01-01' <= INTERVAL '1 day'`, which is true. DataFusion
//!   compares months, then days, then nanoseconds, and a duration has only nanoseconds.
//! - Upstream: <https://github.com/apache/datafusion/issues/8468>
//! - It can go when DataFusion compares them as PostgreSQL and DuckDB do. Version 56 was not tried.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, JoinConstraint};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, SortExpr, Volatility, WindowFrameUnits, binary_expr,
};
use tensql_core::types::times::DAY;

use super::plans::{Rewritten, change_exprs, compared, has_expr, visible_columns};

const NANOSECONDS: DataType = DataType::Decimal128(38, 0);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct IntervalLength(Signature);

impl IntervalLength {
    pub fn udf() -> ScalarUDF {
        Self(Signature::any(1, Volatility::Immutable)).into()
    }
}

fn lengths(spans: &ArrayRef) -> Result<Decimal128Array> {
    let DataType::Duration(unit) = spans.data_type() else {
        let spans = cast(spans, &DataType::Interval(IntervalUnit::MonthDayNano))?;
        return Ok(spans.as_primitive::<IntervalMonthDayNanoType>().unary(|span| {
            (i128::from(span.months) * 30 + i128::from(span.days)) * i128::from(DAY) + i128::from(span.nanoseconds)
        }));
    };
    let each = super::date_bins::nanoseconds(*unit);
    Ok(cast(spans, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|count| i128::from(count) * each))
}

impl ScalarUDFImpl for IntervalLength {
    fn name(&self) -> &str {
        "interval_length"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(NANOSECONDS)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let spans = ColumnarValue::values_to_arrays(&call.args)?.remove(0);
        Ok(ColumnarValue::Array(Arc::new(lengths(&spans)?.with_data_type(NANOSECONDS))))
    }
}

/// Replaces intervals that meet by their lengths, and says whether they are such.
fn measure(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let is = |expr: &Expr, test: fn(DataType) -> bool| expr.get_type(schema).is_ok_and(test);
    if operands.is_empty() || !operands.iter().all(|own| is(own, |kind| matches!(kind, DataType::Interval(_)))) {
        return false;
    }
    for operand in operands {
        // A duration of over 292 years would not survive its cast.
        let span = match &*operand {
            Expr::Cast(cast) if is(&cast.expr, |kind| matches!(kind, DataType::Duration(_))) => &cast.expr,
            other => other,
        };
        *operand = IntervalLength::udf().call(vec![span.clone()]);
    }
    true
}

fn has_intervals(node: &LogicalPlan) -> bool {
    let is_interval = |kind: &DataType| matches!(kind, DataType::Interval(_));
    let makes_one = |expr: &Expr| match expr {
        Expr::Literal(value, _) => is_interval(&value.data_type()),
        Expr::Cast(cast) => is_interval(cast.field.data_type()),
        _ => false,
    };
    node.inputs().iter().flat_map(|input| input.schema().fields()).any(|field| is_interval(field.data_type()))
        || has_expr(node, makes_one)
}

fn measure_keys(keys: &mut [SortExpr], schema: &DFSchema) -> bool {
    keys.iter_mut().fold(false, |any, key| measure(vec![&mut key.expr], schema) | any)
}

/// `greatest` or `least`, as the first argument that is not null and that none after it passes.
fn extreme(args: &[Expr], passes: Operator, schema: &DFSchema) -> Option<Expr> {
    let mut lengths = args.to_vec();
    measure(lengths.iter_mut().collect(), schema).then_some(())?;
    let branch = |(at, (arg, own)): (usize, (&Expr, &Expr))| {
        let unbeaten =
            lengths[at + 1..].iter().map(|other| binary_expr(other.clone(), passes, own.clone()).is_not_true());
        (Box::new(unbeaten.fold(own.clone().is_not_null(), Expr::and)), Box::new(arg.clone()))
    };
    Some(Expr::Case(Case::new(None, args.iter().zip(&lengths).enumerate().map(branch).collect(), None)))
}

fn in_expr(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_changed = match &mut expr {
        Expr::ScalarFunction(call) if let name @ ("greatest" | "least") = call.name() => {
            let passes = if name == "least" { Operator::Lt } else { Operator::Gt };
            return Ok(extreme(&call.args, passes, schema).map_or(Transformed::no(expr), Transformed::yes));
        }
        Expr::AggregateFunction(call) => measure_keys(&mut call.params.order_by, schema),
        Expr::WindowFunction(call) if call.params.window_frame.units != WindowFrameUnits::Range => {
            measure_keys(&mut call.params.order_by, schema)
        }
        other => measure(compared(other), schema),
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

pub(super) fn repair(mut node: LogicalPlan) -> Rewritten {
    if !has_intervals(&node) {
        return Ok(Transformed::no(node));
    }
    let are_keys_changed = match &mut node {
        LogicalPlan::Sort(sort) => measure_keys(&mut sort.expr, sort.input.schema()),
        LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::On => {
            let schema = visible_columns(&LogicalPlan::Join(join.clone()))?;
            join.on.iter_mut().fold(false, |any, (left, right)| measure(vec![left, right], &schema) | any)
        }
        _ => false,
    };
    let mut changed = change_exprs(node, |_| true, in_expr)?;
    changed.transformed |= are_keys_changed;
    Ok(changed)
}
