//! Has a file give only the part of each tensor that a query selects.
//!
//! `tensor_select(x, 'layer', 3)` becomes a column that the table gains. If nothing else uses `x`, it is then not read.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScanBuilder};
use tensql_core::ops::Property;
use tensql_core::types::ColumnType;

use super::constants::{registered_call, settle};
use super::map_keeping_names;
use crate::functions::udf::Function;
use crate::repairs::visible_columns;
use crate::store::TensorTable;

type Table = Arc<dyn TableProvider>;

/// The schemas between a changed table and the node that uses it are left to be computed again.
pub(super) fn read_regions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down_with_subqueries(|node| {
        // These list their results, so the new columns go no further.
        let input = match &node {
            LogicalPlan::Projection(projection) => Some(&projection.input),
            LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
                Some(&aggregate.input)
            }
            _ => None,
        };
        match input.and_then(|input| files_below(input)) {
            Some(table) => with_regions(node, table),
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(rewritten?.data)
}

/// The table of files whose columns a plan has, all of them and no other.
fn files_below(plan: &LogicalPlan) -> Option<Table> {
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_) => {
            files_below(plan.inputs()[0])
        }
        LogicalPlan::TableScan(scan)
            if scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none() =>
        {
            source_as_provider(&scan.source)
                .ok()
                .filter(|table| table.downcast_ref().is_some_and(TensorTable::is_in_files))
        }
        _ => None,
    }
}

/// Replaces the calls in a node and in those below it, and at last their table.
fn with_regions(node: LogicalPlan, mut table: Table) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &node {
        if table.schema() == scan.source.schema() {
            return Ok(Transformed::no(node));
        }
        let scan = TableScanBuilder::new(scan.table_name.clone(), provider_as_source(table)).build()?;
        return Ok(Transformed::yes(LogicalPlan::TableScan(scan)));
    }
    let schema = visible_columns(&node)?;
    let mut replace = |expr| Ok(as_column(&expr, &schema, &mut table)?.map_or(Transformed::no(expr), Transformed::yes));
    let node = map_keeping_names(node, |expr| expr.transform_down(&mut replace))?;
    node.transform_data(|node| node.map_children(|input| with_regions(input, table.clone())))
}

/// The column that stands for a call, if the table could gain one.
fn as_column(expr: &Expr, schema: &DFSchema, table: &mut Table) -> Result<Option<Expr>> {
    let Some((udf, [whole @ Expr::Column(column), ..])) = registered_call(expr) else { return Ok(None) };
    if !matches!(udf.function, Function::Op(op) if op.is(Property::Picks)) {
        return Ok(None);
    }
    // A fault in the call is reported when it is settled for good.
    let bound = settle(expr.clone(), schema).ok().and_then(|settled| registered_call(&settled)?.0.call.last_bound());
    let Some((region, field)) = bound.as_ref().and_then(|bound| Some((bound.region.as_ref()?, &bound.field))) else {
        return Ok(None);
    };
    let Ok(Some(ColumnType { tensor, .. })) = ColumnType::from_tag(&whole.get_type(schema)?) else { return Ok(None) };
    let (dim, run) = (tensor.describe(region.axis), &region.positions);
    let name = if region.keeps_axis {
        format!("{}[{dim}: {run:?}]", column.name)
    } else {
        format!("{}[{dim}: {}]", column.name, run.start)
    };
    let ours = table.downcast_ref::<TensorTable>().expect("the table was found to be ours");
    let Some(wider) = ours.with_region(&column.name, region, Arc::new(field.clone().with_name(&name)))? else {
        return Ok(None);
    };
    *table = Arc::new(wider);
    Ok(Some(Expr::Column(Column::new(column.relation.clone(), name))))
}
