//! A scan that runs in another process.
//!
//! Ballista gives each task its own part of a table only if the table is one of DataFusion's own. So the leaf of the
//! plan is a table in memory that lists the parts of files, and the scan above it reads what its input lists.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};
use tensql_core::column::BATCH_BYTES;
use tensql_core::{bail, fault};

use super::ScanExec;
use super::col_cfg::ColCfg;
use super::filter::RowFilter;
use super::morsels::{self, Piece};
use super::shard::{Origin, Shard};
use super::unify::widen;
use crate::Plan;
use crate::error::{planning, running};
use crate::files::Place;

type Condition = Option<Arc<dyn PhysicalExpr>>;

/// A run of one file's rows.
#[derive(Serialize, Deserialize)]
struct Part {
    name: String,
    origin: Origin,
    /// Its index in the recipe.
    col_cfg: usize,
    rows: Range<usize>,
    /// The number of the first of them in the table.
    table_row: usize,
}

/// What all the parts of a scan share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ScanRecipe {
    stored: Vec<usize>,
    sources: Vec<Option<usize>>,
    batch_rows: usize,
    /// The source and the text of each.
    col_cfgs: Vec<(String, String)>,
    /// The columns that the condition reads.
    pub filtered: Vec<usize>,
}

impl ScanExec {
    pub fn is_in_files(&self) -> bool {
        self.morsels.iter().flatten().next().is_some_and(|piece| piece.shard.origin.is_some())
    }

    /// The same rows in at most `most` partitions, each a run of the table, which this process will not read.
    pub fn in_runs(&self, most: usize) -> Self {
        self.progress.iter().for_each(|bar| bar.dec_length(self.rows() as u64));
        let (morsels, count) = (self.morsels.len(), self.morsels.len().min(most));
        let run = |index: usize| self.morsels[index * morsels / count..(index + 1) * morsels / count].concat();
        Self { morsels: (0..count).map(run).collect(), progress: None, ..self.clone() }.by_morsel()
    }

    /// The recipe, the condition, and the table of parts, which has a partition for each morsel.
    pub fn portable(&self) -> Result<(ScanRecipe, Condition, Plan)> {
        let mut col_cfgs: Vec<&Arc<ColCfg>> = Vec::new();
        let mut partitions = Vec::new();
        for run in self.morsels.iter() {
            let mut parts = Vec::new();
            for pieces in run.chunk_by(|a, b| Arc::ptr_eq(&a.shard, &b.shard) && a.file_row + a.len() == b.file_row) {
                let Piece { shard, file_row, table_row, .. } = &pieces[0];
                let Some(origin) = shard.origin.clone() else { return internal_err!("{} is no file", shard.name) };
                let col_cfg =
                    col_cfgs.iter().rposition(|known| known.text == shard.col_cfg.text).unwrap_or_else(|| {
                        col_cfgs.push(&shard.col_cfg);
                        col_cfgs.len() - 1
                    });
                let rows = *file_row..file_row + pieces.iter().map(Piece::len).sum::<usize>();
                let part = Part { name: shard.name.clone(), origin, col_cfg, rows, table_row: *table_row };
                parts.push(postcard::to_allocvec(&part).map_err(|error| planning(fault!("{}: {error}", part.name)))?);
            }
            let parts = Arc::new(BinaryArray::from_iter_values(parts)) as ArrayRef;
            partitions.push(vec![RecordBatch::try_from_iter([("part", parts)])?]);
        }
        let recipe = ScanRecipe {
            stored: self.stored.to_vec(),
            sources: self.sources.to_vec(),
            batch_rows: self.batch_rows,
            col_cfgs: col_cfgs.iter().map(|col_cfg| (col_cfg.source.clone(), col_cfg.text.clone())).collect(),
            filtered: self.filter.iter().flat_map(|filter| filter.columns.clone()).collect(),
        };
        let parts = MemorySourceConfig::try_new_exec(&partitions, partitions[0][0].schema(), None)?;
        Ok((recipe, self.filter.as_ref().map(|filter| filter.condition.clone()), parts))
    }
}

/// Reads the parts that its input lists.
#[derive(Debug, Clone)]
pub(crate) struct PortableScanExec {
    pub recipe: ScanRecipe,
    pub condition: Condition,
    parts: Plan,
    properties: Arc<PlanProperties>,
}

impl PortableScanExec {
    pub fn new(recipe: ScanRecipe, condition: Condition, schema: SchemaRef, parts: Plan) -> Self {
        let of_parts = parts.properties();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(of_parts.partitioning.partition_count()),
            of_parts.emission_type,
            of_parts.boundedness,
        );
        Self { recipe, condition, parts, properties: Arc::new(properties) }
    }

    fn open(&self, Part { name, origin, col_cfg, rows, table_row }: Part) -> tensql_core::Result<ScanExec> {
        let ScanRecipe { stored, sources, batch_rows, col_cfgs, filtered } = &self.recipe;
        let place = Place::at(&origin.address)?;
        let file = match place.file().and_then(|file| file.ok_or_else(|| fault!("no such file"))) {
            Ok(file) if file.fingerprint()? == origin.fingerprint => file,
            Ok(_) => bail!(
                "{place}: an executor has another file there than the one that was opened here; if it was replaced, open it again"
            ),
            Err(cause) => bail!("{place}: an executor cannot open it, and each must see it at this path: {cause}"),
        };
        let (source, text) = &col_cfgs[col_cfg];
        let (schema, mut shard) =
            (self.schema(), Shard::open(name, &place, file, origin, ColCfg::parse(source, text)?.into())?);
        for (field, source) in schema.fields().iter().zip(sources) {
            source.map_or(Ok(()), |source| widen(&mut shard.columns[stored[source]], field))?;
        }
        let shard = [Arc::new(shard)];
        let mut pieces = morsels::sliced(morsels::pieces(&shard, stored, rows.end).iter(), rows.clone());
        if pieces.iter().map(Piece::len).sum::<usize>() != rows.len() {
            bail!("{place}: an executor finds fewer rows in it than it had when it was opened here");
        }
        pieces.iter_mut().for_each(|piece| piece.table_row = table_row + piece.file_row - rows.start);
        let read = Arc::new(schema.project(filtered)?);
        let filter = |condition| Arc::new(RowFilter { condition, columns: filtered.clone(), schema: read });
        Ok(ScanExec {
            name: place.to_string(),
            morsels: morsels::pack(pieces, BATCH_BYTES).into(),
            table: shard.each_ref().map(Arc::downgrade).into(),
            stored: stored[..].into(),
            sources: sources[..].into(),
            filter: self.condition.clone().map(filter),
            batch_rows: *batch_rows,
            batch_bytes: BATCH_BYTES,
            progress: None,
            properties: Arc::new(
                self.properties.as_ref().clone().with_partitioning(Partitioning::UnknownPartitioning(1)),
            ),
        })
    }
}

impl DisplayAs for PortableScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PortableScanExec {
    fn name(&self) -> &str {
        "PortableScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.parts]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.recipe.clone(), self.condition.clone(), self.schema(), children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let parts = self.parts.execute(partition, context.clone())?.map_ok(|batch| {
            let parse = |part| postcard::from_bytes(part).map_err(|error| internal_datafusion_err!("{error}"));
            stream::iter(Vec::from_iter(batch.column(0).as_binary::<i32>().iter().flatten().map(parse)))
        });
        let scan = self.clone();
        let read = move |part| {
            future::ready(scan.open(part).map_err(running).and_then(|scan| scan.execute(0, context.clone())))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), parts.try_flatten().and_then(read).try_flatten())))
    }
}
