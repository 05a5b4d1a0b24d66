//! Evaluates the constant arguments of our functions, and fixes them in the call.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, WindowFunctionDefinition};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::scalar::ScalarValue;
use tensql_core::ops::{Op, ParamKind, vector_values};
use tensql_core::types::{ColumnType, Constant};

use crate::error::planning;
use crate::functions::constant_of;
use crate::functions::opaque::{ConstantFunction, has_opaque, opaque, opaque_value};
use crate::functions::udaf::TensorUdaf;
use crate::functions::udf::{Function, TensorUdf};
use crate::repairs::with_checks;

pub(crate) fn is_ours(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => TensorUdf::of(&call.func).is_some(),
        Expr::AggregateFunction(call) => TensorUdaf::of(&call.func).is_some(),
        Expr::WindowFunction(call) => {
            matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(udaf) if TensorUdaf::of(udaf).is_some())
        }
        _ => false,
    }
}

pub(super) fn settle(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let aggregate = |udaf: &mut Arc<AggregateUDF>, args: &mut [Expr]| -> Result<()> {
        if let Some(ours) = TensorUdaf::of(udaf).filter(|ours| !ours.call.is_analyzed()) {
            *udaf = Arc::new(ours.with_constants(fold(args, schema, Some(ours.op))?));
        }
        Ok(())
    };
    match &mut expr {
        Expr::ScalarFunction(call) => {
            if let Some(ours) = TensorUdf::of(&call.func).filter(|ours| !ours.call.is_analyzed()) {
                let op = if let Function::Op(op) = ours.function { Some(op) } else { None };
                call.func = Arc::new(ours.with_constants(fold(&mut call.args, schema, op)?));
            }
        }
        Expr::AggregateFunction(call) => aggregate(&mut call.func, &mut call.params.args)?,
        Expr::WindowFunction(call) => {
            if let WindowFunctionDefinition::AggregateUDF(udaf) = &mut call.fun {
                aggregate(udaf, &mut call.params.args)?;
            }
        }
        _ => {}
    }
    // Typing the call now reports its faults before DataFusion can wrap them in its own.
    match registered_call(&expr) {
        Some((udf, args)) => drop(udf.bind(&settled_fields(args, schema)?, |_| None)?),
        None => drop(expr.get_type(schema)?),
    }
    Ok(expr)
}

/// A scalar call of a function of the registry, or of several that are fused.
pub(super) fn registered_call(expr: &Expr) -> Option<(&TensorUdf, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let udf = TensorUdf::of(&call.func).filter(|udf| !matches!(udf.function, Function::Internal(_)))?;
    Some((udf, &call.args))
}

/// The fields of arguments that have just been settled. DataFusion would type and name each call in them again, for
/// each call around it.
fn settled_fields(args: &[Expr], schema: &DFSchema) -> Result<Vec<FieldRef>> {
    let field = |arg: &Expr| match registered_call(arg).and_then(|(udf, _)| udf.call.last_bound()) {
        Some(bound) => Ok(Arc::new(bound.field.clone())),
        None => Ok(arg.to_field(schema)?.1),
    };
    args.iter().map(field).collect()
}

/// Whether an expression may differ from row to row.
pub(super) fn varies(expr: &Expr) -> Result<bool> {
    expr.exists(|expr| {
        Ok(expr.is_volatile_node()
            || matches!(
                expr,
                Expr::Column(_)
                    | Expr::OuterReferenceColumn(..)
                    | Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::Placeholder(_)
                    | Expr::LambdaVariable(_)
            ))
    })
}

/// A list of names or of integers, as most constants are. The simplifier would take a tenth of a millisecond.
fn spelt_list(expr: &Expr) -> Option<ScalarValue> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let items: Vec<_> = call.args.iter().map(|item| item.as_literal().cloned()).collect::<Option<_>>()?;
    let kind = items.first()?.data_type();
    let is_plain =
        matches!(kind, DataType::Utf8 | DataType::Int64) && items.iter().all(|item| item.data_type() == kind);
    (is_plain && call.func.inner().is::<MakeArray>())
        .then(|| ScalarValue::List(ScalarValue::new_list(&items, &kind, true)))
}

/// An expression that does not vary, as a literal if the simplifier can make it one.
pub(super) fn evaluated(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    if let Some(list) = spelt_list(expr) {
        return Ok(Expr::Literal(list, None));
    }
    let needs_coercion = |part: &Expr| match part {
        Expr::ScalarFunction(call) => Ok(!is_ours(part) && !call.func.inner().is::<ConstantFunction>()),
        other => Ok(!matches!(other, Expr::Literal(..) | Expr::ScalarVariable(..))),
    };
    if !expr.exists(needs_coercion)?
        && let Some(value) = opaque_value(expr)?
    {
        return Ok(Expr::Literal(value, None));
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    // The casts that coercion adds get the same check as those of the whole plan.
    let expr = super::finish::check_casts(simplifier.coerce(expr.clone().unalias(), schema)?, schema)?;
    let expr = with_checks(expr, schema)?;
    opaque_value(&expr)?.map_or_else(|| simplifier.simplify(expr), |value| Ok(Expr::Literal(value, None)))
}

/// Replaces each argument that is the same in every row, and is no tensor, by its value. Where `op`
/// [reads vectors](Op::reads_vector), those are constants too.
pub(super) fn fold(args: &mut [Expr], schema: &DFSchema, op: Option<&Op>) -> Result<Vec<Option<Constant>>> {
    let mut constants = Vec::new();
    for arg in args {
        if let Some(kind) = op.and_then(|op| op.reads_vector(constants.len()))
            && let Some(values) = vector(arg, schema, kind)?
        {
            constants.push(Some(values));
            continue;
        }
        if !matches!(arg, Expr::Literal(..)) && !varies(arg)? {
            if !ColumnType::occurs_in(&arg.to_field(schema)?.1) {
                *arg = evaluated(arg, schema)?;
            } else if is_ours(arg)
                && has_opaque(arg)?
                && let Expr::Literal(value, _) = evaluated(arg, schema)?
            {
                // Otherwise it would be computed for each batch.
                let name = arg.schema_name().to_string();
                *arg = opaque(name, value);
            }
        }
        constants.push(arg.as_literal().and_then(constant_of));
    }
    Ok(constants)
}

fn vector(arg: &Expr, schema: &DFSchema, kind: ParamKind) -> Result<Option<Constant>> {
    if varies(arg)? || !ColumnType::is_tagged(&arg.get_type(schema)?) {
        return Ok(None);
    }
    let Expr::Literal(value, _) = evaluated(arg, schema)? else { return Ok(None) };
    vector_values(&Field::new("", value.data_type(), true), &value.to_array()?, kind).map_err(planning)
}
