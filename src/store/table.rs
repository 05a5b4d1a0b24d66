//! The table provider.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tensql_core::bail;
use tensql_core::types::Region;

use super::append::{Form, Insert, ZarrInsert};
use super::col_cfg::ColCfg;
use super::columns::check_names;
use super::filter::RowFilter;
use super::locate::{Home, Search, Store};
use super::shard::Shard;
use super::unify::{unify, widen};
use super::zipped::{Keyed, zipped};
use super::{Need, ReadOptions, ScanExec, morsels, opening, provenance};
use crate::error::planning;
use crate::files::grid::CALENDAR_KEY;
use crate::files::grid::attributes::{self, Notes};
use crate::files::hive::KeyType;
use crate::files::read::Memory;
use crate::files::write::Description;
use crate::render::secrets::shown;

/// A table in which every list of numbers is a tensor, formatted as its `col_cfg` says.
///
/// Scans are streamed and parallel. Register it on a context on which [`register`](crate::register) was called.
pub struct TensorTable {
    name: String,
    schema: SchemaRef,
    shards: Shards,
    about: Arc<About>,
}

#[derive(Default)]
struct About {
    description: Description,
    home: Option<Home>,
    key_types: Vec<KeyType>,
    /// The attributes on which its files agree.
    notes: Arc<Notes>,
}

/// A table's files, to which `INSERT` adds. There is at least one.
#[derive(Clone)]
pub(super) struct Shards(Arc<RwLock<Arc<Vec<Arc<Shard>>>>>);

impl Shards {
    fn new(shards: Vec<Shard>) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(shards.into_iter().map(Arc::new).collect()))))
    }

    pub fn now(&self) -> Arc<Vec<Arc<Shard>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace(&self, all: Vec<Shard>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(all.into_iter().map(Arc::new).collect());
    }

    pub fn extend(&self, more: Vec<Shard>) {
        Arc::make_mut(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
            .extend(more.into_iter().map(Arc::new));
    }
}

impl TensorTable {
    /// Opens a `datasets` folder, or a file, folder or glob of Parquet, Arrow IPC, Zarr, NetCDF, HDF5, npy, npz,
    /// safetensors, JSONL or CSV, by its path or URL. Only metadata and coordinates are read here, but all of a JSONL or CSV file, whose types are not stated.
    pub fn open(path: &str, options: &ReadOptions) -> Result<Self> {
        Self::at(path, options).map_err(planning)
    }

    pub(super) fn at(path: &str, options: &ReadOptions) -> tensql_core::Result<Self> {
        let (manner, col_cfg) = (options.manner()?, options.col_cfg.as_deref().map(ColCfg::load).transpose()?);
        let search = Search::new(manner.format, options.split.as_deref(), options.config.as_deref(), col_cfg);
        let Store { files, mut description, home } = search.run(path)?;
        let (shards, key_types) = opening::open_with_keys(files, &manner, options.file_name.as_deref())?;
        if description.features.is_empty() {
            description.features = provenance::stated_features(&shards);
        }
        let notes = shards.iter().map(|shard| Notes::of(&shard.reader.schema())).reduce(Notes::in_common);
        let notes = notes.unwrap_or_default().into();
        Self::new(
            &shown(path),
            shards,
            options.row_index.as_deref(),
            Arc::new(About { description, home, key_types, notes }),
        )
    }

    /// A table over batches in memory, which are not copied. Messages about it use `name`.
    pub fn from_batches(
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        options: &ReadOptions,
    ) -> Result<Self> {
        Self::of_batches(name, schema, batches, options).map_err(planning)
    }

    pub(super) fn of_batches(
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        options: &ReadOptions,
    ) -> tensql_core::Result<Self> {
        if options.are_for_files() {
            bail!("{name}: options other than 'col_cfg' and 'row_index' apply only to files");
        }
        let types = || schema.fields().iter().map(|field| field.data_type());
        if batches.iter().any(|batch| !batch.columns().iter().map(|column| column.data_type()).eq(types())) {
            bail!("{name}: a batch does not have the table's columns");
        }
        let col_cfg = Arc::new(options.col_cfg.as_deref().map(ColCfg::load).transpose()?.unwrap_or_default());
        let col_cfg = check_names(std::slice::from_ref(&schema), &col_cfg).map_err(|error| error.context(name))?;
        let notes = Notes::of(&schema).into();
        let shards = vec![Shard::new(name.to_owned(), Arc::new(Memory::new(schema, batches)), col_cfg)?];
        let description = Description { features: provenance::stated_features(&shards), ..Description::default() };
        Self::new(
            name,
            shards,
            options.row_index.as_deref(),
            Arc::new(About { description, notes, ..About::default() }),
        )
    }

