//! Plans a session's queries for a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;

use super::connection::Scheduler;
use super::placement::{Distribute, PartitionOuterJoins, Reach};
use crate::Plan;
use crate::TensorTable;
use crate::plan::Settings;
use crate::plan::logical::with_shared_tensors;
use crate::plan::physical::{BuildOnFewerBytes, MultiplyPairs, SortLargeJoins};
use crate::repairs::RunLeftAfresh;

/// A scan has this many partitions for each core, so that a slow or lost executor holds up little. The number does not
/// grow with the store, and so neither does what an aggregate shuffles.
const RUNS_BY_CORE: usize = 4;

/// A smaller side of a join goes whole to every task, which spares the other side its shuffle.
const SHARED_SIDE_BYTES: usize = 64 << 20;

/// Makes a context send its queries to the scheduler at `url`, which must answer now.
pub async fn attach(context: SessionContext, url: &str, reach: Reach) -> Result<SessionContext> {
    let scheduler = Scheduler::parse(url)?;
    scheduler.connect().await?;
    let planner = Arc::new(ClusterPlanner { scheduler, reach });
    let mut state = context.into_state_builder().with_query_planner(planner).build();
    state.config_mut().set_extension(Arc::new(crate::plan::HasCluster));
    Ok(state.into())
}

#[derive(Debug)]
struct ClusterPlanner {
    scheduler: Scheduler,
    reach: Reach,
}

#[async_trait]
impl QueryPlanner for ClusterPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let planner = DefaultPhysicalPlanner::default();
        let is_wanted = Settings::of(session.config_options()).distribute && self.reaches(plan)?;
        let Some(state) = session.as_any().downcast_ref::<SessionState>().filter(|_| is_wanted) else {
            return planner.create_physical_plan(&*with_shared_tensors(plan, session, false)?, session).await;
        };
        match self.scheduler.connect().await? {
            (_, 0) => Err(self.scheduler.without_executors()),
            (_, cores) => {
                let plan = with_shared_tensors(plan, session, true)?;
                planner.create_physical_plan(&plan, &self.state_for(state.clone(), cores)).await
            }
        }
    }
}

impl ClusterPlanner {
    fn reaches(&self, plan: &LogicalPlan) -> Result<bool> {
        let search = plan.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let table = source_as_provider(&scan.source);
            let is_store = table.is_ok_and(|table| table.downcast_ref().is_some_and(TensorTable::is_in_files));
            Ok(if is_store { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        Ok(search == TreeNodeRecursion::Stop || self.reach == Reach::AllTables)
    }

    fn state_for(&self, mut state: SessionState, cores: usize) -> SessionState {
        let options = state.config_mut().options_mut();
        let partitions = options.execution.target_partitions.max(cores).max(2);
        options.execution.target_partitions = partitions;
        let optimizer = &mut options.optimizer;
        optimizer.hash_join_single_partition_threshold =
            optimizer.hash_join_single_partition_threshold.max(SHARED_SIDE_BYTES);
        // These need operators to share a process.
        optimizer.enable_round_robin_repartition = false;
        optimizer.enable_dynamic_filter_pushdown = false;
        optimizer.enable_join_dynamic_filter_pushdown = false;
        optimizer.enable_topk_dynamic_filter_pushdown = false;
        optimizer.enable_aggregate_dynamic_filter_pushdown = false;

        let mut rules = Vec::new();
        // What these add cannot travel, or goes by the memory of this process.
        let local = [MultiplyPairs.name(), RunLeftAfresh.name(), SortLargeJoins(0).name()];
        for rule in state.physical_optimizers().iter().filter(|rule| !local.contains(&rule.name())) {
            rules.push(rule.clone());
            if rule.name() == BuildOnFewerBytes.name() {
                rules.push(Arc::new(PartitionOuterJoins));
            }
        }
        let (scheduler, runs) = (self.scheduler.clone(), RUNS_BY_CORE * partitions);
        rules.push(Arc::new(Distribute { scheduler, reach: self.reach, runs }));
        SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build()
    }
}
