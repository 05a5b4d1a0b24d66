//! The operator that reads morsels.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use tensql_core::column::{BATCH_BYTES, Rewrite};

use super::filter::RowFilter;
use super::morsels::{self, Morsel, Piece};
use super::shard::Shard;
use crate::files::Loans;
use crate::files::batches::with_own_sizes;
use crate::files::read::{Memory, in_background};
use crate::memory::limit_of;
use crate::render::progress;

/// Partition `p` of `n` reads the morsels `p`, `p + n`, and so on.
#[derive(Clone)]
pub(crate) struct ScanExec {
    pub(super) name: String,
    pub(super) morsels: Arc<[Morsel]>,
    /// All the files of its table, in which an error may look a row up after the scan has ended.
    pub(super) table: Arc<[std::sync::Weak<Shard>]>,
    /// The stored columns to read, in ascending order.
    pub(super) stored: Arc<[usize]>,
    /// Where each column of the result stands in `stored`. `None` is the row index.
    pub(super) sources: Arc<[Option<usize>]>,
    pub(super) filter: Option<Arc<RowFilter>>,
    pub(super) batch_rows: usize,
    /// What a morsel and a batch aim for.
    pub(super) batch_bytes: usize,
    pub(super) progress: Option<ProgressBar>,
    pub(super) properties: Arc<PlanProperties>,
}

impl ScanExec {
    /// A column of `schema` past those of the shards is the row index.
    pub(super) fn new(
        name: &str,
        shards: &[Arc<Shard>],
        schema: &SchemaRef,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
        config: &ConfigOptions,
    ) -> Result<Self> {
        let projection = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let stored: Arc<[_]> = (0..shards[0].columns.len()).filter(|column| projection.contains(column)).collect();
        let morsels = morsels::pack(morsels::pieces(shards, &stored, limit.unwrap_or(usize::MAX)), BATCH_BYTES);
        let partitions = Partitioning::UnknownPartitioning(morsels.len().min(config.execution.target_partitions));
        let equivalences = EquivalenceProperties::new(Arc::new(schema.project(&projection)?));
        Ok(Self {
            name: name.to_owned(),
            progress: progress::expect_rows(morsels.iter().flatten().map(Piece::len).sum()),
            morsels: morsels.into(),
            table: shards.iter().map(Arc::downgrade).collect(),
            sources: projection.iter().map(|column| stored.binary_search(column).ok()).collect(),
            stored,
            filter: None,
            batch_rows: config.execution.batch_size.get(),
            batch_bytes: BATCH_BYTES,
            properties: Arc::new(PlanProperties::new(
                equivalences,
                partitions,
                EmissionType::Incremental,
                Boundedness::Bounded,
            )),
        }
        .noted())
    }

    /// The same scan of what is left of each piece. The rows keep their numbers.
    pub(super) fn narrowed(mut self, keep: impl Fn(&Piece) -> Option<Piece>) -> Self {
        let (rows, morsels) = (self.rows(), morsels::pack(self.morsels.iter().flatten().filter_map(keep), BATCH_BYTES));
        let partitions = Partitioning::UnknownPartitioning(morsels.len().min(self.partitions()));
        (self.morsels, self.properties) =
            (morsels.into(), Arc::new(self.properties.as_ref().clone().with_partitioning(partitions)));
        self.progress.iter().for_each(|bar| bar.dec_length((rows - self.rows()) as u64));
        self
    }

    /// A scan of batches as they are.
    pub fn of_batches(
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
        config: &ConfigOptions,
    ) -> Result<Self> {
        let columns = schema.fields().iter().map(Rewrite::unchanged).collect();
        let shard = Shard::of_columns(
            "memory".to_owned(),
            Arc::new(Memory::new(schema.clone(), batches)),
            Arc::default(),
            columns,
        );
        Self::new("memory", &[Arc::new(shard)], &schema, projection, limit, config)
    }

    /// The same scan with one partition for each morsel, so that the partitions are in stored order.
    pub fn by_morsel(&self) -> Self {
        let properties =
            self.properties.as_ref().clone().with_partitioning(Partitioning::UnknownPartitioning(self.morsels.len()));
        Self { properties: Arc::new(properties), ..self.clone() }
    }

