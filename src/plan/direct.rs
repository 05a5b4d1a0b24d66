//! Plans a query that only calls our functions on a table in memory, without DataFusion's optimizers and its planner.
//!
//! With cold caches they take as long as reading 20 MB, and could only leave out the columns that are not used.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeIterator, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::logical::is_final;
use super::physical::{ComputeExec, KeepOrder, SizeBatches, WidenBatches};
use crate::{Plan, TensorTable};

/// A query's own, and the one that makes its results canonical. The optimizer would merge any more.
const MOST_PROJECTIONS: usize = 2;

/// Whether there is nothing in it to simplify, to repair or to share.
fn is_as_it_runs(projection: &Projection) -> Result<bool> {
    let mut calls = HashSet::new();
    let walked = projection.expr.iter().apply_until_stop(|expr| {
        expr.apply(|part| {
            let is_plain = is_final(part)? && (!matches!(part, Expr::ScalarFunction(_)) || calls.insert(part));
            Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })
    });
    Ok(walked? != TreeNodeRecursion::Stop)
}

/// Some columns of a plan's schema.
fn part_of(schema: &DFSchema, columns: &[usize]) -> Result<DFSchema> {
    let fields = columns.iter().map(|&column| schema.qualified_field(column));
    let fields = fields.map(|(table, field)| (table.cloned(), field.clone()));
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())
}

/// The physical form of a plan that has been analyzed, if it is such a query.
pub(crate) async fn direct_plan(plan: &LogicalPlan, state: &SessionState) -> Result<Option<Plan>> {
    // Each projection comes with those of its columns that are used.
    let (mut steps, mut below, mut used) = (Vec::new(), plan, Vec::from_iter(0..plan.schema().fields().len()));
    while let LogicalPlan::Projection(projection) = below {
        if steps.len() == MOST_PROJECTIONS || !is_as_it_runs(projection)? {
            return Ok(None);
        }
        below = &projection.input;
        let read = used.iter().flat_map(|&column| projection.expr[column].column_refs());
        let read = read.map(|column| below.schema().index_of_column(column)).collect::<Result<BTreeSet<_>>>()?;
        steps.push((projection, std::mem::replace(&mut used, Vec::from_iter(read))));
    }
    let LogicalPlan::TableScan(scan) = below else { return Ok(None) };
    let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
    let source = source_as_provider(&scan.source).ok().filter(|_| is_whole && !steps.is_empty());
    let Some(table) = source.as_ref().and_then(|source| source.downcast_ref::<TensorTable>()) else { return Ok(None) };
    if !table.is_in_memory() {
        return Ok(None);
    }

    let mut physical = table.scan(state, Some(&used), &[], None).await?;
    let mut given = part_of(below.schema(), &used)?;
    for (projection, used) in steps.into_iter().rev() {
        let column = |&column: &usize| {
            create_physical_expr(&projection.expr[column], &given, state.execution_props(), &Default::default())
        };
        let columns = used.iter().map(column).collect::<Result<_>>()?;
        given = part_of(&projection.schema, &used)?;
        physical = Arc::new(ComputeExec::new(physical, columns, given.inner().clone()));
    }
    let rules: [&dyn PhysicalOptimizerRule; 3] = [&KeepOrder, &SizeBatches, &WidenBatches];
    rules.into_iter().try_fold(physical, |plan, rule| rule.optimize(plan, state.config_options())).map(Some)
}
