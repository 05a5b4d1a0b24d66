//! Makes nested calls one call, so that a chain of shape functions copies once.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable};
use tensql_core::ops::Fused;
use tensql_core::types::ColumnType;

use super::settle::varies;
use crate::engine::udf::{Function, TensorUdf};

/// A call that can be fused, as a tree of calls, with its function and its arguments.
fn fusible<'a>(expr: &'a Expr, schema: &DFSchema) -> Result<Option<(Fused, &'a TensorUdf, &'a [Expr])>> {
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    let Some(udf) = TensorUdf::of(&call.func) else { return Ok(None) };
    let tree = match &udf.function {
        Function::Op(op) => Fused { op, args: vec![None; call.args.len()] },
        Function::Fused(fused, _) => fused.clone(),
        Function::Internal(_) => return Ok(None),
    };
    let fields = call.args.iter().map(|arg| Ok(arg.to_field(schema)?.1)).collect::<Result<Vec<_>>>()?;
    Ok(udf.bind(&fields, |_| None)?.filter(|bound| bound.is_chain()).map(|_| (tree, udf, &call.args[..])))
}

/// Takes into a settled call those of its arguments that are calls too.
pub(super) fn fuse(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Some((mut tree, outer, args)) =
        fusible(&expr, schema)?.filter(|(_, udf, _)| matches!(udf.function, Function::Op(_)))
    else {
        return Ok(expr);
    };
    let (mut inputs, mut constants) = (Vec::new(), Vec::new());
    for (index, (slot, arg)) in tree.args.iter_mut().zip(args).enumerate() {
        // A constant is better left to be computed once, when the query is planned.
        match fusible(arg, schema)? {
            Some((inner, udf, own)) if ColumnType::is_tagged(&arg.get_type(schema)?) && varies(arg)? => {
                *slot = Some(inner);
                inputs.extend_from_slice(own);
                constants.extend((0..own.len()).map(|index| udf.call.constant(index)));
            }
            _ => {
                inputs.push(arg.clone());
                constants.push(outer.call.constant(index));
            }
        }
    }
    if tree.args.iter().all(Option::is_none) {
        return Ok(expr);
    }
    Ok(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(TensorUdf::fused(tree, constants)), inputs)))
}
