//! The formats, by their names and extensions.

use serde::{Deserialize, Serialize};
use tensql_core::{Result, fault};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Datasets,
    Parquet,
    ArrowFile,
    ArrowStream,
    Npy,
    Npz,
    Safetensors,
    Jsonl,
    /// This and `Json` are only written, and only for results without tensors.
    Csv,
    Json,
}

impl Format {
    /// Each is also an extension.
    pub const NAMES: [(&str, Self); 11] = [
        ("datasets", Self::Datasets),
        ("parquet", Self::Parquet),
        ("arrow", Self::ArrowFile),
        ("feather", Self::ArrowFile),
        ("ipc", Self::ArrowFile),
        ("arrows", Self::ArrowStream),
        ("npy", Self::Npy),
        ("npz", Self::Npz),
        ("safetensors", Self::Safetensors),
        ("jsonl", Self::Jsonl),
        ("ndjson", Self::Jsonl),
    ];

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, format)| format).ok_or_else(|| {
            fault!("no format '{name}'; the formats are datasets, parquet, arrow, npy, npz, safetensors and jsonl")
        })
    }

    /// The format that a file's extension names.
    pub fn of_file(name: &str) -> Option<Self> {
        Self::named(name.rsplit_once('.')?.1).ok()
    }

    /// One reader takes the kinds of Arrow IPC alike.
    pub fn as_read(self) -> Self {
        if matches!(self, Self::Datasets | Self::ArrowStream) { Self::ArrowFile } else { self }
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
            Self::Jsonl => "JSONL",
            Self::Csv => "CSV",
            Self::Json => "JSON",
        }
    }
}
