//! Makes nested calls one call, which runs tile by tile with nothing stored in between.
//!
//! It belongs to the analyzer because it changes types: a fused call stores its result row-major.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::DFSchema;
use datafusion::common::cse::HashNode;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDF};
use tensql_core::ops::{Bound, Fused, Op};
use tensql_core::types::{ColumnType, Constant};

use super::constants::{evaluated, is_ours, registered_call, varies};
use super::map_keeping_names;
use crate::functions::udaf::TensorUdaf;
use crate::functions::udf::{Function, TensorUdf};

/// An alias that keeps an argument from being fused.
const REPEATED: &str = "tensql repeated";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fusing {
    Freely,
    /// For a plan that has noted a tensor's type somewhere that a change would not reach.
    KeepingTypes,
}

impl Fusing {
    /// Whether a call may take its arguments' calls. Its result is then row-major, unless they all only reorder.
    fn allows(self, bound: &Bound) -> bool {
        let is_row_major = || ColumnType::declared(&bound.field).ok().flatten().is_none_or(|own| own.is_row_major());
        bound.takes_calls && (self == Self::Freely || is_row_major())
    }

    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let notes_type = |expr: &Expr| {
            Ok(match expr {
                Expr::OuterReferenceColumn(field, _) => ColumnType::occurs_in(field),
                other => matches!(other, Expr::LambdaVariable(_)),
            })
        };
        let stop_if = |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::RecursiveQuery(_) => stop_if(true),
            other => other.apply_expressions(|expr| stop_if(expr.exists(notes_type)?)),
        })?;
        Ok(if search == TreeNodeRecursion::Stop { Self::KeepingTypes } else { Self::Freely })
    }
}

/// The arguments of a scalar or aggregate call of ours.
pub(super) fn arguments(expr: &mut Expr) -> &mut [Expr] {
    match (is_ours(expr), expr) {
        (true, Expr::ScalarFunction(call)) => &mut call.args,
        (true, Expr::AggregateFunction(call)) => &mut call.params.args,
        _ => &mut [],
    }
}

pub(super) fn is_marked(expr: &Expr) -> bool {
    matches!(expr, Expr::Alias(alias) if alias.name == REPEATED)
}

/// How often a node's expressions are computed, by their hashes. Two that share one only stay apart needlessly.
#[derive(Default)]
struct Uses {
    counts: HashMap<u64, usize>,
    seen: HashSet<u64>,
    /// The hashes of the parts of each call of ours, from the leaves up.
    calls: Vec<Vec<u64>>,
}

impl Uses {
    /// Counts the parts of an expression, and gives its hash. It is made from theirs, so that each is read once.
    #[recursive::recursive]
    fn hash(&mut self, expr: &Expr) -> Result<u64> {
        let (mut hasher, mut parts) = (DefaultHasher::new(), Vec::new());
        expr.apply_children(|part| self.hash(part).map(|hash| parts.push(hash)).map(|()| TreeNodeRecursion::Continue))?;
        expr.hash_node(&mut hasher);
        parts.hash(&mut hasher);
        let hash = hasher.finish();
        if !is_ours(expr) || self.seen.insert(hash) {
            parts.iter().for_each(|&part| self.count(part));
        }
        self.calls.extend(is_ours(expr).then_some(parts));
        Ok(hash)
    }

    fn count(&mut self, hash: u64) {
        if self.seen.contains(&hash) {
            *self.counts.entry(hash).or_default() += 1;
        }
    }
}

/// Marks the arguments that a node computes more than once. Left apart, DataFusion computes each once.
pub(super) fn mark_repeated(node: LogicalPlan) -> Result<LogicalPlan> {
    let mut uses = Uses::default();
    node.apply_expressions(|expr| uses.hash(expr).map(|hash| uses.count(hash)).map(|()| TreeNodeRecursion::Continue))?;
    let Uses { mut counts, calls, .. } = uses;
    counts.retain(|_, count| *count > 1);
    if counts.is_empty() {
        return Ok(node);
    }
    let mut calls = calls.into_iter();
    let mut mark = |mut expr: Expr| {
        let parts = is_ours(&expr).then(|| calls.next()).flatten().unwrap_or_default();
        for (arg, _) in arguments(&mut expr).iter_mut().zip(parts).filter(|(_, hash)| counts.contains_key(hash)) {
            *arg = std::mem::take(arg).alias(REPEATED);
        }
        Ok(Transformed::yes(expr))
    };
    Ok(map_keeping_names(node, |expr| expr.transform_up(&mut mark))?.data)
}

fn fields(args: &[Expr], schema: &DFSchema) -> Result<Vec<FieldRef>> {
    args.iter().map(|arg| Ok(arg.to_field(schema)?.1)).collect()
}

/// Whether this is a call that gives tensors, which [`fuse`] would take into a call that it is an argument of.
pub(super) fn is_fusible(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let Some((udf, args)) = registered_call(expr).filter(|_| expr.any_column_refs()) else { return Ok(false) };
    let bound = udf.bind(&fields(args, schema)?, |_| None)?;
    Ok(bound.is_some_and(|bound| bound.is_chain() && ColumnType::is_tagged(bound.field.data_type())))
}

/// Calls that run as one, and what is left as their inputs.
struct Nest {
    calls: Fused,
    inputs: Vec<Expr>,
    constants: Vec<Option<Constant>>,
}

