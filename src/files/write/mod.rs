//! A writer for each format. None touches its target until all has been written.

mod arrays;
mod datasets;
mod datasets_layout;
mod folder;
mod grid;
mod jsonl;
mod options;
mod part_names;
mod partitions;
mod retyped;
mod staging;
mod tables;
mod text;
mod upload;

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tensql_core::column::check_distinct;
use tensql_core::{Result, bail};

use super::Format;
use crate::files::batches::slices;
pub use datasets::{COL_CFG_FILE, Description, FEATURES_KEY, INFO_FILE, STATE_FILE};
pub use datasets_layout::{Layout, as_lists, as_pairs, col_cfg_text};
pub use folder::{Folder, Mode};
pub use grid::append_to_zarr;
pub use options::WriteOptions;
pub use partitions::Keys;
pub use staging::Stage;
pub use text::check_csv;
pub use upload::{UNFINISHED, Upload};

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
    /// A writer of one file in a folder's stage or, with keys, of a file or more for each partition.
    pub fn open_in(&self, folder: &Folder, keys: Option<&Keys>) -> Result<Box<dyn Writer>> {
        let (path, extension) = (folder.path().to_owned(), folder.extension());
        match keys {
            Some(keys) => {
                Ok(Box::new(partitions::Partitions::new(Self { path, ..self.clone() }, extension.into(), keys.clone())))
            }
            None => Self { path: path.join(format!("0.{extension}")), ..self.clone() }.open(),
        }
    }

    /// Whether the format can hold the columns.
    pub fn check(&self) -> Result<()> {
        check_distinct(self.schema.fields())?;
        match self.format {
            _ if self.schema.fields().is_empty() => bail!("there are no columns to write"),
            Format::Parquet | Format::ArrowFile | Format::ArrowStream => retyped::Retyped::new(self).map(drop),
            Format::Datasets => Layout::new(&self.schema).map(drop),
            Format::Npy | Format::Npz | Format::Safetensors => arrays::check(self).map(drop),
            Format::Zarr | Format::NetCdf => grid::Grids::plan(self).map(drop),
            Format::Jsonl => jsonl::check(&self.schema),
            Format::Json => Ok(()),
            csv if csv.as_read() == Format::Csv => check_csv(&self.schema),
            other => bail!("{} is only read", other.title()),
        }
    }

    /// It must have been [checked](Self::check).
    pub fn open(&self) -> Result<Box<dyn Writer>> {
        Ok(match self.format {
            Format::Parquet => Box::new(tables::Parquet::new(self)?),
            Format::ArrowFile | Format::ArrowStream => Box::new(tables::Ipc::new(self)?),
            Format::Datasets => Box::new(datasets::Datasets::new(self)?),
            Format::Npy | Format::Npz | Format::Safetensors => Box::new(arrays::Arrays::new(self)?),
            Format::Zarr | Format::NetCdf => Box::new(grid::GridWriter::new(self)?),
            Format::Jsonl => Box::new(jsonl::Jsonl::new(self)?),
            _ => Box::new(text::Text::new(self)?),
        })
    }
}