    pub(crate) fn is_in_files(&self) -> bool {
        self.shards.now()[0].origin.is_some()
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.shards.now().iter().all(|shard| shard.is_in_memory())
    }

    pub(super) fn description(&self) -> &Description {
        &self.about.description
    }

    pub(super) fn notes(&self) -> Arc<Notes> {
        self.about.notes.clone()
    }

    /// A region has the attributes of its variable.
    pub(super) fn about_column(&self, column: &str) -> Option<attributes::About> {
        let first = &self.shards.now()[0];
        let own = first.wanted.get(self.schema.index_of(column).ok()?)?.column;
        self.about.notes.columns.get(first.reader.schema().field(own).name()).cloned()
    }

    /// Whether it is a Zarr store, whose columns come in the order of their names and not as they were written.
    pub(crate) fn has_columns_by_name(&self) -> bool {
        ZarrInsert::new(&self.name, self.schema(), &self.shards).is_some()
    }

    /// Fails if no rows can be added to it.
    pub(super) fn form(&self) -> tensql_core::Result<Form> {
        Form::of(self.about.home.as_ref(), &self.shards.now())
    }

    /// The mean size of a row, in the part of the table where it is largest.
    pub(crate) fn row_bytes(&self) -> usize {
        let shards = self.shards.now();
        let pieces = morsels::pieces(&shards, &Vec::from_iter(0..shards[0].columns.len()), usize::MAX);
        pieces.iter().map(|piece| piece.row_bytes).max().unwrap_or(0)
    }

    pub(crate) fn rows(&self) -> usize {
        self.shards.now().iter().flat_map(|shard| shard.reader.units()).map(|unit| unit.rows).sum()
    }

    /// All its rows, formatted, without a query.
    pub(super) fn batches(&self) -> impl Iterator<Item = tensql_core::Result<RecordBatch>> {
        let (schema, columns) = (self.schema.clone(), Vec::from_iter(0..self.schema.fields().len()));
        let pieces = morsels::pieces(&self.shards.now(), &columns, usize::MAX);
        pieces.into_iter().map(move |piece| piece.formatted(&columns, &schema))
    }

    /// The same table, with only those fields of its structs that are needed.
    pub(crate) fn narrowed(&self, needs: &[Need]) -> Result<Self> {
        let shards = self.shards.now();
        let row_index = self.schema.fields().get(shards[0].columns.len()).map(|field| field.name().as_str());
        let shards = shards.iter().map(|shard| shard.narrowed(needs)).collect::<Result<_, _>>();
        shards.and_then(|shards| Self::new(&self.name, shards, row_index, self.about.clone())).map_err(planning)
    }

    /// The same table with one more column, `field`, which is a region of another. `None` unless every file reads it for
    /// less than the whole.
    pub(crate) fn with_region(&self, column: &str, region: &Region, field: FieldRef) -> Result<Option<Self>> {
        let (whole, mut shards) = (self.shards.now(), Vec::new());
        let (column, place) = (self.schema.index_of(column)?, whole[0].columns.len());
        let like = |schema, shards| Self { name: self.name.clone(), schema, shards, about: self.about.clone() };
        if let Some((known, _)) = self.schema.fields().find(field.name()) {
            let is_it = whole[0].wanted.get(known).is_some_and(|wanted| wanted.region.is_some());
            return Ok(is_it.then(|| like(self.schema.clone(), self.shards.clone())));
        }
        for shard in whole.iter() {
            let Some(mut shard) = shard.with_region(column, region, field.name()).map_err(planning)? else {
                return Ok(None);
            };
            widen(&mut shard.columns[place], &field).map_err(planning)?;
            shards.push(shard);
        }
        let mut fields = self.schema.fields().to_vec();
        fields.insert(place, field);
        Ok(Some(like(Arc::new(Schema::new(fields)), Shards::new(shards))))
    }

