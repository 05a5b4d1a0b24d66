//! Finds a store's files, in their order, and opens each by its format.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tensql_core::{Result, bail, fault, suggestion};

use super::ReadOptions;
use super::ipc::{self, Ipc};
use super::parquet::{self, Parquet};
use super::shard::{Reader, guarded, map_file};

const COL_CFG_FILE: &str = "col_cfg.yaml";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Datasets,
    Parquet,
    Arrow,
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "datasets" => Ok(Self::Datasets),
            "parquet" => Ok(Self::Parquet),
            "arrow" | "arrows" | "ipc" | "feather" => Ok(Self::Arrow),
            _ => bail!("no format '{name}'; the formats are datasets, parquet and arrow"),
        }
    }
}

pub(super) struct Location {
    pub files: Vec<PathBuf>,
    /// The store's own settings, if it has any.
    pub col_cfg: Option<PathBuf>,
}

pub(super) fn locate(location: &str, format: Option<Format>, options: &ReadOptions) -> Result<Location> {
    let root = Path::new(location.strip_prefix("file://").unwrap_or(location));
    let folder = split_folder(root, options.split.as_deref())?;
    let files = if folder.join("state.json").is_file() {
        dataset_shards(&folder)?
    } else if format == Some(Format::Datasets) {
        bail!("this is not a datasets folder: it has no state.json");
    } else if root.is_dir() {
        data_files(root, format)?
    } else if root.exists() {
        vec![root.to_owned()]
    } else if root.to_string_lossy().contains("://") {
        bail!("only local files can be read, not URLs");
    } else {
        let matches = glob::glob(&root.to_string_lossy())
            .into_iter()
            .flatten()
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| fault!("{error}"))?;
        Some(matches).filter(|matches| !matches.is_empty()).ok_or_else(|| fault!("no such file or folder"))?
    };
    let col_cfg = [&folder, root].into_iter().map(|folder| folder.join(COL_CFG_FILE)).find(|file| file.is_file());
    Ok(Location { files, col_cfg })
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let name = path.file_name().unwrap_or_default().display();
    let text = std::fs::read_to_string(path).map_err(|error| fault!("{name}: {error}"))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| fault!("{name}: {error}"))
}

/// A name from a store's own index, which must not lead out of its folder.
fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        bail!("the store lists '{name}', which is outside its folder");
    }
    Ok(folder.join(name))
}

/// The folder of one split if `root` is a saved `DatasetDict`, else `root`.
fn split_folder(root: &Path, wanted: Option<&str>) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct DatasetDict {
        splits: Vec<String>,
    }
    let index = root.join("dataset_dict.json");
    if !index.is_file() {
        return match wanted {
            Some(split) if root.exists() => bail!("no split '{split}': this is not a datasets folder with splits"),
            _ => Ok(root.to_owned()),
        };
    }
    let DatasetDict { splits } = read_json(&index)?;
    match (wanted, &splits[..]) {
        (None, [only]) => inside(root, only),
        (None, _) => bail!(
            "the store has the splits {}; choose one with the option 'split', or add it to the path",
            splits.join(", ")
        ),
        (Some(split), _) if splits.iter().any(|known| known == split) => inside(root, split),
        (Some(split), _) => bail!(
            "no split '{split}' among {}{}",
            splits.join(", "),
            suggestion(split, splits.iter().map(String::as_str))
        ),
    }
}

fn dataset_shards(folder: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct State {
        #[serde(rename = "_data_files")]
        files: Vec<DataFile>,
    }
    #[derive(Deserialize)]
    struct DataFile {
        filename: String,
    }
    let State { files } = read_json(&folder.join("state.json"))?;
    if files.is_empty() {
        bail!("state.json lists no shards, so the store has no columns to read");
    }
    files.iter().map(|file| inside(folder, &file.filename)).collect()
}

/// The files directly in a folder whose extensions name a format, in the order of their names.
fn data_files(folder: &Path, format: Option<Format>) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>).map_err(|error| fault!("{error}"))?;
    let is_data = |path: &PathBuf| {
        let found = path.extension().and_then(|extension| Format::named(extension.to_str()?).ok());
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden && found.is_some_and(|found| format.is_none_or(|format| format == found))
    };
    let mut files: Vec<_> = entries.iter().map(|entry| entry.path()).filter(is_data).collect();
    if files.is_empty() {
        bail!("the folder has no state.json, and no Parquet or Arrow files");
    }
    files.sort();
    Ok(files)
}

pub(super) fn open_file(path: &Path, format: Option<Format>) -> Result<Arc<dyn Reader>> {
    if path.is_dir() {
        bail!("expected a file, but this is a folder");
    }
    let bytes = map_file(path)?;
    let is_arrow = bytes.starts_with(ipc::FILE_MAGIC) || bytes.starts_with(ipc::STREAM_MAGIC);
    guarded(|| match format {
        None | Some(Format::Parquet) if bytes.starts_with(parquet::MAGIC) => {
            Ok(Arc::new(Parquet::open(bytes)?) as Arc<dyn Reader>)
        }
        None | Some(Format::Arrow | Format::Datasets) if is_arrow => Ok(Arc::new(Ipc::open(bytes)?) as _),
        None => bail!("this is neither a Parquet nor an Arrow IPC file"),
        Some(Format::Parquet) => bail!("this is not a Parquet file"),
        Some(_) => bail!("this is not an Arrow IPC file"),
    })
}
