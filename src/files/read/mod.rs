//! A reader for each format, which gives a file's rows in units that threads can share out.

mod added;
mod arrays;
mod background;
mod csv;
pub(super) mod elements;
mod grid;
mod ipc;
mod ipc_refusals;
mod ipc_rows;
mod json_types;
mod jsonl;
mod memory;
mod npy;
mod npz;
mod parquet;
mod parquet_pages;
mod request;
mod safetensors;
mod text;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use tensql_core::types::Region;
use tensql_core::{Result, bail, fault};

pub use self::csv::Dialect;
use super::grid::{CLASSIC_MAGIC, HDF5_MAGIC, zarr};
use super::{File, Format, Packing, Place};
pub use added::{Added, WithAdded};
use arrays::Arrays;
pub use arrays::{METADATA_VERSION, Rows};
pub use background::in_background;
pub use grid::{Bands, Column as GridColumn, Grid, LIST_KEYS_KEY, Readable};
pub use memory::Memory;
pub use npy::MAGIC as NPY_MAGIC;
pub(super) use npy::dtype as numpy_dtype;
pub use parquet_pages::{check_pages, is_unbounded};
pub use request::{Request, Wanted};

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a format reads at once, such as a record batch or a row group.
#[derive(Clone)]
pub struct Unit {
    pub rows: usize,
    /// The decoded size of each column.
    pub bytes: Vec<usize>,
    /// Whether any run of its rows can be read alone, so that threads can share them out.
    pub by_rows: bool,
}

/// How a scan of some columns had best be cut, in a file that is read by rows.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The rows that are decoded together.
    pub grain: usize,
    /// The bytes that are decoded for each row, which may be more than are wanted.
    pub row_work: usize,
}

pub trait Reader: Send + Sync {
    fn schema(&self) -> SchemaRef;
    fn units(&self) -> &[Unit];

    /// Only [`Request::read`] calls this. It asks for columns in ascending order, and for a whole unit unless that is
    /// read [by rows](Unit::by_rows), which gives one batch. Structs may come with more fields than are wanted.
    fn decode(&self, request: &Request) -> Result<Batches>;

    /// The decoded size of what is wanted of a unit.
    fn bytes(&self, unit: usize, wanted: &Wanted) -> usize {
        self.units()[unit].bytes[wanted.column]
    }

    /// Whether it reads a region of a column's stored axes for less than the whole.
    fn takes_region(&self, _column: usize, _region: &Region) -> bool {
        false
    }

    fn pace(&self, _columns: &[&Wanted]) -> Pace {
        Pace { grain: 1, row_work: 0 }
    }

    /// Whether it decodes only the rows that a request [keeps](Request::keep), however they are spread.
    fn picks_rows(&self) -> bool {
        false
    }

    /// Whether its batches exist already.
    fn is_in_memory(&self) -> bool {
        false
    }

    /// All the rows of a column that is in memory.
    fn known(&self, _column: usize) -> Option<ArrayRef> {
        None
    }

    /// The value, as one row, of a column that is known to be the same in all.
    fn constant(&self, _column: usize) -> Option<ArrayRef> {
        None
    }

    /// Whether its types were found from its values, so that integers may be floats in the next file.
    fn guesses_types(&self) -> bool {
        false
    }
}

/// How a file is to be read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manner {
    /// By default, the one that its first bytes or its name tell.
    pub format: Option<Format>,
    pub rows: Rows,
    pub dialect: Dialect,
    /// For grids: the dimension that the rows run along, the group, and whether values stay as they are stored.
    pub along: Option<String>,
    pub group: Option<String>,
    pub is_undecoded: bool,
}