    /// The same rows, in small blocks in random order. Each morsel is a partition.
    pub fn shuffled(&self, seed: u64) -> Self {
        self.of_pieces(morsels::shuffled(self.morsels.iter().flatten(), seed))
    }

    /// Some of the rows. Each morsel is a partition.
    pub fn sliced(&self, rows: Range<usize>) -> Self {
        self.of_pieces(morsels::sliced(self.morsels.iter().flatten(), rows))
    }

    fn of_pieces(&self, pieces: Vec<Piece>) -> Self {
        Self { morsels: morsels::pack(pieces, BATCH_BYTES).into(), batch_bytes: BATCH_BYTES, ..self.clone() }
            .by_morsel()
    }

    /// The runs of rows that are read on their own.
    pub fn blocks(&self) -> usize {
        self.morsels.iter().map(Vec::len).sum()
    }

    /// All the rows that it reads. Each morsel is a partition.
    pub fn unfiltered(&self) -> Self {
        Self { filter: None, progress: None, ..self.by_morsel() }
    }

    /// Some of its columns, of a scan that is [unfiltered](Self::unfiltered).
    pub fn with_columns(&self, columns: &[usize]) -> Result<Self> {
        let own = |column: usize| self.sources[column].map(|source| self.stored[source]);
        let stored: Arc<[_]> =
            self.stored.iter().copied().filter(|&one| columns.iter().any(|&column| own(column) == Some(one))).collect();
        let sources = columns.iter().map(|&column| stored.binary_search(&own(column)?).ok()).collect();
        let equivalences = EquivalenceProperties::new(Arc::new(self.schema().project(columns)?));
        Ok(Self {
            stored,
            sources,
            properties: Arc::new(self.properties.as_ref().clone().with_eq_properties(equivalences)),
            ..self.clone()
        })
    }

    /// Whether its rows are in memory, or lie as they are in local files and have at least this size.
    pub fn suits_random_reads(&self, row_bytes: usize) -> bool {
        let suits = |piece: &Piece| piece.is_plain() && piece.row_bytes >= row_bytes;
        self.unfiltered().is_in_memory() || self.morsels.iter().flatten().all(suits)
    }

    pub fn bytes(&self) -> usize {
        self.morsels.iter().flatten().map(Piece::bytes).fold(0, usize::saturating_add)
    }

    pub fn rows(&self) -> usize {
        self.morsels.iter().flatten().map(Piece::len).sum()
    }

    pub fn with_batch_rows(&self, rows: usize) -> Self {
        Self { batch_rows: rows, ..self.clone() }
    }

    /// Whether its rows are in memory already, so that a batch of them takes none.
    pub fn is_in_memory(&self) -> bool {
        self.filter.is_none() && self.morsels.iter().flatten().all(|piece| piece.shard.is_in_memory())
    }

    /// The same rows, in morsels and batches of up to `factor` times the size, and of up to `rows` rows. They get smaller
    /// towards the end, so that all threads end at about the same time.
    pub fn widened(&self, factor: usize, rows: usize, threads: usize) -> Self {
        let (batch_bytes, partitions) = (factor * BATCH_BYTES, self.partitions());
        let (mut rest, mut morsels) = (&self.morsels[..], Vec::new());
        while !rest.is_empty() {
            // Threads that take morsels in turn get as much each.
            let size = (rest.len() / (2 * threads)).clamp(1, factor);
            let round = rest.split_off(..rest.len().min(size * threads)).expect("there are so many");
            morsels.extend(round.chunks(size).map(<[_]>::concat));
        }
        let scan = Self { morsels: morsels.into(), batch_bytes, batch_rows: rows, ..self.clone() };
        if partitions > scan.morsels.len() { scan.by_morsel() } else { scan }
    }

    /// The same rows in one partition, in batches of up to `bytes`.
    pub fn in_one_partition(&self, bytes: usize) -> Self {
        let morsels = morsels::pack(self.morsels.iter().flatten().cloned(), bytes);
        let morsels = morsels.iter().map(|morsel| morsels::joined(morsel).collect()).collect();
        let properties = self.properties.as_ref().clone().with_partitioning(Partitioning::UnknownPartitioning(1));
        Self { morsels, batch_bytes: bytes, batch_rows: usize::MAX, properties: Arc::new(properties), ..self.clone() }
    }

