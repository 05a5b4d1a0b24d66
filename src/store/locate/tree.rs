//! The files of a folder that lists none: those in it, in its partitions, or else in its splits.

use tensql_core::{Result, bail};

use super::card::{Card, README};
use super::folder::Folder;
use super::{Found, Home, Search, Store, splits};
use crate::files::write::{Description, INFO_FILE, STATE_FILE, UNFINISHED};
use crate::files::{Entry, Format, Place, Standing, hive, is_leftover};

/// A link may lead back up.
const MOST_DEPTH: usize = 16;

/// JSON that is never rows.
const SETTINGS: [&str; 4] = [INFO_FILE, STATE_FILE, "dataset_infos.json", "config.json"];

/// A file that may hold rows, with its path from the top.
struct Candidate {
    path: Vec<String>,
    place: Place,
    standing: Standing,
}

impl Candidate {
    /// Whether only partitions lie between it and the top.
    fn is_direct(&self) -> bool {
        self.path.iter().rev().skip(1).all(|folder| hive::parse(folder).is_some())
    }
}

/// A file whose partitions have other keys than those of the first.
pub(in crate::store) fn other_keys(files: &[Found]) -> Option<&Found> {
    let is_alike = |found: &&Found| found.keys.iter().map(|key| &key.0).eq(files[0].keys.iter().map(|key| &key.0));
    files.iter().find(|found| !is_alike(found))
}