/// An argument, once the calls in it have been gathered.
enum Argument {
    /// Calls that can run inside another, and the outermost one's function.
    Calls(Nest, Arc<ScalarUDF>),
    Other(Expr),
}

impl Nest {
    /// `constant` gives the value of an argument.
    fn new(
        op: &'static Op,
        args: Vec<Argument>,
        takes_calls: bool,
        constant: impl Fn(usize) -> Option<Constant>,
    ) -> Self {
        let inner = |arg: &Argument| match arg {
            Argument::Calls(nest, _) if takes_calls => Some(nest.calls.clone()),
            _ => None,
        };
        let (calls, mut inputs, mut constants) = (Fused::absorbing(op, args.iter().map(inner)), Vec::new(), Vec::new());
        for (index, (arg, inner)) in args.into_iter().zip(&calls.args).enumerate() {
            match arg {
                Argument::Calls(nest, _) if inner.is_some() => {
                    inputs.extend(nest.inputs);
                    constants.extend(nest.constants);
                }
                outside => {
                    inputs.push(outside.into_expr());
                    constants.push(constant(index));
                }
            }
        }
        Self { calls, inputs, constants }
    }
}

impl Argument {
    /// Each call in `expr` has just been settled.
    #[recursive::recursive]
    fn of(expr: Expr, fusing: Fusing) -> Self {
        let is_call = registered_call(&expr).is_some();
        let call = match expr {
            Expr::Alias(alias) if alias.name == REPEATED => {
                return Self::Other(Self::of(*alias.expr, fusing).into_expr());
            }
            Expr::ScalarFunction(call) if is_call => call,
            other => return Self::Other(other),
        };
        let ScalarFunction { func, args } = call;
        let udf = TensorUdf::of(&func).expect("the call is ours");
        let (args, bound): (Vec<_>, _) =
            (args.into_iter().map(|arg| Self::of(arg, fusing)).collect(), udf.call.last_bound());
        // A constant is better computed once, in planning.
        let reads_columns =
            args.iter().any(|arg| if let Self::Other(expr) = arg { expr.any_column_refs() } else { true });
        let constant = |index| udf.call.constant(index);
        let nest = match &udf.function {
            Function::Op(op) => Nest::new(op, args, bound.as_ref().is_some_and(|bound| fusing.allows(bound)), constant),
            Function::Fused(calls, _) => {
                let constants = (0..args.len()).map(constant).collect();
                Nest { calls: calls.clone(), inputs: args.into_iter().map(Self::into_expr).collect(), constants }
            }
            Function::Internal(_) => unreachable!("the call is of the registry"),
        };
        let calls = Self::Calls(nest, func);
        if reads_columns && bound.is_some_and(|bound| bound.is_chain()) {
            calls
        } else {
            Self::Other(calls.into_expr())
        }
    }

    fn into_expr(self) -> Expr {
        match self {
            Self::Calls(Nest { calls, inputs, constants }, own) => {
                let is_own = matches!(TensorUdf::of(&own), Some(TensorUdf { function: Function::Fused(..), .. }));
                let function =
                    if is_own || calls.count() == 1 { own } else { Arc::new(TensorUdf::fused(calls, constants)) };
                Expr::ScalarFunction(ScalarFunction::new_udf(function, inputs))
            }
            Self::Other(expr) => expr,
        }
    }
}

fn fuse_aggregate(call: &AggregateFunction, schema: &DFSchema, fusing: Fusing) -> Result<Option<Expr>> {
    let args = &call.params.args;
    let Some(udaf) = TensorUdaf::of(&call.func).filter(|udaf| udaf.fused.is_none()) else { return Ok(None) };
    if !udaf.try_bind(&fields(args, schema)?)?.is_some_and(|bound| bound.takes_calls) {
        return Ok(None);
    }
    let args = args.iter().map(|arg| Argument::of(arg.clone(), fusing)).collect();
    let nest = Nest::new(udaf.op, args, true, |index| udaf.call.constant(index));
    if nest.calls.count() == 1 {
        return Ok(None);
    }
    let (mut args, mut literals) = (Vec::new(), Vec::new());
    for input in nest.inputs {
        let literal = if varies(&input)? { None } else { evaluated(&input, schema)?.as_literal().cloned() };
        // DataFusion would copy a subquery's tensor for each row of an aggregate, but not of a scalar call.
        if literal.is_none() && !input.any_column_refs() && input.get_type(schema)?.is_nested() {
            return Ok(None);
        }
        args.extend(literal.is_none().then_some(input));
        literals.push(literal);
    }
    let mut fused = call.clone();
    (fused.func, fused.params.args) = (Arc::new(TensorUdaf::fused(nest.calls, nest.constants, literals)), args);
    Ok(Some(Expr::AggregateFunction(fused)))
}

/// Makes one call of a settled scalar call and those of its arguments that are calls too.
pub(super) fn fuse(expr: Expr, fusing: Fusing) -> Expr {
    Argument::of(expr, fusing).into_expr()
}

/// Fuses each of the parts of an expression that is no scalar call of ours. They may join a settled aggregate.
pub(super) fn fuse_parts(mut expr: Expr, schema: &DFSchema, fusing: Fusing) -> Result<Expr> {
    if let Expr::AggregateFunction(call) = &expr
        && let Some(fused) = fuse_aggregate(call, schema, fusing)?
    {
        expr = fused;
    }
    Ok(expr.map_children(|part| Ok(Transformed::yes(fuse(part, fusing))))?.data)
}
