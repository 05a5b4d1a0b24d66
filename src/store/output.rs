//! The table that `COPY` inserts into, which has its rows written aside and then puts them in place.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{exec_err, internal_datafusion_err, plan_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt};
use url::Url;

use super::neighbours::{check_addition, check_is_flat, check_settings};
use crate::error::running;
use crate::files::Format;
use crate::files::write::{Folder, Keys, Mode, Stage, Target, Upload, Writer};

#[derive(Debug, Clone)]
pub(super) enum Encoder {
    Ours(Box<Target>, Option<Keys>),
    /// The statement over no rows, for the options that only DataFusion's writers have.
    DataFusion(CopyTo),
}

#[derive(Debug, Clone)]
pub(super) struct Output {
    /// With an upload, it is only for messages.
    pub path: PathBuf,
    pub upload: Option<Upload>,
    pub schema: SchemaRef,
    pub extension: String,
    /// `None` if the path is that of one file or store.
    pub folder: Option<Mode>,
    pub encoder: Encoder,
}

#[async_trait]
impl TableProvider for Output {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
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
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref::<SessionState>().cloned();
        let state = state.ok_or_else(|| internal_datafusion_err!("COPY needs a SessionState"))?;
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(Sink { output: self.clone(), state }), None)))
    }
}

struct Sink {
    output: Output,
    state: SessionState,
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let format = match &self.output.encoder {
            Encoder::Ours(target, _) => target.format.title(),
            Encoder::DataFusion(_) => &self.output.extension,
        };
        write!(f, "{} ({format})", self.output.path.display())
    }
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Sink {
    fn failed(&self, error: tensql_core::Error) -> DataFusionError {
        running(error.context(self.output.path.display()))
    }

    async fn write(&self, mut writer: Box<dyn Writer>, mut batches: SendableRecordBatchStream) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).map_err(|error| self.failed(error))?;
            rows += batch.num_rows() as u64;
        }
        writer.finish().map_err(|error| self.failed(error))?;
        Ok(rows)
    }

    /// Hands the rows to the writer that DataFusion would use for `statement`, were its path this one.
    async fn delegate(
        &self,
        statement: &CopyTo,
        path: &Path,
        batches: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let is_file = self.output.folder.is_none();
        let url = if is_file { Url::from_file_path(path) } else { Url::from_directory_path(path) };
        let url = url.map_err(|()| internal_datafusion_err!("{} is not absolute", path.display()))?;
        let keys = statement.partition_by.clone();
        let mut statement = CopyTo { output_url: url.into(), ..statement.clone() };
        statement.options.insert("single_file_output".to_owned(), is_file.to_string());
        let plan =
            DefaultPhysicalPlanner::default().create_physical_plan(&LogicalPlan::Copy(statement), &self.state).await?;
        let writer = plan.downcast_ref::<DataSinkExec>().ok_or_else(|| internal_datafusion_err!("COPY has no sink"))?;
        writer.sink().write_all(refusing_null_keys(batches, keys), context).await
    }
}

/// DataFusion would write such a row to the partition of 0, false or empty text.
pub(super) fn refusing_null_keys(batches: SendableRecordBatchStream, keys: Vec<String>) -> SendableRecordBatchStream {
    let schema = batches.schema();
    let checked = batches.map(move |batch| {
        let batch = batch?;
        match keys.iter().find(|key| batch.column_by_name(key).is_some_and(|column| column.logical_null_count() > 0)) {
            Some(key) => exec_err!("column '{key}' of PARTITIONED BY has a null; give it a value with coalesce"),
            None => Ok(batch),
        }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, checked))
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.output.schema
    }

    async fn write_all(&self, batches: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let (Output { path, upload, extension, folder, .. }, failed) = (&self.output, |error| self.failed(error));
        let Some(upload) = upload else { return self.save(path, batches, context).await };
        upload.check().map_err(failed)?;
        let scratch = tempfile::tempdir()?;
        let copy = scratch.path().join("new");
        let rows = self.save(&copy, batches, context).await?;
        upload.send(&copy, folder.map(|_| extension.as_str())).map(|()| rows).map_err(failed)
    }
}

impl Sink {
    async fn save(&self, path: &Path, batches: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let (Output { extension, folder, encoder, .. }, failed) = (&self.output, |error| self.failed(error));
        let is_appended = *folder == Some(Mode::Append);
        let folder = folder.map(|mode| Folder::new(path, mode, extension)).transpose().map_err(failed)?;
        if !matches!(encoder, Encoder::Ours(target, _) if target.format == Format::Datasets) {
            check_settings(path, folder.is_some(), &self.output.schema).map_err(failed)?;
        }
        if is_appended {
            check_is_flat(path).map_err(failed)?;
        }
        let rows = match encoder {
            Encoder::Ours(target, keys) => {
                let writer = match &folder {
                    Some(folder) => target.open_in(folder, keys.as_ref()),
                    None => Target { path: path.to_owned(), ..Target::clone(target) }.open(),
                };
                self.write(writer.map_err(failed)?, batches).await?
            }
            Encoder::DataFusion(statement) => {
                let Some(folder) = &folder else {
                    let file = Stage::for_file(path).map_err(failed)?;
                    let rows = self.delegate(statement, file.path(), batches, context).await?;
                    return file.commit().map(|()| rows).map_err(failed);
                };
                self.delegate(statement, folder.path(), batches, context).await?
            }
        };
        if let Some(folder) = folder.as_ref().filter(|_| is_appended) {
            check_addition(path, folder.path()).map_err(failed)?;
        }
        folder.map(Folder::commit).transpose().map_err(failed)?;
        Ok(rows)
    }
}
