//! Has a file give only the part of each tensor that a query selects.
//!
//! `tensor_select(x, 'layer', 3)` becomes a column that the table gains, and that the joins, filters and subqueries
//! between hand on. If nothing else uses `x`, it is then not read.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, TableScanBuilder};
use tensql_core::ops::{Arg, Bound, Op, Property};
use tensql_core::types::{ColumnType, Region, TensorType};

use super::constants::{fold, registered_call, varies};
use super::map_keeping_names;
use crate::functions::internal::Internal;
use crate::functions::udf::Function;
use crate::store::TensorTable;

/// The most nested calls that make one region.
const MOST_CALLS: usize = 16;

/// A region of a column, and its own field.
struct Part {
    column: Column,
    region: Region,
    field: FieldRef,
}

/// The schemas between a changed table and the node that uses it are left to be computed again.
pub(super) fn read_regions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let stop_at_files =
        |node: &LogicalPlan| Ok(files(node).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop));
    if plan.apply_with_subqueries(stop_at_files)? != TreeNodeRecursion::Stop {
        return Ok(plan);
    }
    let rewritten = plan.transform_down_with_subqueries(|node| match &node {
        // These list their results, so the new columns go no further.
        LogicalPlan::Projection(_) => with_regions(node),
        LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
            with_regions(node)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

/// The table of a scan of all its files' rows and columns.
fn files(plan: &LogicalPlan) -> Option<Arc<dyn TableProvider>> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
    source_as_provider(&scan.source)
        .ok()
        .filter(|table| is_whole && table.downcast_ref().is_some_and(TensorTable::is_in_files))
}

/// Whether a node has whatever columns its inputs have.
fn hands_on(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Join, Limit, Sort, SubqueryAlias, Window};
    matches!(node, Filter(_) | Sort(_) | Limit(_) | SubqueryAlias(_) | Window(_) | Join(_))
}

/// Replaces the calls in a node, and in those below it that hand their columns on.
#[recursive::recursive]
fn with_regions(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let [input] = node.inputs()[..] {
        let mut input = input.clone();
        let replaced = map_keeping_names(node, |expr| expr.transform_down(|expr| as_column(expr, &mut input)))?;
        node = if replaced.transformed { with_input(replaced.data, 0, input)? } else { replaced.data };
    }
    let node =
        node.map_children(|input| if hands_on(&input) { with_regions(input) } else { Ok(Transformed::no(input)) })?;
    Ok(Transformed::yes(node.data))
}

fn with_input(node: LogicalPlan, place: usize, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut inputs = std::iter::repeat_n(None, place).chain([Some(input)]);
    Ok(node.map_children(|old| Ok(inputs.next().flatten().map_or(Transformed::no(old), Transformed::yes)))?.data)
}

/// A call of an operation with this property, bound for a part of a column as its first argument.
fn bound_call(expr: &Expr, property: Property, schema: &DFSchema, depth: usize) -> Option<(Part, Bound)> {
    let (udf, args) = registered_call(expr)?;
    let op: &'static Op = if let Function::Op(op) = udf.function { op } else { return None };
    if !op.is(property) || depth == MOST_CALLS || args.iter().skip(1).any(|arg| varies(arg).unwrap_or(true)) {
        return None;
    }
    // A fault in the call is reported when it is settled for good.
    let (inner, mut args) = (part_of(args.first()?, schema, depth + 1)?, args.to_vec());
    let constants = fold(&mut args, schema, Some(op)).ok()?;
    let fields = std::iter::once(Some(inner.field.clone()))
        .chain(args[1..].iter().map(|arg| Some(arg.to_field(schema).ok()?.1)));
    let args: Option<Vec<_>> =
        fields.zip(constants).map(|(field, constant)| Some(Arg { field: field?, constant })).collect();
    Some((inner, op.bind_scalar(&args?).ok()?))
}

fn tensor_type(field: &Field) -> Option<TensorType> {
    Some(ColumnType::declared(field).ok()??.tensor)
}

/// What an expression is, if it is a column of tensors or picks a region of one.
fn part_of(expr: &Expr, schema: &DFSchema, depth: usize) -> Option<Part> {
    match expr {
        Expr::Alias(alias) => part_of(&alias.expr, schema, depth),
        Expr::Column(column) => {
            let field = schema.fields()[schema.maybe_index_of_column(column)?].clone();
            Some(Part { column: column.clone(), region: Region::whole(tensor_type(&field)?.rank()), field })
        }
        _ if let Some(tensors) = Internal::recoded(expr) => part_of(tensors, schema, depth),
        _ => {
            let (inner, bound) = bound_call(expr, Property::Picks, schema, depth)?;
            Some(Part { region: inner.region.then(&bound.region?), field: Arc::new(bound.field), ..inner })
        }
    }
}

