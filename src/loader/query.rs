//! What a loader needs to know of its query, and the plans that it makes of it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::DataFrame;
use tensql_core::column::batch_of;
use tensql_core::ops::Property;

use crate::Plan;
use crate::functions::Epoch;
use crate::functions::udf::TensorUdf;
use crate::plan::physical::{Flow, in_one_order};
use crate::plan::{HasCluster, Settings};
use crate::session::with_tagged_results;

/// A query whose tensors come tagged.
#[derive(Clone)]
pub struct Query {
    pub state: SessionState,
    /// It has been analyzed.
    plan: LogicalPlan,
}

/// Projections, innermost first, that are computed from rows that have been read.
#[derive(Clone, Default)]
pub struct Projections(pub Vec<ProjectionExec>);

impl Projections {
    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.0.iter().try_fold(batch, |batch, projection| {
            let columns =
                projection.expr().iter().map(|column| column.expr.evaluate(&batch)?.into_array(batch.num_rows()));
            Ok(batch_of(
                datafusion::physical_plan::ExecutionPlan::schema(projection),
                columns.collect::<Result<_>>()?,
                batch.num_rows(),
            )?)
        })
    }
}

fn calls(expr: &Expr, test: impl Fn(&ScalarUDF) -> bool) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::ScalarFunction(call) if test(&call.func)))).unwrap_or(false)
}

fn decodes(function: &ScalarUDF) -> bool {
    TensorUdf::of(function).is_some_and(|udf| udf.has(Property::Decodes))
}

/// The input of a node that only computes columns from it.
fn below(node: &LogicalPlan) -> Option<&LogicalPlan> {
    let has_subquery = |expr: &Expr| expr.exists(|expr| Ok(matches!(expr, Expr::ScalarSubquery(_)))).unwrap_or(true);
    match node {
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(has_subquery) => Some(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        _ => None,
    }
}

impl Query {
    /// The frame has been [resolved](crate::resolve).
    pub fn new(frame: DataFrame) -> Result<Self> {
        let (state, plan) = crate::resolve(with_tagged_results(frame)?)?.into_parts();
        Ok(Self { state, plan })
    }

    fn with_plan(&self, plan: LogicalPlan) -> Self {
        Self { state: self.state.clone(), plan }
    }

    fn calls(plan: &LogicalPlan, test: impl Fn(&ScalarUDF) -> bool) -> bool {
        let stop_if = |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
        let search = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| stop_if(calls(expr, &test))));
        matches!(search, Ok(TreeNodeRecursion::Stop))
    }

    pub fn calls_epoch(&self) -> bool {
        Self::calls(&self.plan, Epoch::is)
    }

    pub fn calls_random(&self) -> bool {
        Self::calls(&self.plan, Epoch::is_random)
    }

    pub fn decodes(&self) -> bool {
        Self::calls(&self.plan, decodes)
    }

    /// The query and what it is computed from, through its projections.
    fn layers(&self) -> impl Iterator<Item = &LogicalPlan> {
        std::iter::successors(Some(&self.plan), |node| below(node))
    }

    /// Whether `random()` could decide which rows there are, or their order.
    pub fn has_random_rows(&self) -> bool {
        self.layers().last().is_some_and(|rows| Self::calls(rows, Epoch::is_random))
    }

    pub fn in_epoch(&self, epoch: u64) -> Result<Self> {
        if !self.calls_epoch() {
            return Ok(self.clone());
        }
        let own = Arc::new(ScalarUDF::from(Epoch(epoch as i64)));
        let replace = |mut expr: Expr| {
            if let Expr::ScalarFunction(call) = &mut expr
                && Epoch::is(&call.func)
            {
                call.func = own.clone();
            }
            Ok(Transformed::yes(expr))
        };
        let plan = self
            .plan
            .clone()
            .transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(replace)))?;
        Ok(self.with_plan(plan.data))
    }

    pub fn with_columns(&self, columns: &[usize]) -> Result<Self> {
        Ok(self.with_plan(LogicalPlanBuilder::from(self.plan.clone()).select(columns.iter().copied())?.build()?))
    }

    pub async fn count(&self) -> Result<usize> {
        DataFrame::new(Settings::local(&self.state), self.plan.clone()).count().await
    }

    pub fn optimized(&self) -> Result<Self> {
        Ok(self.with_plan(self.state.optimizer().optimize(self.plan.clone(), &self.state, |_, _| {})?))
    }

    /// Of an [optimized](Self::optimized) query: its projections, and how many of those give other values in each epoch or
    /// decode files, or come after one that does.
    pub fn depths(&self) -> [usize; 2] {
        let is_late = |function: &ScalarUDF| Epoch::is(function) || Epoch::is_random(function) || decodes(function);
        let layers: Vec<_> = self.layers().filter(|node| below(node).is_some()).collect();
        let late = layers.iter().rposition(|node| node.expressions().iter().any(|expr| calls(expr, is_late)));
        [layers.len(), late.map_or(0, |late| late + 1)]
    }

    /// What lies under this many of its projections.
    pub fn under(&self, depth: usize) -> Self {
        self.with_plan(self.layers().nth(depth).unwrap_or(&self.plan).clone())
    }

    /// Those projections.
    pub async fn projections(&self, depth: usize) -> Result<Projections> {
        fn over_nothing(node: LogicalPlan, depth: usize) -> Result<LogicalPlan> {
            match depth {
                0 => Ok(LogicalPlan::EmptyRelation(EmptyRelation {
                    produce_one_row: false,
                    schema: node.schema().clone(),
                })),
                _ => Ok(node.map_children(|input| over_nothing(input, depth - 1).map(Transformed::yes))?.data),
            }
        }
        let plan =
            self.with_plan(over_nothing(self.plan.clone(), depth)?).physical(&Settings::local(&self.state)).await?;
        let nodes = std::iter::successors(Some(&plan), |node| node.children().first().copied());
        let mut projections: Vec<_> = nodes.filter_map(|node| node.downcast_ref().cloned()).collect();
        projections.reverse();
        Ok(Projections(projections))
    }

    async fn physical(&self, state: &SessionState) -> Result<Plan> {
        state.query_planner().create_physical_plan(&self.plan, state).await
    }

    /// Of an optimized query: a plan for this process, whose rows come in the same order in every run.
    pub async fn in_one_order(&self) -> Result<Plan> {
        let mut state = Settings::local(&self.state);
        let plan = self.physical(&state).await?;
        if Flow::from_scan(&plan).is_some() {
            return Ok(plan);
        }
        state.config_mut().options_mut().execution.target_partitions = 1;
        in_one_order(self.physical(&state).await?)
    }

    /// Of an optimized query: its plan on the session's cluster, if there is one.
    pub async fn on_cluster(&self) -> Result<Option<Plan>> {
        let is_wanted = self.state.config().get_extension::<HasCluster>().is_some() && !self.calls_epoch();
        if is_wanted { self.physical(&self.state).await.map(Some) } else { Ok(None) }
    }
}
