//! A writer for each format. None touches its target until all has been written.

mod arrays;
mod datasets;
mod datasets_layout;
mod folder;
mod jsonl;
mod options;
mod retyped;
mod staging;
mod tables;
mod text;

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tensql_core::column::check_distinct;
use tensql_core::{Result, bail};

use super::Format;
use crate::files::batches::slices;
pub use datasets::COL_CFG_FILE;
pub use datasets_layout::Layout;
pub use folder::{Folder, Mode};
pub use options::WriteOptions;
pub use staging::Stage;
pub use text::check_csv;

/// Takes batches of canonical tensors. If it is dropped before it finishes, it leaves nothing behind.
pub trait Writer: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Puts what was written in the target's place, in one step.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Where and how rows of a schema are to be written.
#[derive(Debug, Clone)]
pub struct Target {
    pub path: PathBuf,
    pub format: Format,
    pub schema: SchemaRef,
    pub options: WriteOptions,
}

impl Target {
    /// Whether the format can hold the columns.
    pub fn check(&self) -> Result<()> {
        check_distinct(self.schema.fields())?;
        match self.format {
            _ if self.schema.fields().is_empty() => bail!("there are no columns to write"),
            Format::Parquet | Format::ArrowFile | Format::ArrowStream => retyped::Retyped::new(self).map(drop),
            Format::Json => Ok(()),
            Format::Csv => check_csv(&self.schema),
            Format::Datasets => Layout::new(&self.schema).map(drop),
            Format::Npy | Format::Npz | Format::Safetensors => arrays::check(self).map(drop),
            Format::Jsonl => jsonl::check(&self.schema),
        }
    }

    pub fn open(&self) -> Result<Box<dyn Writer>> {
        Ok(match self.format {
            Format::Parquet => Box::new(tables::Parquet::new(self)?),
            Format::ArrowFile | Format::ArrowStream => Box::new(tables::Ipc::new(self)?),
            Format::Datasets => Box::new(datasets::Datasets::new(self)?),
            Format::Npy | Format::Npz | Format::Safetensors => Box::new(arrays::Arrays::new(self)?),
            Format::Csv | Format::Json => {
                Box::new(text::Text::new(&self.path, &self.schema, self.format == Format::Csv)?)
            }
            Format::Jsonl => Box::new(jsonl::Jsonl::new(self)?),
        })
    }
}
