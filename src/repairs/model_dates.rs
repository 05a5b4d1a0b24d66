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
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use super::plans::{Rewritten, change_exprs, compared, has_expr};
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

/// Without the cast that coercion gives text.
fn uncast(expr: &Expr) -> &Expr {
    let is_coerced = |kind: &DataType| kind.is_string() || matches!(kind, DataType::Timestamp(..));
    match expr {
        Expr::Cast(cast) if is_coerced(cast.field.data_type()) => &cast.expr,
        other => other,
    }
}

fn text(expr: &Expr) -> Option<&str> {
    uncast(expr).as_literal()?.try_as_str()?
}

/// Functions that hand on one of their arguments, and those that make a Gregorian time of one.
const CHOOSERS: [&str; 10] =
    ["min", "max", "first_value", "last_value", "lag", "lead", "coalesce", "nullif", "greatest", "least"];
const CONVERTERS: [&str; 4] = ["date_trunc", "date_bin", "to_timestamp", "to_date"];

/// A calendar's name, and whether the dates are still text.
type Dates = (String, bool);

/// What an expression holds, if it comes from a column of dates as text in one of `inputs`.
#[recursive::recursive]
fn dates_in(expr: &Expr, inputs: &[&LogicalPlan]) -> Option<Dates> {
    let of = |part: &Expr| dates_in(part, inputs);
    let converted = |(calendar, _): Dates| (calendar, false);
    let (name, args) = match expr {
        Expr::Alias(alias) => return of(&alias.expr),
        Expr::Column(column) => {
            return inputs.iter().find_map(|input| dates_at(input, input.schema().maybe_index_of_column(column)?));
        }
        Expr::Cast(cast) if cast.field.data_type().is_string() => return of(&cast.expr),
        Expr::Cast(cast) if cast.field.data_type().is_temporal() => return of(&cast.expr).map(converted),
        Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => {
            return of(&sum.left).map(converted);
        }
        Expr::Case(case) => {
            return case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).find_map(|own| of(own));
        }
        Expr::ScalarFunction(call) => (call.name(), &call.args),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    let found = (CHOOSERS.contains(&name) || CONVERTERS.contains(&name)).then(|| args.iter().find_map(of))??;
    Some(if CONVERTERS.contains(&name) { converted(found) } else { found })
}

#[recursive::recursive]
fn dates_at(plan: &LogicalPlan, index: usize) -> Option<Dates> {
    let (field, inputs) = (plan.schema().field(index), plan.inputs());
    match plan {
        _ if !field.data_type().is_string() && !field.data_type().is_temporal() => None,
        LogicalPlan::TableScan(_) => Some((field.metadata().get(CALENDAR_KEY)?.clone(), true)),
        LogicalPlan::Projection(projection) => dates_in(&projection.expr[index], &inputs),
        LogicalPlan::Aggregate(own) => {
            let keys = grouping_set_to_exprlist(&own.group_expr).ok()?;
            let first_total = plan.schema().fields().len() - own.aggr_expr.len();
            dates_in(keys.get(index).copied().or_else(|| own.aggr_expr.get(index.checked_sub(first_total)?))?, &inputs)
        }
        LogicalPlan::Window(own) if let Some(at) = index.checked_sub(own.input.schema().fields().len()) => {
            dates_in(&own.window_expr[at], &inputs)
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => inputs.iter().find_map(|input| dates_at(input, index)),
        _ => dates_in(&plan.schema().qualified_field(index).into(), &inputs),
    }
}

fn part_of(part: &str, date: &Expr, (calendar, is_text): Dates) -> Result<Option<Expr>> {
    let part = part.to_ascii_lowercase();
    match PARTS.iter().find(|&&known| known == part.trim_end_matches('s')) {
        Some(&known) if is_text => Ok(Some(CalendarPart::udf().call(vec![lit(known), lit(calendar), date.clone()]))),
        Some(&known) if known != "doy" => Ok(None),
        _ if matches!(Calendar::named(&calendar), Some(Calendar::Standard | Calendar::Gregorian)) => Ok(None),
        _ if is_text => plan_err!("dates of the calendar {calendar} have no part '{part}', only {}", PARTS.join(", ")),
        _ => plan_err!(
            "'{part}' would be counted in the Gregorian calendar, not in {calendar}; take it from the dates as text"
        ),
    }
}

pub(super) fn repair(node: LogicalPlan) -> Rewritten {
    let has_calendar = |plan: &LogicalPlan| {
        let has_key = || plan.schema().fields().iter().any(|own| own.metadata().contains_key(CALENDAR_KEY));
        Ok(matches!(plan, LogicalPlan::TableScan(_)) && has_key())
    };
    let may_read_dates = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => call.name() == "date_part",
        other => matches!(other, Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_)),
    };
    if !has_expr(&node, may_read_dates)
        || !has_expr(&node, |expr| text(expr).is_some())
        || !node.exists(has_calendar)?
    {
        return Ok(Transformed::no(node));
    }
    let inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
    let dates = |expr: &Expr| dates_in(uncast(expr), &Vec::from_iter(&inputs));
    let change = |mut expr: Expr, schema: &DFSchema| {
        if let Expr::ScalarFunction(call) = &expr
            && let ("date_part", [part, date]) = (call.name(), &call.args[..])
            && let Some((part, found)) = text(part).zip(dates(date))
        {
            return Ok(part_of(part, uncast(date), found)?.map_or(Transformed::no(expr), Transformed::yes));
        }
        let (operands, mut is_changed) = (compared(&mut expr), false);
        let found = operands.iter().find_map(|operand| dates(operand).filter(|(_, is_text)| *is_text));
        let calendar = found.and_then(|(name, _)| Calendar::named(&name));
        for operand in operands {
            let in_full =
                |(calendar, date): (Calendar, &str)| calendar.text(calendar.parse(date)?).filter(|full| full != date);
            if let Some(full) = calendar.zip(text(operand)).and_then(in_full) {
                (*operand, is_changed) = (lit(full).cast_to(&operand.get_type(schema)?, schema)?, true);
            }
        }
        Ok(Transformed::new_transformed(expr, is_changed))
    };
    change_exprs(node, |_| true, change)
}
