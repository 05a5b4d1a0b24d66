//! A reader for each format, which gives a file's rows in units that threads can share out.

mod arrays;
mod background;
mod elements;
mod ipc;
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

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tensql_core::types::Region;
use tensql_core::{Result, bail, fault};

use super::{File, Format};
use arrays::Arrays;
pub use arrays::{METADATA_VERSION, Rows};
pub use background::in_background;
pub use memory::Memory;
pub use npy::MAGIC as NPY_MAGIC;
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
}

/// Opens a file as the format that is asked for, or else as the one that its first bytes or its name tell.
pub fn open(name: &str, file: File, asked: Option<Format>, rows: Rows) -> Result<Arc<dyn Reader>> {
    let magics: [(&[u8], _); 6] = [
        (parquet::MAGIC, Format::Parquet),
        (ipc::FILE_MAGIC, Format::ArrowFile),
        (ipc::STREAM_MAGIC, Format::ArrowFile),
        (npy::MAGIC, Format::Npy),
        (npz::MAGIC, Format::Npz),
        (npz::EMPTY_MAGIC, Format::Npz),
    ];
    let start = file.read(0, file.len().min(8))?;
    let found = magics.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, format)| format);
    let format = match (asked.map(Format::as_read), found, Format::of_file(name)) {
        // These two start with no fixed bytes.
        (Some(format @ (Format::Safetensors | Format::Jsonl)), ..)
        | (None, None, Some(format @ (Format::Safetensors | Format::Jsonl))) => format,
        (asked, Some(found), _) if asked.is_none_or(|asked| asked == found) => found,
        (Some(format), ..) | (_, _, Some(format)) => bail!("this is not in the {} format", format.title()),
        (None, _, None) => bail!(
            "this is not a Parquet, Arrow IPC, npy or npz file; for safetensors or JSONL, give the option 'format'"
        ),
    };
    if rows == Rows::Whole && !matches!(format, Format::Npy | Format::Npz | Format::Safetensors) {
        bail!("the option 'rows' applies only to npy, npz and safetensors");
    }
    guarded(|| {
        Ok(match format {
            Format::Parquet => Arc::new(parquet::Parquet::open(file)?) as Arc<dyn Reader>,
            Format::Datasets | Format::ArrowFile | Format::ArrowStream => Arc::new(ipc::Ipc::open(file)?),
            Format::Npy => Arc::new(Arrays::new(vec![npy::open(&file)?], None, rows)?),
            Format::Npz => Arc::new(npz::open(&file, rows)?),
            Format::Safetensors => Arc::new(safetensors::open(&file, rows)?),
            Format::Jsonl => Arc::new(jsonl::Jsonl::open(file)?),
            Format::Csv | Format::Json => bail!("{} is not read", format.title()),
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
