//! Parquet and Arrow IPC, which hold tensors in their canonical form.

use arrow::array::RecordBatch;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use tensql_core::{Error, Result};

use super::retyped::Retyped;
use super::staging::{Out, StagedFile};
use super::{Target, Writer, slices};
use crate::files::Format;

/// The most that is encoded at once, and the size of an IPC batch, which a reader that decompresses must hold.
pub(super) const SLICE_BYTES: usize = 4 << 20;

fn failed(error: ParquetError) -> Error {
    Error::new(error.to_string())
}

pub(super) struct Parquet {
    writer: ArrowWriter<Out>,
    retyped: Retyped,
    staged: StagedFile,
    group_bytes: usize,
    filled: usize,
}

impl Parquet {
    pub fn new(target: &Target) -> Result<Self> {
        let retyped = Retyped::new(target)?;
        let mut properties = WriterProperties::builder()
            .set_compression(target.options.parquet_compression)
            .set_max_row_group_row_count(None);
        let leaves = ArrowSchemaConverter::new().convert(&retyped.schema).map_err(failed)?;
        // The elements of tensors are never filtered on, and floats seldom repeat.
        for leaf in leaves.columns().iter().filter(|leaf| leaf.max_rep_level() > 0) {
            properties = properties
                .set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None)
                .set_column_dictionary_enabled(
                    leaf.path().clone(),
                    !matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE),
                );
        }
        let (staged, out) = StagedFile::new(&target.path)?;
        let writer = ArrowWriter::try_new(out, retyped.schema.clone(), Some(properties.build())).map_err(failed)?;
        Ok(Self { writer, retyped, staged, group_bytes: target.options.row_group_bytes, filled: 0 })
    }
}

impl Writer for Parquet {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (slice, bytes) in slices(&self.retyped.apply(batch)?, SLICE_BYTES.min(self.group_bytes / 8)) {
            if self.filled + bytes > self.group_bytes {
                self.writer.flush().map_err(failed)?;
                self.filled = 0;
            }
            self.writer.write(&slice).map_err(failed)?;
            self.filled += bytes;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(self.writer.into_inner().map_err(failed)?)
    }
}

enum Kind {
    File(FileWriter<Out>),
    Stream(StreamWriter<Out>),
}

pub(super) struct Ipc {
    writer: Kind,
    retyped: Retyped,
    staged: StagedFile,
}

impl Ipc {
    pub fn new(target: &Target) -> Result<Self> {
        let retyped = Retyped::new(target)?;
        let options = IpcWriteOptions::default().try_with_compression(target.options.ipc_compression)?;
        let (staged, out) = StagedFile::new(&target.path)?;
        let writer = match target.format {
            Format::ArrowStream => Kind::Stream(StreamWriter::try_new_with_options(out, &retyped.schema, options)?),
            _ => Kind::File(FileWriter::try_new_with_options(out, &retyped.schema, options)?),
        };
        Ok(Self { writer, retyped, staged })
    }
}

impl Writer for Ipc {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(slices(&self.retyped.apply(batch)?, 2 * SLICE_BYTES).try_for_each(|(slice, _)| match &mut self.writer {
            Kind::File(writer) => writer.write(&slice),
            Kind::Stream(writer) => writer.write(&slice),
        })?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.staged.commit(match self.writer {
            Kind::File(writer) => writer.into_inner()?,
            Kind::Stream(writer) => writer.into_inner()?,
        })
    }
}
