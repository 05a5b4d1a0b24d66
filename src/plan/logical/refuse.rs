//! Keeps tensors away from SQL's own operations, which would treat their storage as a list or a struct.

use std::collections::HashSet;
use std::sync::LazyLock;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, SortExpr, WriteOp};
use tensql_core::types::{ColumnType, describe, list_child};

use super::origins::{compares_whole_tensors, whole_comparison};
use super::unify::{is_chooser, is_equality};
use crate::functions::internal::Internal;
use crate::render::messages::alternative;

/// Functions that move or count values without looking inside them.
const CARRIERS: &[&str] = &[
    "any_value",
    "array_agg",
    "arrow_typeof",
    "count",
    "first_value",
    "grouping",
    "lag",
    "last_value",
    "lead",
    "named_struct",
    "nth_value",
    "struct",
];

/// Functions that do the same with the items of a list, map or struct, which may then be tensors.
const ITEM_CARRIERS: &[&str] = &[
    "array_concat",
    "array_element",
    "array_length",
    "array_pop_back",
    "array_pop_front",
    "array_reverse",
    "array_slice",
    "empty",
    "get_field",
    "map",
    "map_entries",
    "map_extract",
    "map_keys",
    "map_values",
];

static BUILT_IN: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let scalar =
        SessionStateDefaults::default_scalar_functions().into_iter().map(|function| function.name().to_owned());
    let aggregate =
        SessionStateDefaults::default_aggregate_functions().into_iter().map(|function| function.name().to_owned());
    let window =
        SessionStateDefaults::default_window_functions().into_iter().map(|function| function.name().to_owned());
    scalar.chain(aggregate).chain(window).collect()
});

/// The error for `syntax` applied to tensors. `operation` is DataFusion's name for it.
pub(crate) fn refusal(syntax: &str, operation: &str, field: &Field) -> DataFusionError {
    let what = if ColumnType::is_tagged(field.data_type()) { "the tensor" } else { "the tensors in" };
    plan_datafusion_err!("{syntax} does not apply to {what} {}; {}", describe(field), alternative(operation))
}

fn refuse_any<'a>(exprs: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema, syntax: &str) -> Result<()> {
    // An operator on tensors is a call by now, and typing every level of a long sum would take quadratic time.
    for expr in exprs.into_iter().filter(|expr| !matches!(expr, Expr::BinaryExpr(_))) {
        let field = expr.to_field(schema)?.1;
        if ColumnType::occurs_in(&field) {
            return Err(refusal(syntax, syntax, &field));
        }
    }
    Ok(())
}

fn refuse_ordering(keys: &[SortExpr], schema: &DFSchema) -> Result<()> {
    refuse_any(keys.iter().map(|key| &key.expr), schema, "ORDER BY")
}

/// Checks the arguments of a function that is not ours. One of the user's own gets canonical tensors.
fn check_arguments(function: &str, args: &mut [Expr], schema: &DFSchema) -> Result<()> {
    if CARRIERS.contains(&function) || is_chooser(function) {
        return Ok(());
    }
    let count = args.len();
    for arg in args {
        let field = arg.to_field(schema)?.1;
        if !ColumnType::occurs_in(&field) || matches!(Internal::of(arg), Some((Internal::Export(_), _))) {
            continue;
        }
        let carries_items = ITEM_CARRIERS.contains(&function) && !(function == "array_length" && count > 1)
            || function == "cardinality" && matches!(field.data_type(), DataType::Map(..));
        if !BUILT_IN.contains(function) {
            *arg = Internal::Export(tensql_core::types::Compact::NONE).call(vec![arg.clone()]);
        } else if ColumnType::is_tagged(field.data_type()) || !carries_items {
            return Err(refusal(function, function, &field));
        }
    }
    Ok(())
}

pub(super) fn check_expr(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let ours = super::constants::is_ours(expr);
    match expr {
        Expr::BinaryExpr(binary) if !is_equality(binary.op) => {
            refuse_any([&*binary.left, &*binary.right], schema, &format!("the operator {}", binary.op))
        }
        Expr::SetComparison(test) if !is_equality(test.op) => {
            refuse_any([&*test.expr], schema, &format!("the operator {}", test.op))
        }
        Expr::Between(test) => refuse_any([&*test.expr, &*test.low, &*test.high], schema, "BETWEEN"),
        Expr::Negative(operand) => refuse_any([&**operand], schema, "the operator -"),
        Expr::Like(like) | Expr::SimilarTo(like) => refuse_any([&*like.expr, &*like.pattern], schema, "LIKE"),
        Expr::ScalarFunction(call) if !ours => {
            // One call of get_field follows a whole path, on which only the end may be a tensor.
            for length in (2..call.args.len()).filter(|_| call.name() == "get_field") {
                let field = call.func.call(call.args[..length].to_vec()).to_field(schema)?.1;
                if ColumnType::is_tagged(field.data_type()) {
                    return Err(refusal("a field's name", "array_element", &field));
                }
            }
            check_arguments(call.func.name(), &mut call.args, schema)
        }
        // A comparison of constants is gone by the time that origins are checked.
        Expr::ScalarFunction(call) if call.args.iter().any(|arg| compares_whole_tensors(arg, schema)) => {
            Err(whole_comparison(call.name()))
        }
        Expr::HigherOrderFunction(call) => call.args.iter().try_for_each(|arg| match arg.to_field(schema)?.1 {
            field if ColumnType::is_tagged(field.data_type()) => Err(refusal(call.name(), call.name(), &field)),
            _ => Ok(()),
        }),
        Expr::AggregateFunction(call) => {
            refuse_ordering(&call.params.order_by, schema)?;
            if ours { Ok(()) } else { check_arguments(call.func.name(), &mut call.params.args, schema) }
        }
        Expr::WindowFunction(call) => {
            refuse_ordering(&call.params.order_by, schema)?;
            if ours { Ok(()) } else { check_arguments(call.fun.name(), &mut call.params.args, schema) }
        }
        _ => Ok(()),
    }
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::Sort(sort) => refuse_ordering(&sort.expr, sort.input.schema()),
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            refuse_ordering(distinct.sort_expr.as_deref().unwrap_or_default(), distinct.input.schema())
        }
        LogicalPlan::Unnest(unnest) => {
            let lists = unnest.list_type_columns.iter().map(|(index, list)| (*index, list.depth));
            for (index, depth) in lists.chain(unnest.struct_type_columns.iter().map(|&index| (index, 1))) {
                let levels = std::iter::successors(Some(&unnest.input.schema().fields()[index]), |field| {
                    list_child(field.data_type())
                });
                if let Some(tensor) = levels.take(depth).find(|field| ColumnType::is_tagged(field.data_type())) {
                    return plan_err!(
                        "unnest does not apply to the tensor {}; unnest tensor_unstack(x, dim), tensor_cells(x) or tensor_values(x), or use FROM unbatch(t, dim)",
                        describe(tensor)
                    );
                }
            }
            Ok(())
        }
        LogicalPlan::Dml(dml)
            if matches!(dml.op, WriteOp::Update | WriteOp::MergeInto(_))
                && ColumnType::occurs_among(dml.target.schema().fields()) =>
        {
            plan_err!(
                "'{}' has tensor columns, so it cannot be updated in place; use CREATE OR REPLACE TABLE … AS SELECT",
                dml.table_name
            )
        }
        _ => Ok(()),
    }
}
