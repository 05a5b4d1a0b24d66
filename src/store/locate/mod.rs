//! Finds a store's files, in their order, with their settings and their partitions' keys.

mod card;
mod folder;
mod saved;
mod settings;
mod splits;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use tensql_core::{Result, bail};

use super::col_cfg::ColCfg;
use crate::files::write::{COL_CFG_FILE, Description};
use crate::files::{Entry, File, Format, Place, hive, is_leftover};
use crate::render::secrets::shown;
use card::{Card, README};
use folder::Folder;
use settings::FolderSettings;
pub(super) use tree::other_keys;

/// A file of rows.
#[derive(Clone)]
pub(super) struct Found {
    pub place: Place,
    /// If it had to be opened to be found.
    pub file: Option<File>,
    pub col_cfg: Arc<ColCfg>,
    /// Those of the partitions that it is in.
    pub keys: Vec<(String, Option<String>)>,
}

/// The folder on disk that is all of a store, to which rows can be added.
#[derive(Clone)]
pub(super) struct Home {
    pub path: PathBuf,
    pub is_datasets: bool,
    pub keys: Vec<String>,
}

#[derive(Default)]
pub(super) struct Store {
    /// There is at least one.
    pub files: Vec<Found>,
    pub description: Description,
    pub home: Option<Home>,
}

pub(super) struct Search<'a> {
    format: Option<Format>,
    split: Option<&'a str>,
    config: Option<&'a str>,
    settings: FolderSettings,
}

impl<'a> Search<'a> {
    /// A `col_cfg` stands for those of the folders.
    pub fn new(
        format: Option<Format>,
        split: Option<&'a str>,
        config: Option<&'a str>,
        col_cfg: Option<ColCfg>,
    ) -> Self {
        Self { format, split, config, settings: FolderSettings::new(col_cfg) }
    }

    /// The settings that a file would have if it were named alone.
    pub fn settings_for(file: &Place) -> Result<Arc<ColCfg>> {
        FolderSettings::new(None).of_lone_file(file)
    }

    /// The store at a file, a folder or a glob.
    pub fn run(mut self, location: &str) -> Result<Store> {
        let root = Place::new(location).map_err(|error| error.context(shown(location)))?;
        let found = self.at(&root).and_then(|store| store.map_or_else(|| self.matching(&root), Ok));
        found.map_err(|error| error.context(&root))
    }

    /// `None` if nothing is there.
    fn at(&mut self, root: &Place) -> Result<Option<Store>> {
        // A web server may answer for a folder with a page, so only a file's own name lets it be tried first. In S3, an
        // empty object may mark a folder.
        let named = self.format.filter(|&format| format == Format::Zarr).or(Format::of_file(&root.name()));
        let is_named_like_file = named.is_some_and(|format| format != Format::Zarr);
        let mut file = if is_named_like_file { root.file()? } else { None };
        if file.as_ref().is_none_or(|file| file.len() == 0) {
            let folder = Folder::at(root);
            // A web server is asked for these only if the name suggests them, or nothing else is there.
            let may_be_zarr = folder.is_listed() || named == Some(Format::Zarr);
            if let Some(store) = may_be_zarr.then(|| self.zarr(&folder)).transpose()?.flatten() {
                return Ok(Some(store));
            }
            if let Some(store) = self.saved(&folder)? {
                return Ok(Some(store));
            }
            if folder.is_listed() {
                return self.plain(&folder).map(Some);
            }
            if !is_named_like_file {
                file = root.file()?;
            }
            if file.is_none() {
                let is_asked = !may_be_zarr && named.is_none() && !root.has_folders();
                return is_asked
                    .then(|| self.zarr(&folder))
                    .transpose()?
                    .flatten()
                    .map_or_else(|| folder.check().map(|()| None), |store| Ok(Some(store)));
            }
        }
        self.check_is_no_dataset()?;
        self.check_is_unsplit()?;
        let col_cfg = self.settings.of_lone_file(root)?;
        let found = Found { place: root.clone(), file, col_cfg, keys: Vec::new() };
        Ok(Some(Store { files: vec![found], ..Store::default() }))
    }

    /// `None` unless the folder is a Zarr store, for which its first document then stands.
    fn zarr(&mut self, folder: &Folder) -> Result<Option<Store>> {
        let Some((place, file)) = folder.zarr_marker()? else { return Ok(None) };
        if let Some(other) = self.format.filter(|&format| format != Format::Zarr) {
            bail!("this is a Zarr store, and not in the {} format", other.title());
        }
        self.check_is_unsplit()?;
        let found =
            Found { place, file: Some(file), col_cfg: self.settings.of_lone_file(&folder.place)?, keys: Vec::new() };
        Ok(Some(Store { files: vec![found], ..Store::default() }))
    }

