//! The table provider.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::bail;
use tensql_core::types::describe;

use super::col_cfg::ColCfg;
use super::locate::{Format, locate, open_file};
use super::memory::Memory;
use super::shard::{Reader, Shard};
use super::{ReadOptions, ScanExec, format};
use crate::error::planning;

/// A table in which every list of numbers is a tensor, formatted as its `col_cfg` says.
///
/// Scans are streamed and parallel. Register it on a context on which [`register`](crate::register) was called.
pub struct TensorTable {
    name: String,
    schema: SchemaRef,
    shards: Vec<Arc<Shard>>,
}

impl TensorTable {
    /// Opens a `datasets` folder, or a file, folder or glob of Parquet or Arrow IPC. Only metadata is read here.
    pub fn open(path: &str, options: &ReadOptions) -> Result<Self> {
        let open = || {
            let format = options.format.as_deref().map(Format::named).transpose()?;
            let location = locate(path, format, options).map_err(|error| error.context(path))?;
            let col_cfg = match (&options.col_cfg, &location.col_cfg) {
                (Some(given), _) => ColCfg::load(given)?,
                (None, Some(file)) => ColCfg::read(file)?,
                (None, None) => ColCfg::default(),
            };
            let shard = |file: &std::path::PathBuf| {
                let reader = open_file(file, format).map_err(|error| error.context(file.display()))?;
                shard(file.display().to_string(), reader, &col_cfg)
            };
            Self::new(path, location.files.iter().map(shard).collect::<Result<_, _>>()?, options)
        };
        open().map_err(planning)
    }

    /// A table over batches in memory, which are not copied. Messages about it use `name`.
    pub fn from_batches(
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let build = || {
            if options.format.is_some() || options.split.is_some() {
                bail!("{name}: the options 'format' and 'split' apply only to files");
            }
            if batches.iter().any(|batch| {
                !batch
                    .columns()
                    .iter()
                    .map(|column| column.data_type())
                    .eq(schema.fields().iter().map(|field| field.data_type()))
            }) {
                bail!("{name}: a batch does not have the table's columns");
            }
            let col_cfg = options.col_cfg.as_deref().map(ColCfg::load).transpose()?.unwrap_or_default();
            Self::new(name, vec![shard(name.to_owned(), Arc::new(Memory::new(schema, batches)), &col_cfg)?], options)
        };
        build().map_err(planning)
    }

    fn new(name: &str, shards: Vec<Arc<Shard>>, options: &ReadOptions) -> tensql_core::Result<Self> {
        let mut fields: Vec<_> =
            shards[0].columns.iter().map(|column| column.field.as_ref().clone().with_nullable(true)).collect();
        for shard in &shards[1..] {
            check_alike(&shards[0], shard)?;
        }
        if let Some(index) = &options.row_index {
            if fields.iter().any(|field| field.name() == index) {
                bail!("{name}: the row_index '{index}' is already the name of a column");
            }
            fields.push(Field::new(index, DataType::Int64, false));
        }
        Ok(Self { name: name.to_owned(), schema: Arc::new(Schema::new(fields)), shards })
    }
}

fn shard(name: String, reader: Arc<dyn Reader>, col_cfg: &ColCfg) -> tensql_core::Result<Arc<Shard>> {
    let columns = format::plan(&reader.schema(), col_cfg).map_err(|error| error.context(&name))?;
    Ok(Arc::new(Shard { name, reader, columns }))
}

fn check_alike(first: &Shard, other: &Shard) -> tensql_core::Result<()> {
    let names =
        |shard: &Shard| shard.columns.iter().map(|column| column.field.name().as_str()).collect::<Vec<_>>().join(", ");
    if !first
        .columns
        .iter()
        .map(|column| column.field.name())
        .eq(other.columns.iter().map(|column| column.field.name()))
    {
        bail!("{} has the columns {}, but {} has {}", first.name, names(first), other.name, names(other));
    }
    for (ours, theirs) in first.columns.iter().zip(&other.columns).map(|(ours, theirs)| (&ours.field, &theirs.field)) {
        if ours.data_type() != theirs.data_type() {
            let [this, that] = if describe(ours) == describe(theirs) {
                [ours, theirs].map(|field| field.data_type().to_string())
            } else {
                [describe(ours), describe(theirs)]
            };
            bail!("column '{}' is {this} in {}, but {that} in {}", ours.name(), first.name, other.name);
        }
    }
    Ok(())
}

impl fmt::Debug for TensorTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TensorTable").field(&self.name).finish()
    }
}

#[async_trait]
impl TableProvider for TensorTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(ScanExec::new(&self.name, &self.shards, &self.schema, projection, limit, state.config_options())?))
    }
}
