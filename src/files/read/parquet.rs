//! Parquet files, decoded a few rows at a time.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::datatypes::{DataType, Field, Fields, SchemaRef, TimeUnit};
use bytes::Bytes;
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use datafusion::parquet::basic::{Compression, Type};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use tensql_core::types::children;
use tensql_core::{Result, bail, fault};

use super::ipc_refusals::unreadable_schema;
use super::parquet_pages::Header;
use super::{Batches, Reader, Request, Unit, Wanted};
use crate::files::File;
use crate::files::file::{Cursor, damaged};

pub(super) const MAGIC: &[u8] = b"PAR1";

/// How much of a remote column is fetched at once.
const FETCH_BYTES: usize = 8 << 20;

pub(super) struct Parquet {
    file: File,
    metadata: ArrowReaderMetadata,
    /// The same with the places of its pages, which are read when rows are first skipped.
    indexed: OnceLock<Option<ArrowReaderMetadata>>,
    /// The number of each column's first leaf.
    first_leaves: Vec<usize>,
    units: Vec<Unit>,
}

/// The parts of a file that a decoder reads.
struct Parts {
    /// Each with its position and, if it holds pages, their codec.
    parts: Vec<(u64, File, Option<Compression>)>,
    len: u64,
    largest_page: usize,
    /// Whether the decoder knows where pages are, and so asks for each with its header.
    is_indexed: bool,
    /// Where the pages that were checked have their data. After a look at a header, the decoder opens a reader there.
    data_starts: Mutex<HashSet<u64>>,
}

impl Parts {
    fn of_metadata(file: &File) -> Self {
        let parts = vec![(0, file.buffered(8), None)];
        Self {
            parts,
            len: file.len() as u64,
            largest_page: usize::MAX,
            is_indexed: false,
            data_starts: Mutex::default(),
        }
    }

