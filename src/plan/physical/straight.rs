//! Spares a plan that only computes columns or shared groups from one of our scans DataFusion's own rules, of which none
//! can improve it.

use std::sync::{Arc, LazyLock};

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::optimizer::{PhysicalOptimizer, PhysicalOptimizerContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::Plan;
use crate::store::ScanExec;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

#[derive(Debug)]
struct UnlessStraight(Rule);

/// Any rule that is not DataFusion's stays as it is, and so does the one that lets a query yield.
pub(crate) fn unless_straight(rule: Rule) -> Rule {
    static DEFAULTS: LazyLock<PhysicalOptimizer> = LazyLock::new(PhysicalOptimizer::new);
    let is_spared =
        DEFAULTS.rules.iter().any(|own| own.name() == rule.name()) && rule.name() != EnsureCooperative::new().name();
    if is_spared { Arc::new(UnlessStraight(rule)) } else { rule }
}

/// Whether a plan is projections of a scan, perhaps with one aggregate that shares its groups, and a sort of those.
pub(super) fn is_straight(plan: &Plan) -> bool {
    let below = without_projections(plan);
    let groups = below.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none());
    match groups.map_or(below, |sort| without_projections(sort.input())).downcast_ref::<AggregateExec>() {
        Some(groups) => without_projections(groups.input()).downcast_ref().is_some_and(ScanExec::is_whole),
        None => below.is::<ScanExec>(),
    }
}

fn without_projections(plan: &Plan) -> &Plan {
    if plan.is::<ProjectionExec>() || plan.is::<CooperativeExec>() {
        without_projections(plan.children()[0])
    } else {
        plan
    }
}

impl PhysicalOptimizerRule for UnlessStraight {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if is_straight(&plan) { Ok(plan) } else { self.0.optimize(plan, config) }
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        if is_straight(&plan) { Ok(plan) } else { self.0.optimize_with_context(plan, context) }
    }
}
