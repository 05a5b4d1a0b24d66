//! The table that `COPY` inserts into, which hands its rows to a writer.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::TryStreamExt;

use crate::error::running;
use crate::files::write::Target;

#[derive(Debug)]
pub(super) struct Output(pub Arc<Target>);

#[async_trait]
impl TableProvider for Output {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("an output cannot be read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(Self(self.0.clone())), None)))
    }
}

impl DisplayAs for Output {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.0.path.display(), self.0.format.title())
    }
}

#[async_trait]
impl DataSink for Output {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    async fn write_all(&self, mut batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let failed = |error: tensql_core::Error| running(error.context(self.0.path.display()));
        let (mut writer, mut rows) = (self.0.open().map_err(failed)?, 0);
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).map_err(failed)?;
            rows += batch.num_rows() as u64;
        }
        writer.finish().map_err(failed)?;
        Ok(rows)
    }
}
