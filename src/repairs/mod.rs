//! Faults of DataFusion that would give a wrong answer or none, each mended or refused in a file of its own.
//!
//! A file starts with a query that shows its fault, the upstream report, and when it can go.

mod aggregates;
pub(crate) mod captured_names;
mod cast_parameters;
mod changed_files;
pub(crate) mod column_numbers;
mod computed_lists;
mod date_bins;
mod dropped_keys;
mod eager_conditions;
mod early_projections;
mod empty_subqueries;
mod endless_joins;
mod false_constants;
mod fences;
mod filters_by_name;
mod forget;
pub(crate) mod fractional_bits;
pub(crate) mod hours_of_dates;
pub(crate) mod ignored_clauses;
mod integer_overflow;
mod integer_sums;
mod interval_lengths;
pub(crate) mod interval_products;
mod limited_groups;
mod lost_conditions;
mod merged_conditions;
mod merged_lists;
mod mirrored_tests;
mod model_dates;
mod moved_fields;
mod moved_keys;
mod null_keys;
mod null_peers;
mod nullable_groups;
mod padded_constants;
mod parquet_tables;
mod percentiles;
mod plans;
mod printed_constants;
pub(crate) mod refused_negations;
mod repeated_projections;
pub(crate) mod repeated_sort_keys;
mod running_extremes;
mod set_operations;
mod shared_assignments;
mod shared_spills;
mod short_times;
mod signed_zeros;
mod sliced_lists;
mod sliding_frames;
mod sorted_groups;
mod sorted_limits;
mod sorted_offsets;
mod spilled_loops;
mod starved_merges;
mod subqueries;
mod sunk_filters;
pub(crate) mod syntax;
mod twice_ordered;
mod union_names;
mod unnested_keys;
mod unused_unnests;
pub(crate) mod using_joins;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;

#[cfg(feature = "cluster")]
pub(crate) use self::{
    aggregates::Repair,
    aggregates::Repaired,
    date_bins::DateBin,
    forget::Forget,
    forget::ForgetExec,
    integer_overflow::Checked,
    interval_lengths::IntervalLength,
    model_dates::CalendarPart,
    printed_constants::{UnprintConstants, Unprinted},
    spilled_loops::RunLeftAfresh,
};
pub(crate) use changed_files::{forget_listings, no_caches};
use fences::Fenced;
use forget::ForgetBelow;
pub(crate) use integer_overflow::with_checks;
use plans::{NodeRule, PlanRule, Rewritten};
pub(crate) use plans::{change_exprs, columns, has_expr, named_as, project, visible_columns};
pub(crate) use shared_spills::spill_files;
pub(crate) use starved_merges::with_room_for_merges;
pub(crate) use subqueries::references;

