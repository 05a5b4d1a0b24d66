//! Follows plain values back to where they came from, and refuses two uses in which SQL's rule would surprise.
//!
//! `tensor_sum(x > 0) / tensor_size(x)` would be an integer, where NumPy and Polars give the fraction. And
//! `tensor_where(a = b, …)` would choose by one boolean, where they choose by element.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Operator, WindowFunctionDefinition};
use tensql_core::ops::{Fused, Op, Property};

use super::constants::is_ours;
use super::unify::is_equality;
use crate::functions::internal::Internal;
use crate::functions::operators::tensor_field;
use crate::functions::udaf::TensorUdaf;
use crate::functions::udf::{Function, TensorUdf};

/// The fields of [records](Property::Records) that hold elements.
const ELEMENT_FIELDS: [&str; 2] = ["value", "values"];

/// SQL's own functions whose results say nothing of their arguments' values.
const COUNTERS: [&str; 6] = ["count", "approx_distinct", "regr_count", "array_length", "cardinality", "grouping"];

/// That of a list is its items'.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    #[default]
    Plain,
    Places,
    /// One boolean for two whole tensors.
    Comparison,
    /// A struct with these fields, and with places in any other.
    Fields(Vec<(String, Origin)>),
    Elements,
}

impl Origin {
    fn field(self, name: &str) -> Self {
        let Self::Fields(fields) = self else { return self };
        fields.into_iter().find(|(own, _)| own == name).map_or(Self::Places, |(_, origin)| origin)
    }

    fn of_call(op: &Op, first: Self) -> Self {
        if op.is(Property::Places) || op.is(Property::Picks) && first == Self::Places {
            Self::Places
        } else if op.is(Property::Records) {
            Self::Fields(ELEMENT_FIELDS.map(|name| (name.to_owned(), Self::Elements)).into())
        } else if op.is(Property::Fields) {
            first
        } else {
            Self::Elements
        }
    }

    fn of_fused(calls: &Fused, first: Self) -> Self {
        let inner = calls.args.first().and_then(Option::as_ref);
        Self::of_call(calls.op, inner.map_or(first.clone(), |inner| Self::of_fused(inner, first)))
    }
}

pub(super) fn whole_comparison(function: &str) -> DataFusionError {
    plan_datafusion_err!(
        "{function}: = and <> compare whole tensors; compare elements with tensor_eq or tensor_ne, or write tensor_equal to mean the whole"
    )
}

pub(super) fn compares_whole_tensors(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::BinaryExpr(test) => is_equality(test.op) && tensor_field(&test.left, schema).is_some(),
        Expr::InList(test) => tensor_field(&test.expr, schema).is_some(),
        _ => false,
    }
}

pub(super) fn check_origins(plan: &LogicalPlan) -> Result<()> {
    of_plan(plan, None).map(drop)
}

/// The columns that expressions can use, and those of the query around them.
struct Scope<'a> {
    schema: DFSchema,
    columns: Vec<(Column, Origin)>,
    outer: Option<&'a Scope<'a>>,
}

/// The origin of each of a plan's columns.
#[recursive::recursive]
fn of_plan(plan: &LogicalPlan, outer: Option<&Scope>) -> Result<Vec<Origin>> {
    let (mut scope, mut inputs) =
        (Scope { schema: merge_schema(&plan.inputs()), columns: Vec::new(), outer }, Vec::new());
    for input in plan.inputs() {
        // The right side of a lateral join sees the left.
        let origins = of_plan(input, Some(&scope))?;
        scope.columns.extend(input.schema().columns().into_iter().zip(origins.iter().cloned()));
        inputs.push(origins);
    }
    let each = |exprs: &mut dyn Iterator<Item = &Expr>| exprs.map(|expr| scope.of(expr)).collect::<Result<Vec<_>>>();
    let by_position = |rows: Vec<Vec<Origin>>| {
        rows.into_iter()
            .reduce(|all, next| all.into_iter().zip(next).map(|(a, b)| a.max(b)).collect())
            .unwrap_or_default()
    };
    let mut origins = match plan {
        LogicalPlan::Projection(node) => each(&mut node.expr.iter())?,
        LogicalPlan::Window(node) => [inputs.concat(), each(&mut node.window_expr.iter())?].concat(),
        LogicalPlan::Aggregate(node) => {
            let mut keys = each(&mut grouping_set_to_exprlist(&node.group_expr)?.into_iter())?;
            keys.resize(node.group_expr_len()?, Origin::Plain);
            [keys, each(&mut node.aggr_expr.iter())?].concat()
        }
        LogicalPlan::Values(node) => {
            by_position(node.values.iter().map(|row| each(&mut row.iter())).collect::<Result<_>>()?)
        }
        LogicalPlan::Unnest(node) => {
            let names = node.input.schema().fields();
            let of_column = |(&source, field): (&usize, &arrow::datatypes::FieldRef)| {
                let origin = inputs[0][source].clone();
                match field.name().strip_prefix(names[source].name()).and_then(|rest| rest.strip_prefix('.')) {
                    Some(name) => origin.field(name),
                    None => origin,
                }
            };
            node.dependency_indices.iter().zip(node.schema.fields()).map(of_column).collect()
        }
        other => {
            other.apply_expressions(|expr| scope.of(expr).map(|_| TreeNodeRecursion::Continue))?;
            match other {
                LogicalPlan::Distinct(Distinct::On(node)) => each(&mut node.select_expr.iter())?,
                LogicalPlan::Join(node) => match node.join_type {
                    JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => inputs.swap_remove(0),
                    JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => inputs.swap_remove(1),
                    _ => inputs.concat(),
                },
                LogicalPlan::Subquery(node) => of_plan(&node.subquery, outer)?,
                _ => by_position(inputs),
            }
        }
    };
    origins.resize(plan.schema().fields().len(), Origin::Plain);
    Ok(origins)
}

