//! The formats, by their names and extensions.

use serde::{Deserialize, Serialize};
use tensql_core::{Result, fault};

use super::Packing;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Datasets,
    Parquet,
    ArrowFile,
    ArrowStream,
    Npy,
    Npz,
    Safetensors,
    Zarr,
    NetCdf,
    /// It is only read.
    Hdf5,
    Jsonl,
    /// This and the next two are written only for results without tensors.
    Csv,
    Tsv,
    /// It is read as JSONL, which is what Spark and DataFusion write under this name.
    Json,
}

/// How sure it is that a file in a folder holds rows. Only the surest that a folder has count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Data,
    /// Such a file may be a model's weights, or what the rows were made from.
    PerhapsSource,
    PerhapsNotes,
    PerhapsSettings,
}

impl Format {
    /// Any other format is given dense `float32`.
    pub fn compact(self) -> tensql_core::types::Compact {
        let is_arrow = matches!(self, Self::Parquet | Self::ArrowFile | Self::ArrowStream);
        tensql_core::types::Compact { bfloat16: is_arrow || self == Self::Safetensors, sparse: is_arrow }
    }

    /// Each is also an extension.
    pub const NAMES: [(&str, Self); 20] = [
        ("datasets", Self::Datasets),
        ("parquet", Self::Parquet),
        ("arrow", Self::ArrowFile),
        ("feather", Self::ArrowFile),
        ("ipc", Self::ArrowFile),
        ("arrows", Self::ArrowStream),
        ("npy", Self::Npy),
        ("npz", Self::Npz),
        ("safetensors", Self::Safetensors),
        ("zarr", Self::Zarr),
        ("nc", Self::NetCdf),
        ("netcdf", Self::NetCdf),
        ("nc4", Self::NetCdf),
        ("hdf5", Self::Hdf5),
        ("h5", Self::Hdf5),
        ("jsonl", Self::Jsonl),
        ("ndjson", Self::Jsonl),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("json", Self::Json),
    ];

    /// How the index of a checkpoint in several files ends.
    pub const CHECKPOINT_INDEX: &str = ".safetensors.index.json";

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, format)| format).ok_or_else(|| {
            fault!("no format '{name}'; the formats are datasets, parquet, arrow, npy, npz, safetensors, zarr, netcdf, hdf5, jsonl and csv")
        })
    }

    /// The format that a file's extension names, also before that of a packing.
    pub fn of_file(name: &str) -> Option<Self> {
        if name.ends_with(Self::CHECKPOINT_INDEX) {
            return Some(Self::Safetensors);
        }
        Self::named(Packing::split(name).0.rsplit_once('.')?.1).ok()
    }

    /// The format whose reader takes this one.
    pub fn as_read(self) -> Self {
        match self {
            Self::Datasets | Self::ArrowStream => Self::ArrowFile,
            Self::Hdf5 => Self::NetCdf,
            Self::Tsv => Self::Csv,
            Self::Json => Self::Jsonl,
            other => other,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self.as_read(), Self::Jsonl | Self::Csv)
    }

    pub fn is_grid(self) -> bool {
        matches!(self, Self::Zarr | Self::NetCdf | Self::Hdf5)
    }

    /// Whether one store of it is a folder.
    pub fn is_folder(self) -> bool {
        matches!(self, Self::Datasets | Self::Zarr)
    }

    pub fn standing(self) -> Standing {
        match self {
            Self::Csv | Self::Tsv => Standing::PerhapsNotes,
            Self::Json => Standing::PerhapsSettings,
            _ if self.is_grid() => Standing::PerhapsSource,
            _ => Standing::Data,
        }
    }

    /// What messages call it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Datasets => "datasets",
            Self::Parquet => "Parquet",
            Self::ArrowFile | Self::ArrowStream => "Arrow IPC",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::Zarr => "Zarr",
            Self::NetCdf => "NetCDF",
            Self::Hdf5 => "HDF5",
            Self::Jsonl => "JSONL",
            Self::Csv => "CSV",
            Self::Tsv => "TSV",
            Self::Json => "JSON",
        }
    }
}

/// Whether a name in a folder is that of something which writers leave beside their rows, such as Spark's `_temporary`
/// or the results that `datasets` caches. A partition's key may start with an underscore.
pub fn is_leftover(name: &str) -> bool {
    name.starts_with('.')
        || name.starts_with('_') && !name.contains('=')
        || name.starts_with("cache-") && name.ends_with(".arrow")
}
