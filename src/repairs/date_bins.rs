//! `date_bin` outside the years 1677 to 2262.
//!
//! - Shown by: `date_bin('1 day', arrow_cast('2300-01-01T12:00:00', 'Timestamp(s)'))`, which is NULL. DataFusion
//!   counts in nanoseconds of 64 bits, whatever the timestamp's unit.
//! - Upstream: <https://github.com/apache/datafusion/pull/25815>
//! - It can go when DataFusion counts in the timestamp's unit, and keeps that beside an origin. Version 56.1 does the
//!   first.
//!
//! Times of day stay DataFusion's.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, IntervalUnit, TimeUnit};
use chrono::{DateTime, Datelike, Months, Utc};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::datetime::{date_bin, date_trunc};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};

use super::plans::{Rewritten, change_exprs};

const SECOND: i128 = 1_000_000_000;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DateBin {
    inner: Arc<ScalarUDF>,
    signature: Signature,
}

impl DateBin {
    pub fn udf() -> Arc<ScalarUDF> {
        Arc::new(Self { inner: date_bin(), signature: Signature::user_defined(Volatility::Immutable) }.into())
    }
}

/// SQL finds ours in the registry, but a DataFrame's expression holds DataFusion's.
pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let is_call =
        |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if [date_bin(), date_trunc()].contains(&call.func));
    change_exprs(node, is_call, |expr, schema| match &expr {
        Expr::ScalarFunction(call) if call.func == date_bin() => {
            Ok(Transformed::yes(DateBin::udf().call(call.args.clone())))
        }
        Expr::ScalarFunction(call) if call.func == date_trunc() => {
            Ok(truncation_as_bins(&call.args, schema).map_or(Transformed::no(expr), Transformed::yes))
        }
        _ => Ok(Transformed::no(expr)),
    })
}

/// `date_trunc` refuses such times. Without a time zone, its longer units are bins.
fn truncation_as_bins(args: &[Expr], schema: &DFSchema) -> Option<Expr> {
    const A_MONDAY: i64 = 4 * 86_400;
    let [unit, times] = args else { return None };
    let DataType::Timestamp(precision, zone) = times.get_type(schema).ok()? else { return None };
    let (months, days, origin) = match unit.as_literal()?.try_as_str()??.to_ascii_lowercase().as_str() {
        _ if precision == TimeUnit::Nanosecond || !matches!(zone.as_deref(), None | Some("UTC" | "+00:00")) => {
            return None;
        }
        "year" => (12, 0, 0),
        "quarter" => (3, 0, 0),
        "month" => (1, 0, 0),
        "week" => (0, 7, A_MONDAY),
        "day" => (0, 1, 0),
        _ => return None,
    };
    let (width, origin) =
        (ScalarValue::new_interval_mdn(months, days, 0), ScalarValue::TimestampSecond(Some(origin), zone));
    Some(DateBin::udf().call(vec![lit(width), times.clone(), lit(origin)]))
}

pub(super) fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Instants are nanoseconds since 1970.
enum Bins {
    Even { width: i128, origin: i128 },
    Months { count: i32, origin: DateTime<Utc> },
}

fn to_date(instant: i128) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(instant.div_euclid(SECOND).try_into().ok()?, instant.rem_euclid(SECOND) as u32)
}

impl Bins {
    /// `None` for arguments that DataFusion refuses, or answers with NULL.
    fn new(width: &ColumnarValue, origin: Option<&ColumnarValue>) -> Option<Self> {
        let origin = match origin {
            None => 0,
            Some(ColumnarValue::Scalar(origin)) => match (origin.data_type(), origin.cast_to(&DataType::Int64).ok()?) {
                (DataType::Timestamp(unit, _), ScalarValue::Int64(count)) => i128::from(count?) * nanoseconds(unit),
                _ => return None,
            },
            Some(ColumnarValue::Array(_)) => return None,
        };
        let ColumnarValue::Scalar(width) = width else { return None };
        let width = width.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()?;
        let ScalarValue::IntervalMonthDayNano(Some(width)) = width else { return None };
        match (width.months, i128::from(width.days) * 86_400 * SECOND + i128::from(width.nanoseconds)) {
            (0, width @ 1..) => Some(Self::Even { width, origin }),
            (count @ 1.., 0) => Some(Self::Months { count, origin: to_date(origin)? }),
            _ => None,
        }
    }

    fn start(&self, instant: i128) -> Option<i128> {
        match *self {
            Self::Even { width, origin } => Some(instant - (instant - origin).rem_euclid(width)),
            Self::Months { count, origin } => {
                let date = to_date(instant)?;
                let after = |months: i32| match u32::try_from(months) {
                    Ok(months) => origin.checked_add_months(Months::new(months)),
                    Err(_) => origin.checked_sub_months(Months::new(months.unsigned_abs())),
                };
                let months = (date.year() - origin.year()) * 12 + date.month() as i32 - origin.month() as i32;
                let months = months.checked_sub(months.rem_euclid(count))?;
                let start =
                    after(months).filter(|start| *start <= date).or_else(|| after(months.checked_sub(count)?))?;
                Some(i128::from(start.timestamp()) * SECOND + i128::from(start.timestamp_subsec_nanos()))
            }
        }
    }
}

impl ScalarUDFImpl for DateBin {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let fields: Vec<_> = types.iter().map(|kind| Arc::new(Field::new("", kind.clone(), true))).collect();
        let coerced = fields_with_udf(&fields, self.inner.as_ref())?;
        let mut coerced: Vec<_> = coerced.iter().map(|field| field.data_type().clone()).collect();
        for (given, coerced) in types.iter().zip(&mut coerced).skip(1) {
            if let DataType::Timestamp(unit, _) = coerced {
                *unit = match (given, &types[1]) {
                    (DataType::Timestamp(own, _), _) => *own,
                    // Text or a date as the origin of such times may be as far away as they are.
                    (_, DataType::Timestamp(source, _)) if *source != TimeUnit::Nanosecond => TimeUnit::Microsecond,
                    _ => *unit,
                };
            }
        }
        Ok(coerced)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.inner.output_ordering(inputs)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (times, bins) = (&call.args[1], Bins::new(&call.args[0], call.args.get(2)));
        let (DataType::Timestamp(unit, _), Some(bins)) = (times.data_type(), bins) else {
            return self.inner.invoke_with_args(call);
        };
        let (counts, scale) = (cast(&times.to_array(1)?, &DataType::Int64)?, nanoseconds(unit));
        let starts: Int64Array = counts.as_primitive::<Int64Type>().try_unary(|count| {
            let start = bins.start(i128::from(count) * scale).and_then(|start| start.div_euclid(scale).try_into().ok());
            start.ok_or_else(|| {
                exec_datafusion_err!("date_bin: a bin starts outside the range of {}", times.data_type())
            })
        })?;
        let starts = cast(&starts, &times.data_type())?;
        Ok(match times {
            ColumnarValue::Array(_) => ColumnarValue::Array(starts),
            ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&starts, 0)?),
        })
    }
}