impl Scope<'_> {
    fn column(&self, wanted: &Column) -> Origin {
        let is_wanted = |column: &Column| column.name == wanted.name && (wanted.relation.is_none() || column == wanted);
        let own = self.columns.iter().find(|(column, _)| is_wanted(column)).map(|(_, origin)| origin.clone());
        own.or_else(|| self.outer.map(|outer| outer.column(wanted))).unwrap_or_default()
    }

    #[recursive::recursive]
    fn of(&self, expr: &Expr) -> Result<Origin> {
        let mut parts = Vec::new();
        expr.apply_children(|part| {
            parts.push(self.of(part)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let strongest = |parts: &[Origin]| parts.iter().max().cloned().unwrap_or_default();
        let first = parts.first().cloned().unwrap_or_default();
        let of_arguments = |name: &str, count: usize| match &parts[..count.min(parts.len())] {
            args if is_ours(expr) && args.contains(&Origin::Comparison) => Err(whole_comparison(name)),
            _ if is_ours(expr) || COUNTERS.contains(&name) => Ok(Origin::Plain),
            args => Ok(strongest(args)),
        };
        let of_aggregate = |function, count| match TensorUdaf::of(function) {
            Some(ours) => of_arguments(function.name(), count).map(|_| Origin::of_call(ours.op, Origin::Plain)),
            None => of_arguments(function.name(), count),
        };
        Ok(match expr {
            Expr::Column(column) => self.column(column),
            Expr::OuterReferenceColumn(_, column) => self.outer.map(|outer| outer.column(column)).unwrap_or_default(),
            Expr::ScalarSubquery(query) => strongest(&of_plan(&query.subquery, Some(self))?),
            Expr::Exists(test) => of_plan(&test.subquery.subquery, Some(self)).map(|_| Origin::Plain)?,
            Expr::InSubquery(test) => of_plan(&test.subquery.subquery, Some(self)).map(|_| Origin::Plain)?,
            Expr::SetComparison(test) => of_plan(&test.subquery.subquery, Some(self)).map(|_| Origin::Plain)?,
            _ if compares_whole_tensors(expr, &self.schema) => Origin::Comparison,
            Expr::BinaryExpr(binary) if binary.op == Operator::Divide && parts.contains(&Origin::Elements) => {
                let is_integer = |side: &Expr| side.get_type(&self.schema).is_ok_and(|kind| kind.is_integer());
                if is_integer(&binary.right) && is_integer(&binary.left) {
                    return plan_err!(
                        "/ between two integers drops the fraction, and one of these comes from a tensor's values; write tensor_div(a, b), and floor(tensor_div(a, b)) to round down"
                    );
                }
                Origin::Elements
            }
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => {
                parts.into_iter().find(|part| *part == Origin::Comparison).unwrap_or_default()
            }
            Expr::BinaryExpr(binary) if binary.op.negate().is_some() => Origin::Plain,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_) | Expr::Between(_) => Origin::Plain,
            Expr::Case(case) => {
                let (conditions, mut results) = (usize::from(case.expr.is_some()), Vec::new());
                let pairs = parts[conditions..].chunks(2);
                results.extend(pairs.filter_map(<[_]>::last).cloned());
                strongest(&results)
            }
            Expr::AggregateFunction(call) => of_aggregate(&call.func, call.params.args.len())?,
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => of_aggregate(function, call.params.args.len())?,
                WindowFunctionDefinition::WindowUDF(function) => of_arguments(function.name(), call.params.args.len())?,
            },
            Expr::ScalarFunction(call) => {
                let plain = of_arguments(call.name(), call.args.len())?;
                match TensorUdf::of(&call.func).map(|ours| &ours.function) {
                    Some(Function::Op(op)) => Origin::of_call(op, first),
                    Some(Function::Fused(calls, _)) => Origin::of_fused(calls, first),
                    Some(Function::Internal(Internal::Indices { .. })) => Origin::Places,
                    Some(Function::Internal(Internal::Parts { .. })) if first == Origin::Plain => Origin::Elements,
                    Some(Function::Internal(_)) => first,
                    None => of_struct_call(call, parts).unwrap_or(plain),
                }
            }
            _ => strongest(&parts),
        })
    }
}

/// For the calls that make a struct or take one of its fields.
fn of_struct_call(call: &ScalarFunction, parts: Vec<Origin>) -> Option<Origin> {
    let name = |arg: &Expr| Some(arg.as_literal()?.try_as_str()??.to_owned());
    match call.name() {
        "get_field" => {
            call.args[1..].iter().try_fold(parts.first()?.clone(), |whole, key| Some(whole.field(&name(key)?)))
        }
        "named_struct" => {
            let fields = call.args.iter().step_by(2).zip(parts.into_iter().skip(1).step_by(2));
            fields.map(|(key, origin)| Some((name(key)?, origin))).collect::<Option<_>>().map(Origin::Fields)
        }
        _ => None,
    }
}
