//! The dates of a model's calendar, which are text, in `date_part` and in comparisons.
//!
//! - Shown by: `date_part('doy', time)` of a `noleap` grid, which DataFusion counts in the Gregorian calendar, and
//!   `time = '2000-02-01'`, which is false beside `2000-02-01T00:00:00`.
//! - Upstream: Arrow has no such calendars.
//! - It can go when they are a type.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use super::plans::{Rewritten, change_exprs, compared};
use crate::files::grid::{CALENDAR_KEY, Calendar};

/// As [`Calendar::parts`] gives them.
const PARTS: [&str; 8] = ["year", "quarter", "month", "day", "doy", "hour", "minute", "second"];

/// Takes a part, a calendar's name and a date.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CalendarPart(Signature);

impl CalendarPart {
    pub fn udf() -> ScalarUDF {
        Self(Signature::any(3, Volatility::Immutable)).into()
    }
}

impl ScalarUDFImpl for CalendarPart {
    fn name(&self) -> &str {
        "calendar_part"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let texts = arrays.iter().map(|array| cast(array, &DataType::Utf8)).collect::<Result<Vec<_>, _>>()?;
        let [parts, calendars, dates] = [0, 1, 2].map(|at| texts[at].as_string::<i32>());
        let part = |(row, date): (usize, &str)| {
            let (calendar, at) =
                (Calendar::named(calendars.value(row))?, PARTS.iter().position(|&part| part == parts.value(row))?);
            calendar.parts(calendar.parse(date)?)?[at].try_into().ok()
        };
        let checked = |(row, date)| {
            part((row, date))
                .ok_or_else(|| exec_datafusion_err!("'{date}' is no date of the calendar {}", calendars.value(row)))
        };
        let all = dates.iter().enumerate().map(|(row, date)| date.map(|date| checked((row, date))).transpose());
        Ok(ColumnarValue::Array(Arc::new(all.collect::<Result<Int32Array>>()?)))
    }
}

fn uncast(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr { &cast.expr } else { expr }
}

fn text(expr: &Expr) -> Option<&str> {
    uncast(expr).as_literal()?.try_as_str()?
}

fn calendar_of(expr: &Expr, schema: &DFSchema) -> Option<String> {
    let field = Some(expr).filter(|expr| expr.try_as_col().is_some())?.to_field(schema).ok()?.1;
    field.metadata().get(CALENDAR_KEY).filter(|_| field.data_type().is_string()).cloned()
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let has_calendar =
        |plan: &&LogicalPlan| plan.schema().fields().iter().any(|own| own.metadata().contains_key(CALENDAR_KEY));
    if !node.inputs().iter().any(has_calendar) {
        return Ok(Transformed::no(node));
    }
    change_exprs(
        node,
        |_| true,
        |mut expr, schema| {
            if let Expr::ScalarFunction(call) = &expr
                && let ("date_part", [part, date]) = (call.name(), &call.args[..])
                && let Some((part, calendar)) = text(part).zip(calendar_of(uncast(date), schema))
            {
                let part = part.to_ascii_lowercase();
                let Some(&known) = PARTS.iter().find(|&&known| known == part.trim_end_matches('s')) else {
                    return plan_err!(
                        "dates of the calendar {calendar} have no part '{part}', only {}",
                        PARTS.join(", ")
                    );
                };
                return Ok(Transformed::yes(CalendarPart::udf().call(vec![
                    lit(known),
                    lit(calendar),
                    uncast(date).clone(),
                ])));
            }
            let (operands, mut is_changed) = (compared(&mut expr), false);
            let calendar = operands.iter().find_map(|operand| Calendar::named(&calendar_of(uncast(operand), schema)?));
            for operand in operands {
                let in_full = |(calendar, date): (Calendar, &str)| {
                    calendar.text(calendar.parse(date)?).filter(|full| full != date)
                };
                if let Some(full) = calendar.zip(text(operand)).and_then(in_full) {
                    (*operand, is_changed) = (lit(full).cast_to(&operand.get_type(schema)?, schema)?, true);
                }
            }
            Ok(Transformed::new_transformed(expr, is_changed))
        },
    )
}
