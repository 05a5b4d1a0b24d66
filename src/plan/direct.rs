//! Plans a query that only calls our functions and aggregates on a table in memory, without DataFusion's optimizers and
//! its planner.
//!
//! With cold caches they take as long as reading 20 to 50 MB, and could only leave out the columns that are not used.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeIterator, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, SortExpr};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::logical::{are_plain_keys, is_final, with_scanned_table};
use super::physical::{ComputeExec, KeepOrder, SizeBatches, TotalsExec, WidenBatches};
use crate::Plan;
use crate::store::ScanExec;

/// Those that call something: a query's own, and the one that makes its results canonical. The optimizer would merge
/// any more.
const MOST_PROJECTIONS: usize = 2;

/// The columns by which a plan's rows are to be sorted.
type Order = Vec<(usize, SortOptions)>;

/// An operator, and which columns of its logical plan it gives. They ascend.
type Planned = Option<(Plan, Vec<usize>)>;

/// The physical form of a plan that has been analyzed, if it is such a query.
pub(crate) fn direct_plan(plan: &LogicalPlan, state: &SessionState) -> Result<Option<Plan>> {
    let all = Vec::from_iter(0..plan.schema().fields().len());
    let planned = Planner { state, projections: 0 }.plan(plan, all, Order::new())?;
    let Some((physical, _)) = planned.filter(|(physical, _)| !physical.is::<ScanExec>()) else { return Ok(None) };
    let rules: [&dyn PhysicalOptimizerRule; 3] = [&KeepOrder, &SizeBatches, &WidenBatches];
    rules.into_iter().try_fold(physical, |plan, rule| rule.optimize(plan, state.config_options())).map(Some)
}

struct Planner<'a> {
    state: &'a SessionState,
    projections: usize,
}

impl Planner<'_> {
    /// It gives at least the `used` columns.
    fn plan(&mut self, plan: &LogicalPlan, used: Vec<usize>, order: Order) -> Result<Planned> {
        match plan {
            LogicalPlan::SubqueryAlias(alias) => self.plan(&alias.input, used, order),
            LogicalPlan::Projection(projection) => self.projection(projection, used, order),
            LogicalPlan::Aggregate(groups) => self.aggregate(groups, used, order),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() && order.is_empty() => {
                let key = |key: &SortExpr| {
                    Some((place_of(&key.expr, &sort.input)?, SortOptions::new(!key.asc, key.nulls_first)))
                };
                let order = sort.expr.iter().map(key).collect::<Option<_>>();
                order.map_or(Ok(None), |order| self.plan(&sort.input, used, order))
            }
            _ if order.is_empty() => Ok(self.scan(plan, &used)?.map(|scan| (Arc::new(scan) as Plan, used))),
            _ => Ok(None),
        }
    }

    fn scan(&self, plan: &LogicalPlan, used: &Vec<usize>) -> Result<Option<ScanExec>> {
        match plan {
            LogicalPlan::SubqueryAlias(alias) => self.scan(&alias.input, used),
            LogicalPlan::TableScan(scan) if scan.projection.is_none() && scan.fetch.is_none() => {
                let whole =
                    with_scanned_table(scan, |table| table.is_in_memory().then(|| table.whole(self.state, used)));
                whole.flatten().transpose()
            }
            _ => Ok(None),
        }
    }

    fn projection(&mut self, projection: &Projection, used: Vec<usize>, order: Order) -> Result<Planned> {
        let Projection { expr, input, schema, .. } = projection;
        self.projections += usize::from(expr.iter().any(|column| place_of(column, input).is_none()));
        let order = order.into_iter().map(|(key, options)| Some((place_of(&expr[key], input)?, options)));
        let Some(order) = order.collect::<Option<_>>().filter(|_| self.projections <= MOST_PROJECTIONS) else {
            return Ok(None);
        };
        if !are_as_they_run(expr)? {
            return Ok(None);
        }
        let computed = || used.iter().map(|&column| &expr[column]);
        let Some((below, given)) = self.plan(input, read_by(computed(), input)?, order)? else { return Ok(None) };
        let columns = self.physical(computed(), &part_of(input.schema(), &given)?)?;
        let compute = ComputeExec::new(below, columns.into(), part_of(schema, &used)?.inner().clone());
        Ok(Some((Arc::new(compute), used)))
    }

    fn aggregate(&self, groups: &Aggregate, used: Vec<usize>, order: Order) -> Result<Planned> {
        let Aggregate { group_expr: keys, aggr_expr: calls, input, schema, .. } = groups;
        let suits = !calls.is_empty()
            && used.iter().filter(|&&column| column >= keys.len()).count() == calls.len()
            && order.iter().all(|&(column, _)| column < keys.len())
            && are_plain_keys(keys.iter(), input)
            && are_as_they_run(calls)?;
        if !suits {
            return Ok(None);
        }
        let read = read_by(keys.iter().chain(calls), input)?;
        let Some(scan) = self.scan(input, &read)? else { return Ok(None) };
        let (given, mut planned) = (part_of(input.schema(), &read)?, Vec::new());
        for call in calls {
            let Expr::AggregateFunction(call) = unaliased(call) else { return Ok(None) };
            planned.push((call.func.clone(), self.physical(call.params.args.iter(), &given)?));
        }
        let keys = keys.iter().filter_map(|key| given.maybe_index_of_column(key.try_as_col()?)).collect();
        let totals = TotalsExec::new(&scan, (keys, order), planned, schema.inner().clone(), self.state);
        Ok(totals.map(|totals| (Arc::new(totals) as Plan, Vec::from_iter(0..schema.fields().len()))))
    }

    fn physical<'a>(
        &self,
        all: impl Iterator<Item = &'a Expr>,
        input: &DFSchema,
    ) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        all.map(|expr| create_physical_expr(expr, input, self.state.execution_props(), &Default::default())).collect()
    }
}

/// Whether there is nothing in them to simplify, to repair or to share.
fn are_as_they_run(all: &[Expr]) -> Result<bool> {
    let mut calls = HashSet::new();
    let walked = all.iter().apply_until_stop(|expr| {
        expr.apply(|part| {
            let is_plain = is_final(part)? && (!matches!(part, Expr::ScalarFunction(_)) || calls.insert(part));
            Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })
    });
    Ok(walked? != TreeNodeRecursion::Stop)
}

fn unaliased(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

/// Which of a plan's columns an expression is, if it is just one.
fn place_of(expr: &Expr, input: &LogicalPlan) -> Option<usize> {
    input.schema().maybe_index_of_column(unaliased(expr).try_as_col()?)
}

/// The columns of a plan that some expressions read, in ascending order.
fn read_by<'a>(all: impl Iterator<Item = &'a Expr>, input: &LogicalPlan) -> Result<Vec<usize>> {
    let read = all.flat_map(Expr::column_refs).map(|column| input.schema().index_of_column(column));
    read.collect::<Result<BTreeSet<_>>>().map(Vec::from_iter)
}

/// Some columns of a plan's schema.
fn part_of(schema: &DFSchema, columns: &[usize]) -> Result<DFSchema> {
    let fields = columns.iter().map(|&column| schema.qualified_field(column));
    let fields = fields.map(|(table, field)| (table.cloned(), field.clone()));
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())
}