fn format_of(name: &str, file: &File, asked: Option<Format>) -> Result<Format> {
    if zarr::is_marker(name) {
        return Ok(Format::Zarr);
    }
    let magics: [(&[u8], _); 7] = [
        (HDF5_MAGIC, Format::NetCdf),
        (parquet::MAGIC, Format::Parquet),
        (ipc::FILE_MAGIC, Format::ArrowFile),
        (ipc::STREAM_MAGIC, Format::ArrowFile),
        (npy::MAGIC, Format::Npy),
        (npz::MAGIC, Format::Npz),
        (npz::EMPTY_MAGIC, Format::Npz),
    ];
    let start = file.read(0, file.len().min(8))?;
    let found = magics.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, format)| format);
    let found = found.or(matches!(start.strip_prefix(CLASSIC_MAGIC), Some([1 | 2 | 5, ..])).then_some(Format::NetCdf));
    // These start with no fixed bytes. HDF5 may have a block of its writer's own before them.
    let is_unmarked =
        |format: Format| format.is_text() || matches!(format.as_read(), Format::Safetensors | Format::NetCdf);
    Ok(match (asked, found, Format::of_file(name)) {
        (Some(format), ..) | (None, None, Some(format)) if format.is_text() => format,
        (asked, Some(found), _) if asked.is_none_or(|asked| asked.as_read() == found) => found,
        (_, None, Some(format)) if Packing::split(name).1.is_some() => {
            bail!("{} is not read from inside a compressed file; extract it", format.title())
        }
        (Some(format), ..) | (None, None, Some(format)) if is_unmarked(format) => format,
        _ if start.starts_with(b"FEA1") => {
            bail!("this is Feather version 1, which is not read; save it again with pyarrow")
        }
        (asked, None, named)
            if asked.or(named).is_none_or(|format| format.as_read() == Format::ArrowFile)
                && ipc::is_old_stream(file) =>
        {
            Format::ArrowStream
        }
        (Some(format), ..) | (_, _, Some(format)) => bail!("this is not in the {} format", format.as_read().title()),
        (None, _, None) => bail!(
            "this is not a Parquet, Arrow IPC, NetCDF, HDF5, npy or npz file; for safetensors, JSONL or CSV, give the option 'format'"
        ),
    })
}

/// Whether reading it waits for no server. A small file has been fetched whole, but a Zarr store is more than its first.
pub fn is_near(place: &Place, file: &File) -> bool {
    file.is_near() && (matches!(place, Place::Local(_)) || !zarr::is_marker(&place.name()))
}

/// Opens a file, which is or was at `place`.
pub fn open(place: &Place, file: File, manner: &Manner) -> Result<Arc<dyn Reader>> {
    let (name, rows, dialect) = (place.name(), manner.rows, &manner.dialect);
    let format = format_of(&name, &file, manner.format)?;
    if rows == Rows::Whole && !matches!(format, Format::Npy | Format::Npz | Format::Safetensors) && !format.is_grid() {
        bail!("the option 'rows' applies only to npy, npz, safetensors, Zarr, NetCDF and HDF5");
    }
    if (manner.along.is_some() || manner.group.is_some() || manner.is_undecoded) && !format.is_grid() {
        bail!("the options 'along', 'group' and 'decode' apply only to Zarr, NetCDF and HDF5");
    }
    if *dialect != Dialect::default() && format.as_read() != Format::Csv {
        bail!("the options 'delimiter', 'header', 'decimal' and 'date_format' apply only to CSV");
    }
    guarded(|| {
        Ok(match format {
            Format::Parquet => Arc::new(parquet::Parquet::open(file)?) as Arc<dyn Reader>,
            Format::Datasets | Format::ArrowFile | Format::ArrowStream => Arc::new(ipc::Ipc::open(file)?),
            Format::Npy => Arc::new(Arrays::new(vec![npy::open(&file)?], Vec::new(), None, rows)?),
            Format::Npz => Arc::new(npz::open(&file, rows)?),
            Format::Safetensors if name.ends_with(Format::CHECKPOINT_INDEX) => {
                Arc::new(safetensors::open_checkpoint(&file, place)?)
            }
            Format::Safetensors => Arc::new(safetensors::open(&file, rows)?),
            Format::Zarr | Format::NetCdf | Format::Hdf5 => Arc::new(Grid::open(place, file, manner)?),
            Format::Jsonl | Format::Json => Arc::new(jsonl::Jsonl::open(file)?),
            Format::Csv | Format::Tsv => Arc::new(csv::Csv::open(file, format == Format::Tsv, dialect)?),
        })
    })
}

/// Runs a decoder of untrusted bytes. Arrow's panic on some kinds of damage, which must reach the user as an error.
fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(fault!("the file is damaged")))
}

/// Fails if memory of a size that a file claims cannot be had. A decoder that asked for it would end the process.
pub(super) fn check_room(bytes: usize) -> Result<()> {
    const SURELY_THERE: usize = 64 << 20;
    if bytes > SURELY_THERE && std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_err() {
        bail!("the file states that one part of it has {bytes} bytes, and there is not that much memory");
    }
    Ok(())
}
