//! Parquet files, decoded a few rows at a time.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use bytes::Bytes;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use tensql_core::types::children;
use tensql_core::{Result, fault};

use super::{Batches, Reader, Unit};
use crate::files::File;
use crate::files::file::{Cursor, damaged};

pub(super) const MAGIC: &[u8] = b"PAR1";

/// How much of a remote column is fetched at once.
const FETCH_BYTES: usize = 8 << 20;

pub(super) struct Parquet {
    file: File,
    metadata: ArrowReaderMetadata,
    schema: SchemaRef,
    /// For each column, the leaves that are read.
    leaves: Vec<Vec<usize>>,
    units: Vec<Unit>,
}

/// The parts of a file that a decoder reads, each with its position.
struct Parts(Vec<(u64, File)>);

impl Parts {
    fn from(&self, start: u64) -> Result<File> {
        let (first, part) =
            self.0[..self.0.partition_point(|(first, _)| *first <= start)].last().ok_or_else(damaged)?;
        part.part(start - first, (first + part.len() as u64).checked_sub(start).ok_or_else(damaged)?)
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(first, part)| first + part.len() as u64)
    }
}

impl ChunkReader for Parts {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        self.from(start).map(|rest| rest.cursor()).map_err(|error| ParquetError::General(error.to_string()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.from(start).and_then(|rest| rest.read(0, length)).map_err(|error| ParquetError::General(error.to_string()))
    }
}

impl Parquet {
    pub fn open(file: File) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(&Parts(vec![(0, file.buffered(8))]), Default::default());
        let metadata = metadata.map_err(|error| fault!("{error}"))?;
        Self::of_fields(file, metadata.schema().clone(), metadata)
    }

    fn of_fields(file: File, schema: SchemaRef, metadata: ArrowReaderMetadata) -> Result<Self> {
        let mut next = 0;
        let fields = metadata.schema().fields().iter().zip(schema.fields());
        let leaves: Vec<_> = fields.map(|(stored, wanted)| leaves(stored, Some(wanted), &mut next)).collect();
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
            units.push(Unit { rows, bytes: leaves.iter().map(bytes).collect(), in_place: false });
        }
        Ok(Self { file, metadata, schema, leaves, units })
    }

    fn decode(&self, unit: usize, columns: &[usize], batch_rows: usize, keep: Option<BooleanArray>) -> Result<Batches> {
        let leaves = || columns.iter().flat_map(|&column| self.leaves[column].iter().copied());
        let mut parts = vec![(0, self.file.clone())];
        if !self.file.is_mapped() {
            for (start, len) in leaves().map(|leaf| self.metadata.metadata().row_group(unit).column(leaf).byte_range())
            {
                parts.push((start, self.file.part(start, len)?.buffered(FETCH_BYTES)));
            }
            parts.sort_by_key(|(start, _)| *start);
        }
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(Parts(parts), self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves()))
            .with_row_groups(vec![unit])
            .with_batch_size(batch_rows);
        if let Some(keep) = keep {
            // By default, short runs of rows are decoded and then dropped. A tensor's rows are never that cheap.
            reader = reader
                .with_row_selection(RowSelection::from_filters(&[keep]))
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        Ok(Box::new(reader.build().map_err(|error| fault!("{error}"))?.map(|batch| Ok(batch?))))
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
        self.schema.clone()
    }

    fn units(&self) -> &[Unit] {
        &self.units
    }

    fn read(&self, unit: usize, columns: &[usize], batch_rows: usize) -> Result<Batches> {
        self.decode(unit, columns, batch_rows, None)
    }

    fn read_kept(&self, unit: usize, columns: &[usize], batch_rows: usize, keep: BooleanArray) -> Result<Batches> {
        self.decode(unit, columns, batch_rows, Some(keep))
    }

    fn with_fields(&self, schema: &SchemaRef) -> Option<Arc<dyn Reader>> {
        Some(Arc::new(Self::of_fields(self.file.clone(), schema.clone(), self.metadata.clone()).ok()?))
    }
}
