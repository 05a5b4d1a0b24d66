//! `INSERT INTO` one of DataFusion's own tables of local files, which would keep the rows from before a failure.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, Expr, TableType, WriteOp};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use url::Url;

use super::output::refusing_null_keys;
use crate::Plan;
use crate::error::running;
use crate::files::write::{Folder, Mode};

/// The same statement, whose files are written aside and then moved into the table's folder together.
pub(super) fn staged(statement: &DmlStatement) -> Option<DmlStatement> {
    let provider = source_as_provider(&statement.target).ok()?;
    let table =
        provider.downcast_ref::<ListingTable>().filter(|_| statement.op == WriteOp::Insert(InsertOp::Append))?;
    let url = table.table_paths().first().filter(|url| url.scheme() == "file" && url.is_collection())?;
    let staged = Staged { table: Arc::new(table.clone()), path: url.get_url().to_file_path().ok()? };
    Some(DmlStatement { target: provider_as_source(Arc::new(staged)), ..statement.clone() })
}

#[derive(Debug, Clone)]
struct Staged {
    table: Arc<ListingTable>,
    path: PathBuf,
}

fn writer_of(plan: &Plan) -> Result<&DataSinkExec> {
    plan.downcast_ref().ok_or_else(|| internal_datafusion_err!("INSERT has no sink"))
}

#[async_trait]
impl TableProvider for Staged {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        plan_err!("an output cannot be read")
    }

    async fn insert_into(&self, session: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        let state = session.as_any().downcast_ref::<SessionState>().cloned();
        let mut state = state.ok_or_else(|| internal_datafusion_err!("INSERT needs a SessionState"))?;
        // One file can be moved in even where the folder cannot be exchanged.
        state.config_mut().options_mut().set("datafusion.execution.minimum_parallel_output_files", "1")?;
        let order = writer_of(&self.table.insert_into(session, input.clone(), operation).await?)?.sort_order().clone();
        let sink = Sink { staged: self.clone(), schema: self.schema(), input: input.clone(), state };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)))
    }
}

struct Sink {
    staged: Staged,
    schema: SchemaRef,
    /// It only gives DataFusion's writer its schema.
    input: Plan,
    state: SessionState,
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.staged.path.display())
    }
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let (Staged { table, path }, options) = (&self.staged, self.staged.table.options());
        let failed = |error: tensql_core::Error| running(error.context(path.display()));
        let folder = Folder::unchecked(path, Mode::Append, &options.format.get_ext()).map_err(failed)?;
        let url =
            Url::from_directory_path(folder.path()).map_err(|()| internal_datafusion_err!("a stage is absolute"))?;
        let keys = Vec::from_iter(options.table_partition_cols.iter().map(|(name, _)| name.clone()));
        let stored = table.schema().project(&Vec::from_iter(0..self.schema.fields().len() - keys.len()))?;
        let aside = ListingTableConfig::new(ListingTableUrl::parse(url)?).with_listing_options(options.clone());
        let aside = ListingTable::try_new(aside.with_schema(stored.into()))?;
        let plan = aside.insert_into(&self.state, self.input.clone(), InsertOp::Append).await?;
        let rows =
            writer_of(&plan)?.sink().write_all(refusing_null_keys(batches, keys), &self.state.task_ctx()).await?;
        folder.commit().map(|_| rows).map_err(failed)
    }
}
