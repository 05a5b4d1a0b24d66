//! The folders that `save_to_disk` of `datasets` writes.

use serde::Deserialize;
use serde_json::Value;
use tensql_core::{Result, bail};

use super::folder::Folder;
use super::{Found, Home, Search, Store, splits};
use crate::files::write::{Description, INFO_FILE, STATE_FILE};

#[derive(Deserialize)]
struct DatasetDict {
    splits: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct State {
    #[serde(rename = "_data_files")]
    pub files: Vec<DataFile>,
    #[serde(rename = "_split", default)]
    split: Value,
}

#[derive(Deserialize)]
pub(super) struct DataFile {
    pub filename: String,
}

impl Search<'_> {
    /// `None` if the folder is of another kind.
    pub(super) fn saved(&mut self, folder: &Folder) -> Result<Option<Store>> {
        let Some(DatasetDict { splits }) = folder.json("dataset_dict.json")? else {
            let store = self.dataset(folder, None)?;
            return store.map(|store| self.check_is_unsplit().map(|()| store)).transpose();
        };
        if let Some(config) = self.config {
            bail!("no configuration '{config}': the store has none");
        }
        let split = splits::one_of(&Vec::from_iter(splits.iter().map(String::as_str)), self.split)?;
        let Some(mut store) = self.dataset(&Folder::at(&folder.place.join(split)?), Some(folder))? else {
            bail!("the split '{split}' has no {STATE_FILE}");
        };
        store.description.split.get_or_insert_with(|| split.to_owned());
        Ok(Some(store))
    }

    /// The shards that a folder lists, if it does.
    pub(super) fn dataset(&mut self, folder: &Folder, above: Option<&Folder>) -> Result<Option<Store>> {
        let Some(State { files, split }) = folder.json(STATE_FILE)? else { return Ok(None) };
        if files.is_empty() {
            bail!("{STATE_FILE} lists no shards, so the store has no columns to read");
        }
        above.into_iter().chain([folder]).try_for_each(|folder| self.settings.look_in(folder))?;
        let col_cfg = self.settings.of_folder(&folder.place, above.iter().count())?;
        let found = |DataFile { filename }| {
            Ok(Found { place: folder.place.join(&filename)?, file: None, col_cfg: col_cfg.clone(), keys: Vec::new() })
        };
        let files = files.into_iter().map(found).collect::<Result<Vec<_>>>()?;
        // No row depends on this file.
        let info: Value = folder.json(INFO_FILE).ok().flatten().unwrap_or_default();
        let description = Description {
            features: info["features"].as_object().cloned().unwrap_or_default(),
            credits: Description::CREDITS.map(|key| info[key].as_str().unwrap_or_default().to_owned()),
            split: split.as_str().map(str::to_owned),
        };
        Ok(Some(Store { home: Home::at(&folder.place, true, &files, col_cfg)?, files, description }))
    }
}