impl Search<'_> {
    /// A file of rows that a folder has by its README, or in subfolders that are read only while it has none itself.
    pub fn nested_file(folder: &Place) -> Option<Place> {
        let (folder, mut files) = (Folder::at(folder), Vec::new());
        Search::new(None, None, None, None).gather(&folder, &mut Vec::new(), false, &mut files).ok()?;
        let is_saved = !folder.lacks(STATE_FILE) || !folder.lacks("dataset_dict.json");
        let is_listed = Card::of(&folder).is_ok_and(|card| !matches!(card.chosen(None), Ok(None)));
        let best = files.iter().map(|file| file.standing).min();
        files.retain(|file| Some(file.standing) == best && !is_saved);
        match files.iter().any(Candidate::is_direct) {
            _ if is_listed && !is_saved => files.pop().map(|file| file.place).or(folder.place.join(README).ok()),
            true => None,
            false => files.pop().map(|file| file.place),
        }
    }

    pub(super) fn of_tree(&mut self, folder: &Folder) -> Result<Store> {
        if let Some(config) = self.config.take() {
            let inner = Folder::at(&folder.place.join(config)?);
            let store = if inner.is_listed() { self.at(&inner.place)? } else { None };
            self.config = Some(config);
            return store.ok_or_else(|| tensql_core::fault!("no configuration '{config}'{}", subfolders(folder)));
        }
        if let Some(log) =
            folder.entries().iter().find(|entry| ["_delta_log", ".hoodie"].contains(&entry.name.as_str()))
        {
            bail!(
                "the folder has {}, a log of which files count, and that is not read; a glob reads them all, also those that were removed",
                log.name
            );
        }
        let mut candidates = Vec::new();
        self.gather(folder, &mut Vec::new(), false, &mut candidates)?;
        let best = candidates.iter().map(|file| file.standing).min();
        candidates.retain(|file| Some(file.standing) == best);
        if candidates.iter().any(Candidate::is_direct)
            && (self.split.is_none() || candidates.iter().all(Candidate::is_direct))
        {
            candidates.retain(Candidate::is_direct);
        }
        let (count, is_direct) = (candidates.len(), candidates.iter().all(Candidate::is_direct));
        let indexes: Vec<_> =
            candidates.iter().filter(|file| file.place.name().ends_with(Format::CHECKPOINT_INDEX)).collect();
        let is_checkpoint = !indexes.is_empty();
        let candidates = match indexes[..] {
            [] if count == 0 => bail!(
                "the folder has no state.json, and no Parquet, Arrow, Zarr, NetCDF, HDF5, npy, npz, safetensors, JSONL or CSV files{}",
                subfolders(folder)
            ),
            [] => candidates.iter().collect(),
            [_] => indexes,
            [first, second, ..] => bail!(
                "the folder has several checkpoints, such as {} and {}; name one",
                first.place.name(),
                second.place.name()
            ),
        };
        let paths = candidates.into_iter().map(|file| (file.path.clone(), file)).collect();
        let (chosen, split) = splits::choose(paths, &folder.place.parts(), self.split)?;
        // Each split may have been saved by `datasets`, which lists its shards.
        if let [first, ..] = chosen[..]
            && !first.is_direct()
            && let Some(parent) = first.place.parent()
            && chosen.iter().all(|file| file.place.parent().is_some_and(|other| other.parts() == parent.parts()))
            && let Some(store) = self.dataset(&Folder::at(&parent), Some(folder))?
        {
            return Ok(store);
        }
        let files = chosen.iter().map(|file| self.found(file.place.clone(), &file.path)).collect::<Result<Vec<_>>>()?;
        if let Some(other) = other_keys(&files) {
            bail!("{} and {} are not partitioned alike; choose files with a glob", files[0].place, other.place);
        }
        let is_whole = is_direct && !is_checkpoint && files.len() == count;
        let home =
            Home::at(&folder.place, false, &files, self.settings.of_folder(&folder.place, 0)?)?.filter(|_| is_whole);
        Ok(Store { files, description: Description { split, ..Description::default() }, home })
    }

    /// Within a split, all folders count.
    fn gather(
        &mut self,
        folder: &Folder,
        path: &mut Vec<String>,
        is_in_split: bool,
        files: &mut Vec<Candidate>,
    ) -> Result<()> {
        if path.len() > MOST_DEPTH {
            bail!("{} is more than {MOST_DEPTH} folders deep", folder.place);
        }
        folder.check().map_err(|error| error.context(&folder.place))?;
        if let Some(list) = folder.entries().iter().find(|entry| entry.name.starts_with(UNFINISHED)) {
            bail!(
                "a COPY into the folder has not finished; if it was killed, delete the files that {} lists, and then that",
                list.place
            );
        }
        self.settings.look_in(folder)?;
        let entries = || folder.entries().iter().filter(|entry| !is_leftover(&entry.name));
        let has_data = entries().any(|entry| !entry.is_folder && self.standing(entry) == Some(Standing::Data));
        for entry in entries() {
            let standing = self.standing(entry);
            path.push(entry.name.clone());
            let is_partition = hive::parse(&entry.name).is_some();
            let is_split = !is_partition && splits::named_in(&entry.name).is_some();
            // Spark calls a folder of files as one file would be called.
            let is_layout = is_split || entry.name == splits::DATA || path.len() > 1 && standing.is_some();
            if !entry.is_folder {
                files.extend(standing.map(|standing| Candidate {
                    path: path.clone(),
                    place: entry.place.clone(),
                    standing,
                }));
            } else if Format::of_file(&entry.name) == Some(Format::Zarr)
                && let Some(standing) = standing
                && let Some((place, _)) = Folder::at(&entry.place).zarr_marker()?
            {
                files.push(Candidate { path: path.clone(), place, standing });
            } else if is_partition || is_in_split || is_layout && (!has_data || self.split.is_some()) {
                self.gather(&Folder::at(&entry.place), path, is_in_split || is_split, files)?;
            }
            path.pop();
        }
        Ok(())
    }

    /// `None` unless its extension names a format that is wanted.
    fn standing(&self, entry: &Entry) -> Option<Standing> {
        let found = Format::of_file(&entry.name).filter(|_| !SETTINGS.contains(&entry.name.as_str()))?;
        self.format.is_none_or(|format| format.as_read() == found.as_read()).then(|| found.standing())
    }
}

fn subfolders(folder: &Folder) -> String {
    let names = folder.entries().iter().filter(|entry| entry.is_folder && !is_leftover(&entry.name));
    match &Vec::from_iter(names.take(20).map(|entry| entry.name.as_str()))[..] {
        [] => String::new(),
        names => format!(
            "; the path, or the option 'config', may name one of its subfolders, which are {}",
            names.join(", ")
        ),
    }
}
