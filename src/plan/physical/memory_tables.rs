//! Reads DataFusion's in-memory tables with our scan, for its order and for the batch sizes of tensors.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::{DataSourceExec, MemorySourceConfig};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use tensql_core::types::ColumnType;

use crate::Plan;
use crate::store::ScanExec;

#[derive(Debug)]
pub(crate) struct AdoptMemoryTables;

impl PhysicalOptimizerRule for AdoptMemoryTables {
    fn name(&self) -> &str {
        "adopt_memory_tables"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let adopted = plan.transform_up(|node| {
            let source = node
                .downcast_ref::<DataSourceExec>()
                .and_then(|exec| exec.data_source().downcast_ref::<MemorySourceConfig>());
            let Some(source) = source.filter(|source| source.sort_information().is_empty()) else {
                return Ok(Transformed::no(node));
            };
            let is_one_batch = source.partitions().iter().flatten().nth(1).is_none();
            if is_one_batch && !ColumnType::occurs_among(source.original_schema().fields()) {
                return Ok(Transformed::no(node));
            }
            let scan = ScanExec::of_batches(
                source.original_schema(),
                source.partitions().concat(),
                source.projection().as_ref(),
                node.fetch(),
                config,
            )?;
            Ok(Transformed::yes(Arc::new(scan)))
        })?;
        Ok(adopted.data)
    }
}