    /// Whether it was put [in one partition](Self::in_one_partition).
    pub fn is_whole(&self) -> bool {
        self.batch_rows == usize::MAX && !self.has_usual_batches()
    }

    /// About the most batches that a partition gives.
    pub fn most_batches(&self) -> usize {
        let batches = |morsel: &Morsel| morsel.iter().map(|piece| piece.len().div_ceil(self.rows_at_once(piece))).sum();
        let morsels = self.morsels.len().div_ceil(self.partitions().max(1));
        morsels * self.morsels.iter().map(batches).max().unwrap_or(0usize)
    }

    pub(super) fn rows_at_once(&self, piece: &Piece) -> usize {
        (self.batch_bytes / piece.row_bytes.max(1)).clamp(1, self.batch_rows)
    }

    pub fn has_usual_batches(&self) -> bool {
        self.batch_bytes == BATCH_BYTES
    }

    /// The mean size of a row of one of its columns, in each part of the table.
    pub fn row_bytes_of(&self, column: usize) -> impl Iterator<Item = usize> {
        self.morsels.iter().flatten().map(move |piece| self.bytes_in(piece, column))
    }

    /// The mean size of a row of one of its columns in a piece.
    pub(super) fn bytes_in(&self, piece: &Piece, column: usize) -> usize {
        self.sources[column].map_or(size_of::<i64>(), |source| piece.row_bytes_of(self.stored[source]))
    }

    /// Whether no morsel needs decoding, and so each is a few megabytes that are soon read.
    pub fn is_read_by_rows(&self) -> bool {
        self.morsels.iter().flatten().all(Piece::is_read_by_rows)
    }

    /// The mean size of a row, in the part of the table where it is largest.
    pub fn row_bytes(&self) -> usize {
        self.morsels.iter().flatten().map(|piece| piece.row_bytes).max().unwrap_or(0)
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// They are read on the caller's thread.
    pub fn batches(&self, partition: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let pieces: Vec<_> = match self.batch_bytes {
            BATCH_BYTES => self.pieces(partition).cloned().collect(),
            _ => self.morsels_of(partition).flat_map(morsels::joined).collect(),
        };
        let scan = Arc::new(self.clone());
        pieces.into_iter().flat_map(move |piece| scan.clone().read(piece))
    }

    fn morsels_of(&self, partition: usize) -> impl Iterator<Item = &Morsel> {
        self.morsels.iter().skip(partition).step_by(self.partitions())
    }

    fn pieces(&self, partition: usize) -> impl Iterator<Item = &Piece> {
        self.morsels_of(partition).flatten()
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let rows = self.rows();
        write!(
            f,
            "{}: {}, columns=[{}], rows={rows}, morsels={}",
            self.name(),
            self.name,
            columns.join(", "),
            self.morsels.len()
        )?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={}", filter.condition))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "TensorScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let pieces: Vec<_> = args
            .partition()
            .map_or_else(|| self.morsels.iter().flatten().collect(), |partition| self.pieces(partition).collect());
        let bytes = pieces.iter().map(|piece| piece.bytes()).fold(0, usize::saturating_add);
        let rows = pieces.iter().map(|piece| piece.len()).sum();
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema())
                .with_num_rows(if self.filter.is_some() { Precision::Inexact(rows) } else { Precision::Exact(rows) })
                .with_total_byte_size(Precision::Inexact(bytes)),
        ))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut batches, is_near) = (self.batches(partition), self.pieces(partition).all(|piece| piece.shard.is_near));
        let loans = context.session_config().get_extension::<Loans>();
        let batches = std::iter::from_fn(move || Loans::during(loans.as_ref(), || batches.next()));
        let is_counted = limit_of(&**context.memory_pool()).is_some();
        let batches = batches.map(move |batch| if is_counted { with_own_sizes(batch?) } else { batch });
        let batches = if is_near { stream::iter(batches).boxed() } else { in_background(batches).boxed() };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
