//! `unbatch` of columns that the query does not use.
//!
//! - Shown by: `SELECT pos_index FROM unbatch(t, 'pos')`. DataFusion keeps every unnested column, so each would be read
//!   and split.
//! - Upstream: none is known.
//! - It can go when projections are pushed through `unnest`. Version 56 was not tried.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, Unnest};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::functions::internal::Internal;

#[derive(Debug)]
pub(super) struct PruneUnbatch;

impl OptimizerRule for PruneUnbatch {
    fn name(&self) -> &str {
        "prune_unbatch"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
        let (filter, below) = match projection.input.as_ref() {
            LogicalPlan::Filter(filter) => (Some(&filter.predicate), filter.input.as_ref()),
            other => (None, other),
        };
        let LogicalPlan::Unnest(unnest) = below else { return Ok(Transformed::no(plan)) };
        let used = projection
            .expr
            .iter()
            .chain(filter)
            .flat_map(Expr::column_refs)
            .map(|column| column.name.as_str())
            .collect();
        let Some(mut input) = without_unused(unnest, &used)? else { return Ok(Transformed::no(plan)) };
        if let Some(predicate) = filter {
            input = LogicalPlan::Filter(Filter::try_new(predicate.clone(), Arc::new(input))?);
        }
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(projection.expr.clone(), Arc::new(input))?)))
    }
}

fn without_unused(unnest: &Unnest, used: &HashSet<&str>) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Projection(parts) = unnest.input.as_ref() else { return Ok(None) };
    let is_unused = |expr: &&Expr| match expr {
        Expr::Alias(Alias { expr, name, .. }) => {
            matches!(Internal::of(expr), Some((Internal::Parts { .. }, _))) && !used.contains(name.as_str())
        }
        _ => false,
    };
    let kept: Vec<_> = parts.expr.iter().filter(|expr| !is_unused(expr)).cloned().collect();
    if kept.len() == parts.expr.len() {
        return Ok(None);
    }
    let parts = LogicalPlan::Projection(Projection::try_new(kept, parts.input.clone())?);
    let columns = unnest.exec_columns.iter().filter(|column| parts.schema().has_column(column)).cloned().collect();
    LogicalPlanBuilder::from(parts).unnest_columns_with_options(columns, unnest.options.clone())?.build().map(Some)
}
