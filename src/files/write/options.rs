//! The options of `COPY`.

use std::sync::Arc;

use arrow::ipc::CompressionType;
use datafusion::common::file_options::parquet_writer::parse_compression_string;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use tensql_core::{Result, bail, fault, suggestion};

use super::Description;
use crate::files::grid::attributes::Notes;
use crate::files::{Format, Packing, parse_bytes};

#[derive(Debug, Clone)]
pub struct WriteOptions {
    pub(super) parquet_compression: Compression,
    pub(super) ipc_compression: Option<CompressionType>,
    pub(super) row_group_bytes: usize,
    pub shard_bytes: usize,
    /// Of a text file.
    pub packing: Option<Packing>,
    /// Of a `datasets` folder.
    pub description: Description,
    /// For grids: the column that is the rows' coordinate, the version of Zarr, and the attributes.
    pub(super) along: Option<String>,
    pub(super) zarr_format: u8,
    pub notes: Arc<Notes>,
}

impl WriteOptions {
    pub fn new<'a>(format: Format, given: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut options = Self {
            parquet_compression: Compression::ZSTD(ZstdLevel::default()),
            ipc_compression: None,
            row_group_bytes: 64 << 20,
            shard_bytes: 512 << 20,
            packing: None,
            description: Description::default(),
            along: None,
            zarr_format: 3,
            notes: Arc::default(),
        };
        for (key, value) in given {
            options.set(format, key, value).map_err(|error| error.context(format_args!("option '{key}'")))?;
        }
        Ok(options)
    }

    fn set(&mut self, format: Format, key: &str, given: &str) -> Result<()> {
        let value = given.to_ascii_lowercase();
        let value = value.as_str();
        let keys: &[_] = match format {
            Format::Parquet => &["compression", "row_group_bytes"],
            Format::ArrowFile | Format::ArrowStream => &["compression"],
            Format::Datasets => &["shard_bytes"],
            Format::Zarr => &["along", "zarr_format"],
            Format::NetCdf => &["along"],
            text if text.is_text() => &["compression"],
            _ => bail!("{} has no options", format.title()),
        };
        if !keys.contains(&key) {
            bail!("{} has only {}{}", format.title(), keys.join(" and "), suggestion(key, keys.iter().copied()));
        }
        let bytes = || parse_bytes(value).map_err(tensql_core::Error::new);
        match (key, format, value) {
            ("row_group_bytes", ..) => self.row_group_bytes = bytes()?,
            ("along", ..) => self.along = Some(given.to_owned()),
            ("zarr_format", _, "2" | "3") => self.zarr_format = if value == "2" { 2 } else { 3 },
            ("zarr_format", ..) => bail!("expected '2' or '3', not '{value}'"),
            ("shard_bytes", ..) => self.shard_bytes = bytes()?,
            (_, Format::Parquet, "zstd") => {}
            (_, Format::Parquet, "none") => self.parquet_compression = Compression::UNCOMPRESSED,
            (_, Format::Parquet, _) => {
                self.parquet_compression =
                    parse_compression_string(value).map_err(|error| fault!("{}", error.strip_backtrace()))?
            }
            (.., "none" | "uncompressed") => {}
            _ if format.is_text() => match Packing::named(value) {
                Some(packing @ (Packing::Gzip | Packing::Zstd)) => self.packing = Some(packing),
                _ => bail!("expected 'gzip', 'zstd' or 'none', not '{value}'"),
            },
            (.., "lz4") => self.ipc_compression = Some(CompressionType::LZ4_FRAME),
            (.., "zstd") => self.ipc_compression = Some(CompressionType::ZSTD),
            _ => bail!("expected 'lz4', 'zstd' or 'none', not '{value}'"),
        }
        Ok(())
    }
}
