//! Parquet files, decoded a few rows at a time.

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use tensql_core::{Result, fault};

use super::shard::{Batches, Reader, Unit};

pub(super) const MAGIC: &[u8] = b"PAR1";

pub(super) struct Parquet {
    file: Bytes,
    metadata: ArrowReaderMetadata,
    units: Vec<Unit>,
}

impl Parquet {
    pub fn open(file: Bytes) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(&file, Default::default()).map_err(|error| fault!("{error}"))?;
        let unit = |group: &RowGroupMetaData| {
            let mut bytes = vec![0usize; metadata.schema().fields().len()];
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let column = &mut bytes[metadata.parquet_schema().get_column_root_idx(leaf)];
                *column = column.saturating_add(decoded_bytes(chunk));
            }
            Ok(Unit {
                rows: group.num_rows().try_into().map_err(|_| fault!("the file is damaged"))?,
                bytes,
                in_place: false,
            })
        };
        let units = metadata.metadata().row_groups().iter().map(unit).collect::<Result<_>>()?;
        Ok(Self { file, metadata, units })
    }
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

    fn read(&self, unit: usize, columns: &[usize], batch_rows: usize) -> Result<Batches> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_row_groups(vec![unit])
            .with_batch_size(batch_rows)
            .build()
            .map_err(|error| fault!("{error}"))?;
        Ok(Box::new(reader.map(|batch| Ok(batch?))))
    }
}
