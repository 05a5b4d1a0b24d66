//! Puts tensql into a DataFusion context.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::variable::VarType;
use tensql_core::kernels::Isa;

use super::memory_limit;
use super::tables::make_replaceable;
use crate::error::planning;
use crate::functions::opaque::OpaqueVariable;
use crate::functions::udaf::aggregate_udf;
use crate::functions::udf::scalar_udf;
use crate::functions::{Epoch, Internal};
use crate::memory::Memory;
use crate::plan::Settings;
use crate::plan::logical::{Finish, Prepare, SharingPlanner};
use crate::plan::physical::{
    AdoptMemoryTables, BuildOnFewerBytes, CopyInsertedRows, KeepOrder, MultiplyPairs, ShareGroups, SizeBatches,
    SortLargeJoins, SortLargeRows, UnnestNumbers, WidenBatches, room_for_shared_groups, unless_straight,
};
use crate::repairs;
use crate::sql::{FindTable, Relations, TensorSyntax};
use crate::store::{CopyAtomically, ReadTensors, StoredAsTensors, format_names};

/// Adds tensql's functions, `read_tensors`, `unbatch`, `STORED AS TENSORS`, writers, rules and settings to a context.
///
/// Tables and functions that the context has stay as they are, but DataFusion's known wrong answers are repaired. It
/// turns `datafusion.execution.parquet.skip_metadata` off. Calling it again changes nothing.
pub fn register(context: &SessionContext) -> Result<()> {
    Isa::chosen().map_err(planning)?;
    let mut state = context.state();
    if state.analyzer().rules.iter().any(|rule| rule.name() == Prepare.name()) {
        return Ok(());
    }
    // By default DataFusion's own Parquet reader drops field metadata, which would turn tensors into flat lists.
    state.config_mut().options_mut().execution.parquet.skip_metadata = false;
    state.table_options_mut().parquet.global.skip_metadata = false;
    if state.config_options().extensions.get::<Settings>().is_none() {
        state.config_mut().options_mut().extensions.insert(Settings::default());
    }
    let (planner, limit) = (Arc::new(SharingPlanner(state.query_planner().clone())), memory_limit(context));
    let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(context.session_id());
    for op in tensql_core::ops::all() {
        if op.is_aggregate() {
            builder.aggregate_functions().get_or_insert_default().push(Arc::new(aggregate_udf(op)));
        } else {
            builder.scalar_functions().get_or_insert_default().push(Arc::new(scalar_udf(op)));
        }
    }
    builder.scalar_functions().get_or_insert_default().push(Arc::new(Epoch(0).into()));
    builder.file_formats().get_or_insert_default().extend(format_names());
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(TensorSyntax));
    builder.relation_planners().get_or_insert_default().push(Arc::new(Relations));
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(Prepare));
    builder.analyzer().get_or_insert_default().rules.push(Arc::new(Finish));
    builder.physical_optimizers().get_or_insert_default().rules.insert(0, Arc::new(AdoptMemoryTables));
    repairs::install(&mut builder);
    repairs::forget_listings(&context.runtime_env().cache_manager);
    let physical = &mut builder.physical_optimizers().get_or_insert_default().rules;
    *physical = physical.drain(..).map(unless_straight).collect();
    physical.insert(0, Arc::new(MultiplyPairs));
    if let Some(place) = physical.iter().position(|rule| rule.name() == JoinSelection::new().name()) {
        physical.insert(place + 1, Arc::new(BuildOnFewerBytes));
        physical.splice(place..place, limit.map(|bytes| Arc::new(SortLargeJoins(bytes)) as _));
    }
    physical.push(Arc::new(KeepOrder));
    physical.push(Arc::new(SizeBatches));
    if room_for_shared_groups(&*context.runtime_env().memory_pool).is_some() {
        physical.insert(0, Arc::new(ShareGroups { is_early: true }));
        physical.push(Arc::new(ShareGroups { is_early: false }));
    }
    physical.push(Arc::new(WidenBatches));
    physical.push(Arc::new(UnnestNumbers));
    physical.extend(repairs::last_physical_rules());
    physical.push(Arc::new(CopyInsertedRows));
    let state = builder
        .with_query_planner(planner)
        .with_optimizer_rule(Arc::new(CopyAtomically { runtime: context.runtime_env(), recoded: Internal::recoded }))
        .with_table_factory("TENSORS".to_owned(), Arc::new(StoredAsTensors))
        .build();
    *context.state_ref().write() = state;
    context.register_udtf("read_tensors", Arc::new(ReadTensors));
    context.register_udtf(FindTable::NAME, Arc::new(FindTable));
    Ok(())
}

/// The context of the command line and of Python. Without a limit of its own, it has most of the machine's memory.
pub fn new_context(threads: Option<usize>, memory_limit: Option<usize>) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true);
    if let Some(threads) = threads {
        config = config.with_target_partitions(threads);
    }
    let limit = memory_limit.or_else(|| Some(Memory::now()?.default_limit()));
    let threads = config.target_partitions();
    let runs = limit.map_or(0, |bytes| SortLargeRows(bytes).runs(threads));
    let mut runtime = RuntimeEnvBuilder::new()
        .with_cache_manager(repairs::no_caches())
        .with_disk_manager_builder(repairs::spill_files()?.with_max_spill_merge_fan_in(runs));
    if let Some(bytes) = memory_limit {
        // Each partition of a sort sets this much aside, which by default a small limit does not have.
        let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserved = (bytes / 32).min(*reserved);
        runtime = runtime.with_memory_pool(repairs::with_room_for_merges(FairSpillPool::new(bytes), threads));
    } else if let Some(bytes) = limit {
        // Equal shares would have an operator spill while most of the machine is free.
        runtime = runtime.with_memory_pool(repairs::with_room_for_merges(GreedyMemoryPool::new(bytes), threads));
    }
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    make_replaceable(&context, None)?;
    register(&context)?;
    context.register_variable(VarType::System, Arc::new(OpaqueVariable));
    let Some(bytes) = super::memory_limit(&context) else { return Ok(context) };
    Ok(context.into_state_builder().with_physical_optimizer_rule(Arc::new(SortLargeRows(bytes))).build().into())
}

/// The threads that run queries.
pub fn runtime_builder(threads: Option<usize>) -> tokio::runtime::Builder {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = threads {
        builder.worker_threads(threads);
    }
    builder.thread_name("tensql").enable_all();
    builder
}
