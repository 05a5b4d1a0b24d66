//! The table provider.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::bail;
use tensql_core::types::Region;

use super::col_cfg::ColCfg;
use super::filter::RowFilter;
use super::locate::{Found, Search};
use super::shard::{Origin, Shard};
use super::unify::{unify, widen};
use super::{Need, ReadOptions, ScanExec};
use crate::error::planning;
use crate::files::Format;
use crate::files::read::{Memory, Rows};
use crate::render::secrets::shown;

/// A table in which every list of numbers is a tensor, formatted as its `col_cfg` says.
///
/// Scans are streamed and parallel. Register it on a context on which [`register`](crate::register) was called.
pub struct TensorTable {
    name: String,
    schema: SchemaRef,
    shards: Vec<Arc<Shard>>,
}

impl TensorTable {
    /// Opens a `datasets` folder, or a file, folder or glob of Parquet, Arrow IPC, npy, npz, safetensors or JSONL, by its
    /// path or URL. Only metadata is read here, but all of a JSONL file, whose types are not stated.
    pub fn open(path: &str, options: &ReadOptions) -> Result<Self> {
        let open = || {
            let format = options.format.as_deref().map(Format::named).transpose()?;
            let rows = match options.rows.as_deref().map(str::to_ascii_lowercase).as_deref() {
                None | Some("first") => Rows::First,
                Some("whole") => Rows::Whole,
                Some(other) => bail!("the option 'rows' is 'first' or 'whole', not '{other}'"),
            };
            let col_cfg = options.col_cfg.as_deref().map(ColCfg::load).transpose()?.map(Arc::new);
            let shard = |Found { place, file, col_cfg }| {
                let origin = Origin::new(&place, &file, format, rows).map_err(|error| error.context(&place))?;
                Shard::open(place.to_string(), file, origin, col_cfg)
            };
            let found = Search { format, split: options.split.as_deref(), col_cfg }.run(path)?;
            Self::new(
                &shown(path),
                found.into_iter().map(shard).collect::<Result<_, _>>()?,
                options.row_index.as_deref(),
            )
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
            if options.format.is_some() || options.split.is_some() || options.rows.is_some() {
                bail!("{name}: the options 'format', 'split' and 'rows' apply only to files");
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
            let shard = Shard::new(name.to_owned(), Arc::new(Memory::new(schema, batches)), Arc::new(col_cfg))?;
            Self::new(name, vec![shard], options.row_index.as_deref())
        };
        build().map_err(planning)
    }

    pub(crate) fn is_in_files(&self) -> bool {
        self.shards[0].origin.is_some()
    }

    /// The same table, with only those fields of its structs that are needed.
    pub(crate) fn narrowed(&self, needs: &[Need]) -> Result<Self> {
        let row_index = self.schema.fields().get(self.shards[0].columns.len()).map(|field| field.name().as_str());
        let shards = self.shards.iter().map(|shard| shard.narrowed(needs)).collect::<Result<_, _>>();
        shards.and_then(|shards| Self::new(&self.name, shards, row_index)).map_err(planning)
    }

    /// The same table with one more column, `field`, which is a region of another. `None` unless every file reads it for
    /// less than the whole.
    pub(crate) fn with_region(&self, column: &str, region: &Region, field: FieldRef) -> Result<Option<Self>> {
        let (column, place, mut shards) = (self.schema.index_of(column)?, self.shards[0].columns.len(), Vec::new());
        if let Some((known, _)) = self.schema.fields().find(field.name()) {
            let is_it = self.shards[0].wanted.get(known).is_some_and(|wanted| wanted.region.is_some());
            return Ok(is_it.then(|| Self {
                name: self.name.clone(),
                schema: self.schema.clone(),
                shards: self.shards.clone(),
            }));
        }
        for shard in &self.shards {
            let Some(mut shard) = shard.with_region(column, region, field.name()).map_err(planning)? else {
                return Ok(None);
            };
            widen(&mut shard.columns[place], &field).map_err(planning)?;
            shards.push(Arc::new(shard));
        }
        let mut fields = self.schema.fields().to_vec();
        fields.insert(place, field);
        Ok(Some(Self { name: self.name.clone(), schema: Arc::new(Schema::new(fields)), shards }))
    }

    fn new(name: &str, mut shards: Vec<Shard>, row_index: Option<&str>) -> tensql_core::Result<Self> {
        unify(&mut shards)?;
        let mut fields: Vec<_> =
            shards[0].columns.iter().map(|column| column.field.as_ref().clone().with_nullable(true)).collect();
        if let Some(index) = row_index {
            if fields.iter().any(|field| field.name() == index) {
                bail!("{name}: the row_index '{index}' is already the name of a column");
            }
            fields.push(Field::new(index, DataType::Int64, false));
        }
        Ok(Self {
            name: name.to_owned(),
            schema: Arc::new(Schema::new(fields)),
            shards: shards.into_iter().map(Arc::new).collect(),
        })
    }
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

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if RowFilter::can_apply(filter, &self.schema) { Inexact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut scan =
            ScanExec::new(&self.name, &self.shards, &self.schema, projection, limit, state.config_options())?;
        scan.filter = RowFilter::new(filters, &scan.schema(), state)?.map(Arc::new);
        Ok(Arc::new(scan))
    }
}