    fn from(&self, start: u64, is_page: bool) -> Result<File> {
        let (first, part, codec) =
            self.parts[..self.parts.partition_point(|(first, ..)| *first <= start)].last().ok_or_else(damaged)?;
        let rest = part.part(start - first, (first + part.len() as u64).checked_sub(start).ok_or_else(damaged)?)?;
        let mut data_starts = self.data_starts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(codec) = codec.filter(|_| is_page && !data_starts.contains(&start)) {
            let header = Header::read(&rest)?;
            if header.size > self.largest_page {
                bail!("a page states {} bytes, more than its column has; the file is damaged", header.size);
            }
            header.check(&rest, codec)?;
            data_starts.extend(header.data_start().filter(|_| !self.is_indexed).map(|at| start + at as u64));
        }
        Ok(rest)
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Parts {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        self.from(start, true).map(|rest| rest.cursor()).map_err(|error| ParquetError::General(error.to_string()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.from(start, self.is_indexed).and_then(|rest| rest.read(0, length));
        bytes.map_err(|error| ParquetError::General(error.to_string()))
    }
}

/// INT96 timestamps state no unit. As nanoseconds they would wrap after 2262, so they are microseconds, as Spark writes
/// them, unless the writer left its Arrow schema.
fn load_metadata(file: &File, options: ArrowReaderOptions) -> Result<ArrowReaderMetadata, ParquetError> {
    let found = ArrowReaderMetadata::load(&Parts::of_metadata(file), options.clone())?;
    let mut entries = found.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    match Int96Coercer::new(found.parquet_schema(), found.schema(), &TimeUnit::Microsecond).coerce() {
        Some(schema) if !entries.any(|entry| entry.key == ARROW_SCHEMA_META_KEY) => {
            ArrowReaderMetadata::try_new(found.metadata().clone(), options.with_schema(Arc::new(schema)))
        }
        _ => Ok(found.clone()),
    }
}

impl Parquet {
    pub fn open(file: File) -> Result<Self> {
        let metadata = load_metadata(&file, Default::default())
            .map_err(|error| unreadable_schema(&error.to_string()).unwrap_or_else(|| fault!("{error}")))?;
        let (mut next, mut first_leaves) = (0, Vec::new());
        let own_leaves = |field: &Arc<Field>| {
            first_leaves.push(next);
            leaves(field, Some(field), &mut next)
        };
        let leaves: Vec<_> = metadata.schema().fields().iter().map(own_leaves).collect();
        if next != metadata.parquet_schema().num_columns() {
            return Err(damaged());
        }
        let mut units = Vec::new();
        for group in metadata.metadata().row_groups() {
            let bytes = |leaves: &Vec<usize>| {
                leaves.iter().map(|&leaf| decoded_bytes(group.column(leaf))).fold(0, usize::saturating_add)
            };
            // Each row has at least one value in each leaf.
            let rows =
                Some(group.num_rows()).filter(|&rows| group.columns().iter().all(|chunk| chunk.num_values() >= rows));
            let rows = rows.and_then(|rows| rows.try_into().ok()).ok_or_else(damaged)?;
            units.push(Unit { rows, bytes: leaves.iter().map(bytes).collect(), by_rows: false });
        }
        Ok(Self { file, metadata, indexed: OnceLock::new(), first_leaves, units })
    }

    fn indexed(&self) -> Option<&ArrowReaderMetadata> {
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
        self.indexed.get_or_init(|| load_metadata(&self.file, options).ok()).as_ref()
    }

    fn leaves(&self, wanted: &Wanted) -> Vec<usize> {
        let mut next = self.first_leaves[wanted.column];
        leaves(self.metadata.schema().field(wanted.column), Some(&wanted.field), &mut next)
    }
}

/// The numbers of the leaves of `stored` that `wanted` has. `next` counts through those of the file.
fn leaves(stored: &Field, wanted: Option<&Field>, next: &mut usize) -> Vec<usize> {
    let inner = match stored.data_type() {
        DataType::ListView(item) | DataType::LargeListView(item) => std::slice::from_ref(item),
        other => children(other),
    };
    if inner.is_empty() {
        *next += 1;
        return wanted.map(|_| *next - 1).into_iter().collect();
    }
    let narrower: Option<&Fields> = match wanted.map(Field::data_type) {
        Some(kind @ DataType::Struct(fields)) if kind != stored.data_type() => Some(fields),
        _ => None,
    };
    let of_child = |child: &Arc<Field>| {
        let wanted =
            narrower.map_or(wanted.and(Some(child)), |fields| fields.find(child.name()).map(|(_, field)| field));
        leaves(child, wanted.map(AsRef::as_ref), next)
    };
    inner.iter().flat_map(of_child).collect()
}

/// A chunk's stated size is that of its encoding, which a dictionary can make far smaller than its values.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let width = if matches!(chunk.column_type(), Type::INT64 | Type::DOUBLE) { 8 } else { 4 };
    chunk.uncompressed_size().max(chunk.num_values().saturating_mul(width)).try_into().unwrap_or(0)
}

impl Reader for Parquet {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn decode(&self, request: &Request) -> Result<Batches> {
        let &Request { unit, ref keep, batch_rows, .. } = request;
        let leaves = || request.columns.iter().flat_map(|wanted| self.leaves(wanted));
        let chunks = || leaves().map(|leaf| self.metadata.metadata().row_group(unit).column(leaf));
        // Some writers understate a column's size, so small pages pass whatever it is.
        let largest_page =
            chunks().filter_map(|chunk| chunk.uncompressed_size().try_into().ok()).fold(FETCH_BYTES, usize::max);
        let mut parts = Vec::new();
        for chunk in chunks() {
            let (start, len) = chunk.byte_range();
            parts.push((start, self.file.part(start, len)?.buffered(FETCH_BYTES), Some(chunk.compression())));
        }
        parts.sort_by_key(|(start, ..)| *start);
        let metadata = keep.as_ref().and_then(|_| self.indexed()).unwrap_or(&self.metadata).clone();
        let (len, is_indexed) = (self.file.len() as u64, metadata.metadata().offset_index().is_some());
        let parts = Parts { parts, len, largest_page, is_indexed, data_starts: Mutex::default() };
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(parts, metadata)
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves()))
            .with_row_groups(vec![unit])
            .with_batch_size(batch_rows);
        if let Some(keep) = keep {
            // By default, short runs of rows are decoded and then dropped. A tensor's rows are never that cheap.
            reader = reader
                .with_row_selection(RowSelection::from_filters(std::slice::from_ref(keep)))
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        Ok(Box::new(reader.build().map_err(|error| fault!("{error}"))?.map(|batch| Ok(batch?))))
    }

    fn bytes(&self, unit: usize, wanted: &Wanted) -> usize {
        if !matches!(wanted.field.data_type(), DataType::Struct(_)) {
            return self.units[unit].bytes[wanted.column];
        }
        let group = self.metadata.metadata().row_group(unit);
        self.leaves(wanted).into_iter().map(|leaf| decoded_bytes(group.column(leaf))).fold(0, usize::saturating_add)
    }
}