    /// A folder that `datasets` did not save.
    fn plain(&mut self, folder: &Folder) -> Result<Store> {
        self.check_is_no_dataset()?;
        let card = Card::of(folder)?;
        let mut store = match card.chosen(self.config)? {
            Some(config) => self.of_config(folder, config)?,
            None => self.of_tree(folder)?,
        };
        card.describe(&mut store.description);
        Ok(store)
    }

    /// A pattern takes all that it matches, whatever split that is in, unless one is asked for.
    fn matching(&mut self, pattern: &Place) -> Result<Store> {
        let (fixed, mut files, mut stores) = (pattern.fixed_parts(), Vec::new(), Vec::new());
        for entry in self.wanted(pattern.matches()?, &pattern.parts()[fixed..], fixed) {
            let path = entry.place.parts()[fixed..].to_vec();
            if !entry.is_folder {
                self.check_is_no_dataset()?;
                files.push((path.clone(), self.found(entry.place, &path)?));
                continue;
            }
            let mut store = self.at(&entry.place).map_err(|error| error.context(&entry.place))?.unwrap_or_default();
            for mut found in std::mem::take(&mut store.files) {
                found.keys.splice(..0, path.iter().filter_map(|folder| hive::parse(folder)));
                files.push((Vec::new(), found));
            }
            stores.push(store.description);
        }
        if files.is_empty() {
            bail!("no such file or folder");
        }
        let mut files = match self.split {
            Some(_) if stores.is_empty() => splits::choose(files, &pattern.parts()[..fixed], self.split)?.0,
            _ => files.into_iter().map(|(_, found)| found).collect(),
        };
        if stores.is_empty() && self.config.is_some() {
            bail!("the option 'config' applies only to a folder");
        }
        // Folders such as those of a sweep's runs may only look like partitions.
        if other_keys(&files).is_some() {
            files.iter_mut().for_each(|found| found.keys.clear());
        }
        Ok(Store { files, description: super::provenance::in_common(stores.iter()), home: None })
    }

    /// Without what lies beside the rows, unless the `pattern`, which follows some `fixed` parts, spells that out.
    fn wanted(&self, mut matches: Vec<Entry>, pattern: &[String], fixed: usize) -> Vec<Entry> {
        let is_asked = |name: &str| {
            pattern.iter().any(|part| {
                part.starts_with(['_', '.', 'c'])
                    && name.starts_with(part.split(['*', '?', '[']).next().unwrap_or_default())
            })
        };
        matches.retain(|entry| {
            ![COL_CFG_FILE, README].contains(&entry.name.as_str())
                && entry.place.parts().iter().skip(fixed).all(|name| !is_leftover(name) || is_asked(name))
        });
        // A wildcard in place of the extension says nothing of notes and settings, as a folder does not.
        if pattern.last().is_some_and(|last| last.ends_with('*')) {
            let standing =
                |entry: &Entry| Format::of_file(&entry.name).filter(|_| !entry.is_folder).map(Format::standing);
            let best = self.format.map(Format::standing).or(matches.iter().filter_map(standing).min());
            matches.retain(|entry| standing(entry).is_none() || standing(entry) <= best);
        }
        matches
    }

    /// `path` leads to the file from the top of its store.
    fn found(&mut self, place: Place, path: &[String]) -> Result<Found> {
        let folders = &path[..path.len().saturating_sub(1)];
        let col_cfg = self.settings.of_file(&place.store(), folders.len())?;
        Ok(Found {
            place,
            file: None,
            col_cfg,
            keys: folders.iter().filter_map(|folder| hive::parse(folder)).collect(),
        })
    }

    fn check_is_no_dataset(&self) -> Result<()> {
        if self.format == Some(Format::Datasets) {
            bail!("this is not a datasets folder: it has no state.json");
        }
        Ok(())
    }

    fn check_is_unsplit(&self) -> Result<()> {
        match (self.split, self.config) {
            (Some(split), _) => Err(splits::unsplit(split)),
            (_, Some(config)) => bail!("no configuration '{config}': the store has none"),
            _ => Ok(()),
        }
    }
}

impl Home {
    /// `None` if the folder is not on disk, or a file has other settings than a new one would, which are `col_cfg`.
    fn at(folder: &Place, is_datasets: bool, files: &[Found], col_cfg: Arc<ColCfg>) -> Result<Option<Self>> {
        let Place::Local(path) = folder else { return Ok(None) };
        let keys = files.iter().take(1).flat_map(|found| &found.keys).map(|(key, _)| key.clone()).collect();
        let is_alike = files.iter().all(|found| Arc::ptr_eq(&found.col_cfg, &col_cfg));
        Ok(is_alike.then_some(Self { path: std::path::absolute(path)?, is_datasets, keys }))
    }
}