/// A call as a column, or over a smaller one, if `input` can gain that.
fn as_column(mut expr: Expr, input: &mut LogicalPlan) -> Result<Transformed<Expr>> {
    if registered_call(&expr).is_none() {
        return Ok(Transformed::no(expr));
    }
    let schema = input.schema().clone();
    let needed = || {
        let (inner, bound) = bound_call(&expr, Property::Describes, &schema, 0)?;
        let column = ColumnType::declared(&inner.field).ok()??.cut(bound.needed.as_ref()?).ok()?.0.row_major();
        Some(Part {
            region: inner.region.then(&bound.needed?),
            field: Arc::new(Field::new("", column.tagged(), true)),
            ..inner
        })
    };
    let (is_argument, part) = part_of(&expr, &schema, 0).map_or_else(|| (true, needed()), |part| (false, Some(part)));
    let Some(Part { column, region, field }) = part.filter(|part| !part.region.is_whole()) else {
        return Ok(Transformed::no(expr));
    };
    let Some((wider, new)) = widened(input, schema.index_of_column(&column)?, &region, field.data_type())? else {
        return Ok(Transformed::no(expr));
    };
    *input = wider;
    match &mut expr {
        Expr::ScalarFunction(call) if is_argument => call.args[0] = Expr::Column(new),
        whole => *whole = Expr::Column(new),
    }
    Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump))
}

/// The same plan with one more column, of this type, which is a region of the one at `index`.
#[recursive::recursive]
fn widened(
    plan: &LogicalPlan,
    index: usize,
    region: &Region,
    kind: &DataType,
) -> Result<Option<(LogicalPlan, Column)>> {
    let (relation, field) = plan.schema().qualified_field(index);
    let Some(tensor) = tensor_type(field) else { return Ok(None) };
    let new = Column::new(relation.cloned(), format!("{}[{}]", field.name(), region.describe(&tensor)));
    let wider = match plan {
        LogicalPlan::TableScan(scan) => {
            let Some(table) = files(plan) else { return Ok(None) };
            let ours = table.downcast_ref::<TensorTable>().expect("the table was found to be ours");
            let Some(wider) =
                ours.with_region(field.name(), region, Arc::new(Field::new(&new.name, kind.clone(), true)))?
            else {
                return Ok(None);
            };
            LogicalPlan::TableScan(
                TableScanBuilder::new(scan.table_name.clone(), provider_as_source(Arc::new(wider))).build()?,
            )
        }
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            // Until calls are settled, their types are guesses.
            let is_as_guessed = |inner: &Part| tensor_type(&inner.field).as_ref() == Some(&tensor);
            let Some(inner) = part_of(&expr[index], input.schema(), 0).filter(is_as_guessed) else { return Ok(None) };
            let place = input.schema().index_of_column(&inner.column)?;
            let Some((input, below)) = widened(input, place, &inner.region.then(region), kind)? else {
                return Ok(None);
            };
            let added = Expr::Column(below).alias_qualified(new.relation.clone(), &new.name);
            if plan.schema().has_column(&new) {
                return Ok(expr.contains(&added).then(|| (plan.clone(), new)));
            }
            LogicalPlan::Projection(Projection::try_new([&expr[..], &[added]].concat(), Arc::new(input))?)
        }
        _ if hands_on(plan) => {
            let (column, inputs) = (Column::from((relation, field)), plan.inputs());
            let source = match plan {
                LogicalPlan::SubqueryAlias(alias) => {
                    (alias.input.schema().field(index).name() == field.name()).then_some((0, index))
                }
                _ => inputs
                    .iter()
                    .enumerate()
                    .find_map(|(side, input)| Some((side, input.schema().maybe_index_of_column(&column)?))),
            };
            let Some((side, place)) = source else { return Ok(None) };
            let Some((input, _)) = widened(inputs[side], place, region, kind)? else { return Ok(None) };
            let node = with_input(plan.clone(), side, input)?;
            if matches!(node, LogicalPlan::Filter(_)) { node } else { node.recompute_schema()? }
        }
        _ => return Ok(None),
    };
    Ok(Some((wider, new)))
}