    /// A scan of all the rows of some columns.
    pub(crate) fn whole(&self, state: &dyn Session, columns: &Vec<usize>) -> Result<ScanExec> {
        self.unfiltered(&self.shards.now(), state, Some(columns), &[], None)
    }

    /// A scan that skips what is known not to pass the filters, and applies none.
    fn unfiltered(
        &self,
        shards: &[Arc<Shard>],
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<ScanExec> {
        let scan = ScanExec::new(&self.name, shards, &self.schema, projection, limit, state.config_options())?;
        let kept = RowFilter::rows_to_read(filters, &self.schema, shards, state)?;
        if kept.is_empty() {
            return Ok(scan);
        }
        Ok(scan.narrowed(|piece| {
            kept.get(&Arc::as_ptr(&piece.shard)).map_or(Some(piece.clone()), |rows| piece.within(rows.as_ref()?))
        }))
    }

    /// The inner join of two scans on a column of each, if both are of our tables, and those columns are known to ascend.
    /// It may have rows that the scans' filters would drop.
    pub(crate) fn zipped(sides: [(&TableScan, usize); 2], state: &dyn Session) -> Result<Option<Self>> {
        let mut keyed = Vec::new();
        for (scan, key) in sides {
            let provider = source_as_provider(&scan.source).ok().filter(|_| scan.fetch.is_none());
            let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<Self>()) else { break };
            let (shards, projection) = (table.shards.now(), scan.projection.as_ref());
            let filters = unnormalize_cols(scan.filters.iter().cloned());
            if shards[0].known(projection.map_or(key, |columns| columns[key])).is_some() {
                keyed.extend(Keyed::new(table.unfiltered(&shards, state, projection, &filters, None)?, &shards, key));
            }
        }
        let Ok(both) = keyed.try_into() else { return Ok(None) };
        let shard = zipped(both).map_err(planning)?;
        Self::new(&shard.name.clone(), vec![shard], None, Arc::default()).map(Some).map_err(planning)
    }

    fn new(
        name: &str,
        mut shards: Vec<Shard>,
        row_index: Option<&str>,
        about: Arc<About>,
    ) -> tensql_core::Result<Self> {
        unify(&mut shards)?;
        let mut fields: Vec<_> =
            shards[0].columns.iter().map(|column| column.field.as_ref().clone().with_nullable(true)).collect();
        for field in fields.iter_mut().filter(|field| field.data_type().is_string()) {
            let calendar = about.notes.columns.get(field.name()).and_then(|own| own.calendar.clone());
            field.metadata_mut().extend(calendar.map(|calendar| (CALENDAR_KEY.to_owned(), calendar)));
        }
        if let Some(index) = row_index {
            if fields.iter().any(|field| field.name() == index) {
                bail!("{name}: the row_index '{index}' is already the name of a column");
            }
            fields.push(Field::new(index, DataType::Int64, false));
        }
        Ok(Self { name: name.to_owned(), schema: Arc::new(Schema::new(fields)), shards: Shards::new(shards), about })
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
        let mut scan = self.unfiltered(&self.shards.now(), state, projection, filters, limit)?;
        scan.filter = RowFilter::new(filters, &scan.schema(), state)?.map(Arc::new);
        Ok(Arc::new(scan))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        how: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if how != InsertOp::Append {
            return plan_err!("{}: rows can only be added; COPY replaces a store", self.name);
        }
        let zarr = ZarrInsert::new(&self.name, self.schema(), &self.shards).filter(|_| self.about.home.is_none());
        if let Some(insert) = zarr.transpose().map_err(|error| planning(error.context(&self.name)))? {
            return Ok(Arc::new(DataSinkExec::new(input, Arc::new(insert), None)));
        }
        let insert = |form| Insert::new(&self.name, self.schema(), form, &self.about.key_types, self.shards.clone());
        let insert = self.form().and_then(insert).map_err(|error| planning(error.context(&self.name)))?;
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(insert), None)))
    }
}