/// Puts the repairs before, among and after the rules that `state` has.
pub(crate) fn install(state: &mut SessionStateBuilder) {
    for function in state.scalar_functions().iter_mut().flatten() {
        if *function == datafusion::functions::datetime::date_bin() {
            *function = date_bins::DateBin::udf();
        }
    }

    let options = state.config().get_or_insert_default().options_mut();
    nullable_groups::repair(options);
    shared_spills::repair(options);

    let forget_keys = || Arc::new(PlanRule("forget_unnested_keys", unnested_keys::forget_keys));
    let analyzer = &mut state.analyzer().get_or_insert_default().rules;
    analyzer.insert(0, Arc::new(PlanRule("refuse_doubtful_plans", refuse_doubtful)));
    analyzer.insert(1, Arc::new(PlanRule("pad_empty_subqueries", empty_subqueries::repair)));
    analyzer.push(forget_keys());

    let rules = &mut state.optimizer().get_or_insert_default().rules;
    let mut repaired: Vec<Arc<dyn OptimizerRule + Send + Sync>> = vec![
        Arc::new(NodeRule("refuse_missing_files", |node, _| changed_files::refuse_missing(node))),
        Arc::new(NodeRule("count_set_operations", set_operations::count_copies)),
        Arc::new(NodeRule("subqueries_to_joins", subqueries::to_joins)),
        Arc::new(NodeRule("repair_functions", |node, _| {
            let node = union_names::repair(node)?.transform_data(merged_lists::repair)?;
            let node = node.transform_data(sliding_frames::repair)?.transform_data(percentiles::repair)?;
            let node = node.transform_data(date_bins::repair)?.transform_data(sliced_lists::repair)?;
            let node = node.transform_data(interval_lengths::repair)?.transform_data(short_times::repair)?;
            node.transform_data(model_dates::repair)?.transform_data(signed_zeros::in_expressions)
        })),
        Arc::new(NodeRule("check_integers", |node, _| {
            integer_overflow::repair(node)?.transform_data(integer_sums::repair)
        })),
        Arc::new(NodeRule("forget_window_orders", |node, _| running_extremes::repair(node))),
    ];
    for rule in rules.drain(..).filter(|rule| !moved_fields::RULES.contains(&rule.name())) {
        if unnested_keys::TRUSTING.contains(&rule.name()) {
            repaired.push(forget_keys());
        }
        if rule.name() == null_keys::REORDERS {
            repaired.push(Arc::new(NodeRule("keys_as_conditions", |node, _| {
                null_keys::as_conditions(node).transform_data(|node| Ok(dropped_keys::as_conditions(node)))
            })));
        }
        if rule.name() == repeated_projections::RULE {
            repaired.push(Arc::new(NodeRule("keep_projections_apart", repeated_projections::keep_apart)));
        }
        repaired.push(match rule.name() {
            sunk_filters::RULE => Arc::new(sunk_filters::Held(rule)),
            shared_assignments::RULE => Arc::new(shared_assignments::NotInChanges(rule)),
            null_keys::FINDS_KEYS => null_keys::find_keys(),
            _ => rule,
        });
    }
    repaired.push(Arc::new(NodeRule("repair_lists", |node, _| {
        computed_lists::repair(node)?.transform_data(twice_ordered::repair)
    })));
    repaired.push(null_keys::find_keys());
    repaired.push(Arc::new(NodeRule("repair_keys", |node, config| {
        set_operations::mark_as_seen(node, config)?.transform_data(signed_zeros::in_keys)
    })));
    repaired.push(Arc::new(NodeRule("keep_sorts_under_offsets", |node, _| sorted_offsets::repair(node))));
    repaired.push(forget_keys());
    repaired.push(Arc::new(unused_unnests::PruneUnbatch));
    repaired.push(Arc::new(PlanRule("refuse_cast_parameters", cast_parameters::refuse)));
    repaired.push(Arc::new(PlanRule("keep_conditions", lost_conditions::repair)));
    *rules = repaired;

    let physical = &mut state.physical_optimizers().get_or_insert_default().rules;
    physical.retain(|rule| rule.name() != limited_groups::RULE);
    for rule in physical.iter_mut() {
        *rule = early_projections::stopped_at_filters(rule.clone());
        let needs_fence = match rule.name() {
            name if name == ProjectionPushdown::new().name() => merged_conditions::needs_fence,
            sorted_limits::RULE => sorted_limits::needs_fence,
            name if filters_by_name::RULES.contains(&name) => filters_by_name::needs_fence,
            _ => continue,
        };
        *rule = Arc::new(Fenced { rule: rule.clone(), needs_fence });
    }
    physical.insert(0, Arc::new(parquet_tables::DistrustFloatBounds));
    physical.insert(1, Arc::new(padded_constants::HidePaddedConstants));
    physical.insert(2, Arc::new(moved_keys::ForgetKeys));
    physical.insert(3, Arc::new(ForgetBelow("forget_sorted_structs", sorted_groups::compares_structs)));
    physical.insert(4, Arc::new(ForgetBelow("forget_false_constants", false_constants::misleads)));
    physical.push(Arc::new(null_peers::AwaitNullPeers));
    physical.push(Arc::new(changed_files::WatchFiles));
    physical.push(Arc::new(eager_conditions::TestInTurn));
}

/// The repairs that come after the rules for tensors, which would not know what they add.
pub(crate) fn last_physical_rules() -> [Arc<dyn PhysicalOptimizerRule + Send + Sync>; 3] {
    [
        Arc::new(printed_constants::UnprintConstants),
        Arc::new(endless_joins::YieldAfterJoins),
        Arc::new(spilled_loops::RunLeftAfresh),
    ]
}

/// Mends a statement or a table that has just been planned, before more SQL is planned on top of it.
pub(crate) fn after_planning(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(using_joins::drop_mock_joins(plan)?.transform_data(unnested_keys::forget_keys)?.data)
}

/// Stops the plans that were made without [`after_planning`], and may be wrong already.
fn refuse_doubtful(plan: LogicalPlan) -> Rewritten {
    let plan = using_joins::drop_mock_joins(plan)?;
    using_joins::refuse_unmerged_keys(&plan.data)?;
    captured_names::refuse_unspelt(&plan.data)?;
    plan.data.apply_with_subqueries(|node| {
        unnested_keys::refuse_widened_groups(node).map(|()| TreeNodeRecursion::Continue)
    })?;
    Ok(plan)
}
