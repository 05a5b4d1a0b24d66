//! A window sorts and buffers numbers. Our aggregates fetch their rows, and stow their results.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::nth_value::NthValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Window, WindowFunctionDefinition};

use super::carried::{Carried, Extras, Use, Uses};
use super::joins::reads_large;
use super::{Sharing, is_large};
use crate::functions::shelf::Shelf;
use crate::functions::udaf::{Shelves, TensorUdaf};
use crate::repairs::{columns, has_expr, project};

fn ours(call: &WindowFunction) -> Option<&TensorUdaf> {
    if let WindowFunctionDefinition::AggregateUDF(udaf) = &call.fun { TensorUdaf::of(udaf) } else { None }
}

pub(super) fn has_ours(node: &LogicalPlan) -> bool {
    has_expr(node, |expr| matches!(expr, Expr::WindowFunction(call) if ours(call).is_some()))
}

/// Whether it gives its first argument of another row, or null.
fn picks_a_row(call: &WindowFunction) -> bool {
    let WindowFunctionDefinition::WindowUDF(udf) = &call.fun else { return false };
    (udf.inner().is::<WindowShift>() || udf.inner().is::<NthValue>()) && call.params.args.len() <= 2
}

/// Whether it needs no sort, and no rows far ahead.
fn streams(call: &WindowFunction) -> bool {
    let params = &call.params;
    let only_counts = matches!(&call.fun, WindowFunctionDefinition::WindowUDF(udf)
        if udf.inner().is::<datafusion::functions_window::row_number::RowNumber>());
    params.partition_by.is_empty()
        && params.order_by.is_empty()
        && (only_counts || !params.window_frame.end_bound.is_unbounded())
}

impl Sharing {
    pub(super) fn window(&self, window: Window, uses: Uses) -> Result<Carried> {
        let (schema, count) = (window.input.schema().clone(), window.input.schema().fields().len());
        let mut calls = Vec::new();
        for expr in &window.window_expr {
            match expr.clone().unalias_nested().data {
                Expr::WindowFunction(call) => calls.push(*call),
                other => return datafusion::common::internal_err!("{other} is no window function"),
            }
        }
        let holds = !calls.iter().all(streams);

        // Whatever is computed from tensors becomes a column first: one that may be stowed, or one that must be whole.
        let (mut arguments, mut others) = (Extras::new("argument"), Extras::new("operand"));
        let has_tensors = |expr: &Expr| {
            reads_large(expr, &schema)
                || expr.any_column_refs() && expr.to_field(&schema).is_ok_and(|(_, field)| is_large(&field))
        };
        let (mut read, mut needed_whole) = (Vec::new(), Vec::new());
        for call in &mut calls {
            let (takes_numbers, params) = (ours(call).is_some() || picks_a_row(call), &mut call.params);
            let keys = params.order_by.iter_mut().map(|key| &mut key.expr).chain(&mut params.partition_by);
            let parts = keys.chain(params.filter.as_deref_mut()).map(|part| (part, false));
            for (part, may_be_stowed) in parts.chain(params.args.iter_mut().map(|arg| (arg, takes_numbers))) {
                if has_tensors(part) && !(may_be_stowed && matches!(part, Expr::Column(_))) {
                    *part = if may_be_stowed { &mut arguments } else { &mut others }.column(part.clone());
                }
                if may_be_stowed { &mut read } else { &mut needed_whole }.push(part.clone());
            }
        }
        let widened = others.after(arguments.after(Arc::unwrap_or_clone(window.input))?)?;
        let (mut below, all) = (uses.by_place(&widened, 0), widened.schema().fields().len());
        (count..all).for_each(|place| below[place] = Use::None);
        below.note(&read, Use::Read);
        let mut below = if holds { below.held() } else { below };
        let whole = below.need_whole(&needed_whole);
        let input = self.carry(widened, below.clone())?.for_uses(&self.room, &below, &whole)?;

        let (mut exprs, mut shelves) = (Vec::new(), input.shelves[..count].to_vec());
        for (mut call, result) in calls.into_iter().zip(&window.schema.fields()[count..]) {
            let arguments: Vec<_> = call.params.args.iter().map(|arg| input.shelf(arg).cloned()).collect();
            shelves.push(match ours(&call) {
                Some(udaf) if holds || arguments.iter().any(Option::is_some) => {
                    let own = (holds && is_large(result)).then(|| Shelf::new(result, &self.room));
                    call.fun = Arc::new(udaf.with_shelves(Shelves { arguments, result: own.clone() })).into();
                    own
                }
                _ => arguments.into_iter().next().flatten(),
            });
            exprs.push(Expr::from(call).alias(result.name()));
        }
        let plan = LogicalPlan::Window(Window::try_new(exprs, Arc::new(input.plan))?);
        Ok(Carried::new(if all == count { plan } else { project(plan, columns(&window.schema))? }, shelves))
    }
}
