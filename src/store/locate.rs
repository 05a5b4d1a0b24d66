//! Finds a store's files, in their order.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tensql_core::{Result, bail, fault, suggestion};

use super::col_cfg::ColCfg;
use crate::files::write::COL_CFG_FILE;
use crate::files::{File, Format, Place};
use crate::render::secrets::shown;

/// The largest of a `datasets` folder's own JSON files, in bytes.
const MOST_INDEX_BYTES: usize = 64 << 20;

/// A file, with the settings of its folder unless others are given.
pub(super) struct Found {
    pub place: Place,
    pub file: File,
    pub col_cfg: Arc<ColCfg>,
}

pub(super) struct Search<'a> {
    pub format: Option<Format>,
    pub split: Option<&'a str>,
    pub col_cfg: Option<Arc<ColCfg>>,
}

impl Search<'_> {
    /// The files of a file, a folder or a glob. There is at least one.
    pub fn run(&self, location: &str) -> Result<Vec<Found>> {
        let root = Place::new(location).map_err(|error| error.context(shown(location)))?;
        let within = |place: &Place| self.within(place).map_err(|error| error.context(place));
        if let Some(found) = within(&root)? {
            return Ok(found);
        }
        let matches = root.matches().map_err(|error| error.context(&root))?;
        let found: Vec<_> =
            matches.iter().map(within).collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect();
        if found.is_empty() {
            bail!("{root}: no such file or folder");
        }
        Ok(found)
    }

    /// `None` if nothing is there.
    fn within(&self, root: &Place) -> Result<Option<Vec<Found>>> {
        // A web server may answer for a folder with a page, so only a file's own name lets it be tried first.
        let is_named_like_file = Format::of_file(&root.name()).is_some();
        if is_named_like_file && let Some(file) = root.file()? {
            return self.single(root, file);
        }
        let folder = match read_json::<DatasetDict>(root, "dataset_dict.json")? {
            Some(splits) => root.join(splits.choose(self.split)?)?,
            None => root.clone(),
        };
        let files = match read_json::<State>(&folder, "state.json")? {
            Some(state) => state.shards(&folder)?,
            None if !is_named_like_file && let Some(file) = root.file()? => return self.single(root, file),
            None => match folder.entries()? {
                None => return Ok(None),
                Some(entries) => self.check_is_no_dataset().and_then(|()| self.data_files(entries))?,
            },
        };
        if let Some(split) = self.split.filter(|_| folder.to_string() == root.to_string()) {
            bail!("no split '{split}': this is not a datasets folder with splits");
        }
        let col_cfg = self.col_cfg(&[&folder, root])?;
        let found = |place: Place| {
            let file = place.file().and_then(|file| file.ok_or_else(|| fault!("no such file")));
            Ok(Found { file: file.map_err(|error| error.context(&place))?, place, col_cfg: col_cfg.clone() })
        };
        files.into_iter().map(found).collect::<Result<_>>().map(Some)
    }

    fn check_is_no_dataset(&self) -> Result<()> {
        match (self.split, self.format) {
            (Some(split), _) => bail!("no split '{split}': this is not a datasets folder with splits"),
            (_, Some(Format::Datasets)) => bail!("this is not a datasets folder: it has no state.json"),
            _ => Ok(()),
        }
    }

    fn single(&self, place: &Place, file: File) -> Result<Option<Vec<Found>>> {
        self.check_is_no_dataset()?;
        Ok(Some(vec![Found { place: place.clone(), file, col_cfg: self.col_cfg(&[])? }]))
    }

    fn col_cfg(&self, folders: &[&Place]) -> Result<Arc<ColCfg>> {
        for folder in folders.iter().filter(|_| self.col_cfg.is_none()) {
            let place = folder.join(COL_CFG_FILE)?;
            if let Some(file) = place.file()? {
                return ColCfg::read(&place.to_string(), &file).map(Arc::new);
            }
        }
        Ok(self.col_cfg.clone().unwrap_or_default())
    }

    /// Those whose extensions name a format.
    fn data_files(&self, mut entries: Vec<Place>) -> Result<Vec<Place>> {
        entries.retain(|entry| {
            let is_wanted = |found: Format| self.format.is_none_or(|format| format.as_read() == found.as_read());
            !entry.name().starts_with('.') && Format::of_file(&entry.name()).is_some_and(is_wanted)
        });
        if entries.is_empty() {
            bail!("the folder has no state.json, and no Parquet, Arrow, npy, npz, safetensors or JSONL files");
        }
        Ok(entries)
    }
}

fn read_json<T: DeserializeOwned>(folder: &Place, name: &str) -> Result<Option<T>> {
    let parse = |file: File| {
        let text = file.text(MOST_INDEX_BYTES)?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| fault!("{error}"))
    };
    folder.join(name)?.file()?.map(parse).transpose().map_err(|error| error.context(name))
}

#[derive(Deserialize)]
struct DatasetDict {
    splits: Vec<String>,
}

impl DatasetDict {
    fn choose(&self, wanted: Option<&str>) -> Result<&str> {
        let (names, listed) = (|| self.splits.iter().map(String::as_str), self.splits.join(", "));
        match (wanted, &self.splits[..]) {
            (None, [only]) => Ok(only),
            (None, _) => {
                bail!("the store has the splits {listed}; choose one with the option 'split', or add it to the path")
            }
            (Some(split), _) => names()
                .find(|known| *known == split)
                .ok_or_else(|| fault!("no split '{split}' among {listed}{}", suggestion(split, names()))),
        }
    }
}

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

impl State {
    fn shards(&self, folder: &Place) -> Result<Vec<Place>> {
        if self.files.is_empty() {
            bail!("state.json lists no shards, so the store has no columns to read");
        }
        self.files.iter().map(|file| folder.join(&file.filename)).collect()
    }
}
