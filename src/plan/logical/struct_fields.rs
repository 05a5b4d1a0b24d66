//! Leaves the fields of structs that a query does not use out of our tables.
//!
//! DataFusion's own rules for this are left out, for the reason in `repairs/moved_fields.rs`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use tensql_core::types::ColumnType;

use crate::store::{Need, TensorTable};

pub(super) fn narrow_structs(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut has_structs, mut is_correlated) = (false, false);
    plan.apply_with_subqueries(|node| {
        let is_struct = |kind: &DataType| matches!(kind, DataType::Struct(_)) && !ColumnType::is_tagged(kind);
        has_structs |=
            node.inputs().is_empty() && node.schema().fields().iter().any(|field| is_struct(field.data_type()));
        is_correlated |= node.contains_outer_reference();
        Ok(TreeNodeRecursion::Continue)
    })?;
    // What a correlated subquery reads of the rows around it does not show among their node's expressions.
    if !has_structs || is_correlated {
        return Ok(plan);
    }
    Ok(narrow_whole(plan)?.data)
}

fn narrow_whole(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let needs = everything(&plan);
    narrow(plan, needs)
}

fn everything(plan: &LogicalPlan) -> Vec<Need> {
    vec![Need::All; plan.schema().fields().len()]
}

/// `needs` has an entry for each column of the plan's result.
fn narrow(plan: LogicalPlan, needs: Vec<Need>) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &plan {
        return Ok(narrowed(scan, &needs)?.map_or(Transformed::no(plan), Transformed::yes));
    }
    let mut below = input_needs(&plan, needs)?.into_iter();
    let narrowed = plan.map_children(|input| narrow(input, below.next().unwrap_or_default()))?;
    let narrowed = narrowed.transform_data(|plan| plan.map_subqueries(narrow_whole))?;
    if narrowed.transformed { narrowed.map_data(LogicalPlan::recompute_schema) } else { Ok(narrowed) }
}

fn narrowed(scan: &TableScan, needs: &[Need]) -> Result<Option<LogicalPlan>> {
    let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
    let provider = source_as_provider(&scan.source).ok().filter(|_| is_whole && needs.iter().any(Need::is_partial));
    let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<TensorTable>()) else {
        return Ok(None);
    };
    let source = provider_as_source(Arc::new(table.narrowed(needs)?));
    Ok(Some(LogicalPlan::TableScan(TableScanBuilder::new(scan.table_name.clone(), source).build()?)))
}

/// What a node needs of each of its inputs.
fn input_needs(plan: &LogicalPlan, needs: Vec<Need>) -> Result<Vec<Vec<Need>>> {
    let mut uses = Uses(
        plan.inputs()
            .into_iter()
            .map(|input| (input.schema().as_ref(), vec![Need::NOTHING; input.schema().fields().len()]))
            .collect(),
    );
    match plan {
        LogicalPlan::SubqueryAlias(_) => return Ok(vec![needs]),
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().zip(needs).try_for_each(|(expr, need)| uses.expr(expr, need))?
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Aggregate(_) => {
            plan.apply_expressions(|expr| uses.expr(expr, Need::All).map(|()| TreeNodeRecursion::Continue))?;
            plan.schema().columns().iter().zip(needs).for_each(|(column, need)| uses.column(column, need));
        }
        _ => return Ok(plan.inputs().into_iter().map(everything).collect()),
    }
    Ok(uses.0.into_iter().map(|(_, needs)| needs).collect())
}

/// The schema of each input, and the needs for its columns so far.
struct Uses<'a>(Vec<(&'a DFSchema, Vec<Need>)>);

impl Uses<'_> {
    fn column(&mut self, column: &Column, need: Need) {
        for (schema, needs) in &mut self.0 {
            if let Some(index) = schema.maybe_index_of_column(column) {
                needs[index].add(need.clone());
            }
        }
    }

    fn expr(&mut self, expr: &Expr, need: Need) -> Result<()> {
        let mut left = vec![(expr, need)];
        while let Some((expr, need)) = left.pop() {
            match expr {
                Expr::Column(column) => self.column(column, need),
                Expr::Alias(alias) => left.push((&alias.expr, need)),
                _ if let Some((base, path)) = field_path(expr) => {
                    left.push((base, path.into_iter().rfold(need, Need::of_field)))
                }
                _ => {
                    expr.apply_children(|child| {
                        left.push((child, Need::All));
                        Ok(TreeNodeRecursion::Continue)
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// The struct and the names of `s['a']['b']`.
fn field_path(expr: &Expr) -> Option<(&Expr, Vec<&str>)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let (base, names) = call.args.split_first().filter(|_| call.func.inner().is::<GetFieldFunc>())?;
    Some((base, names.iter().map(|name| name.as_literal()?.try_as_str()?).collect::<Option<_>>()?))
}
