//! Files on disk that change while one of DataFusion's own readers has them, as in `STORED AS CSV`.
//!
//! - Shown by: writing over such a table's file during a query, which gives some old rows and some new ones. Each part
//!   of a file is read on its own, and never compared with what was listed.
//! - Upstream: <https://github.com/apache/datafusion/issues/18211>
//! - It can go when DataFusion's reads are conditional. Those of version 56.1 are not.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::config::ConfigOptions;
use datafusion::common::exec_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::memory::DataSourceExec;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{CacheManager, CacheManagerConfig};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, stream};
use object_store::ObjectMeta;

use super::plans::Rewritten;
use crate::Plan;

/// After each batch, this many of a table's files are looked at, in turn. At the end, all are.
const FILES_PER_BATCH: usize = 16;

/// By default a table's listing is kept for good, and a file's metadata while its size and time are the same.
pub(crate) fn no_caches() -> CacheManagerConfig {
    CacheManagerConfig::default()
        .with_list_files_cache_limit(0)
        .with_metadata_cache_limit(0)
        .with_file_statistics_cache_limit(0)
}

/// The same for the listings of a program's own context, unless it has given them a time to live.
pub(crate) fn forget_listings(caches: &CacheManager) {
    if let Some(listings) = caches.get_list_files_cache().filter(|listings| listings.cache_ttl().is_none()) {
        listings.update_cache_limit(0);
    }
}

/// DataFusion takes a table whose file is gone for empty.
pub(super) fn refuse_missing(node: LogicalPlan) -> Rewritten {
    if let LogicalPlan::TableScan(scan) = &node
        && let Ok(provider) = source_as_provider(&scan.source)
        && let Some(table) = provider.downcast_ref::<ListingTable>()
    {
        for url in table.table_paths().iter().filter(|url| url.scheme() == "file" && !url.is_collection()) {
            let path = format!("/{}", url.prefix());
            if !std::path::Path::new(&path).exists() {
                return exec_err!("{path}: the file of table '{}' is not there", scan.table_name);
            }
        }
    }
    Ok(Transformed::no(node))
}

/// It must come after the rules that push anything into a scan.
#[derive(Debug)]
pub(super) struct WatchFiles;

impl PhysicalOptimizerRule for WatchFiles {
    fn name(&self) -> &str {
        "watch_files"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let watched = plan.transform_up(|node| {
            let scan = node
                .downcast_ref()
                .and_then(|scan: &DataSourceExec| scan.data_source().downcast_ref::<FileScanConfig>());
            let Some(scan) = scan.filter(|scan| scan.object_store_url == ObjectStoreUrl::local_filesystem()) else {
                return Ok(Transformed::no(node));
            };
            let files = scan.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.object_meta.clone());
            Ok(Transformed::yes(Arc::new(WatchExec { files: files.collect(), input: node.clone() }) as Plan))
        })?;
        Ok(watched.data)
    }
}

fn check(listed: &ObjectMeta) -> Result<()> {
    let path = format!("/{}", listed.location);
    let now = std::fs::metadata(&path).and_then(|now| Ok((now.len(), DateTime::<Utc>::from(now.modified()?))));
    if now.ok() != Some((listed.size, listed.last_modified)) {
        return exec_err!("{path}: the file has changed during the query");
    }
    Ok(())
}

#[derive(Debug)]
struct WatchExec {
    input: Plan,
    files: Arc<[ObjectMeta]>,
}

impl DisplayAs for WatchExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for WatchExec {
    fn name(&self) -> &str {
        "WatchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), files: self.files.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batches, files) = (self.input.execute(partition, context)?, self.files.clone());
        let checked = batches.map(Some).chain(stream::iter([None])).enumerate().filter_map(move |(number, batch)| {
            let (first, count) = match batch {
                Some(Ok(_)) => (number * FILES_PER_BATCH, FILES_PER_BATCH.min(files.len())),
                // A change is the likely cause of an error too.
                _ => (0, files.len()),
            };
            let unchanged = (first..first + count).try_for_each(|file| check(&files[file % files.len()]));
            std::future::ready(unchanged.err().map(Err).or(batch))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), checked)))
    }
}
