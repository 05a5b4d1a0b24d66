//! Adds files of rows to a folder, or puts them in place of those that it has, all in one step.
//!
//! One new entry is moved in. For anything more, the folder is built again beside the old one, with links to what it
//! keeps, and the two are exchanged.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use tensql_core::{Result, bail};

use super::datasets::{STATE_FILE, add_shard};
use super::part_names::name_after;
use super::staging::{Stage, resolved, sync, sync_entries, take_turn};
use crate::files::{Format, Standing, is_leftover, name_order};

/// What becomes of the rows that a folder has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// It must have none.
    Create,
    Append,
    Replace,
}

impl Mode {
    pub fn named(name: Option<&str>) -> Result<Self> {
        match name.map(str::to_ascii_lowercase).as_deref() {
            None => Ok(Self::Create),
            Some("append") => Ok(Self::Append),
            Some("replace") => Ok(Self::Replace),
            Some(other) => bail!("option 'mode': expected 'append' or 'replace', not '{other}'"),
        }
    }
}

pub struct Folder {
    stage: Stage,
    mode: Mode,
    /// That of the files which are written.
    extension: String,
    /// Whether it is a `datasets` folder, which is given one more shard.
    is_listed: bool,
}

/// The files in a folder, at any depth and in order, by their paths from it.
pub(super) fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in entries(folder)? {
        let name = PathBuf::from(entry.file_name());
        if is_folder(&entry) {
            files.extend(files_below(&entry.path())?.into_iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files.sort_by_cached_key(|file| name_order(&file.to_string_lossy()));
    Ok(files)
}

/// The columns by which a file is partitioned, from its path within its store.
pub(super) fn keys_of(file: &Path) -> Vec<String> {
    let key = |part: &OsStr| Some(crate::files::hive::parse(&part.to_string_lossy())?.0);
    file.parent().into_iter().flatten().filter_map(key).collect()
}

/// Readers would miss the rows of one of two layouts.
pub(super) fn check_alike(old: &[String], new: &[String]) -> Result<()> {
    match old {
        _ if old == new => Ok(()),
        [] => bail!("the folder has no partitions; append without PARTITIONED BY"),
        _ => bail!("the folder has partitions; append with PARTITIONED BY ({})", old.join(", ")),
    }
}

fn entries(folder: &Path) -> Result<Vec<DirEntry>> {
    Ok(folder.read_dir()?.collect::<Result<_, _>>()?)
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

/// A mount point cannot be exchanged, and a process that works in a folder would be left in the deleted one.
fn can_exchange(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|about| about.dev()).ok();
    let is_movable = |parent: &Path| device(parent) == device(folder) && access(parent, Access::WRITE_OK).is_ok();
    folder.parent().is_some_and(is_movable) && !std::env::current_dir().is_ok_and(|here| here.starts_with(folder))
}

impl Folder {
    pub fn new(target: &Path, mode: Mode, extension: &str) -> Result<Self> {
        if target.metadata().is_ok_and(|old| !old.is_dir()) {
            bail!("this is a file, and a path without an extension means a folder");
        }
        if [STATE_FILE, "dataset_dict.json"].iter().any(|index| target.join(index).exists()) {
            bail!("this is a datasets folder, which only STORED AS DATASETS can replace, and INSERT INTO can add to");
        }
        let folder = Self::unchecked(target, mode, extension)?;
        folder.has_data().map(|_| folder)
    }

    /// For one more shard of a `datasets` folder.
    pub fn of_datasets(target: &Path) -> Result<Self> {
        Ok(Self { is_listed: true, ..Self::unchecked(target, Mode::Append, "arrow")? })
    }

    /// What the folder holds is looked at only when the new files are committed.
    pub fn unchecked(target: &Path, mode: Mode, extension: &str) -> Result<Self> {
        let target = resolved(target)?;
        let home = Some(&*target).filter(|target| target.exists() && !can_exchange(target));
        Ok(Self { stage: Stage::for_folder(&target, home)?, mode, extension: extension.to_owned(), is_listed: false })
    }

    pub fn extension(&self) -> &str {
        &self.extension
    }

    /// Where the new files are to be written.
    pub fn path(&self) -> &Path {
        self.stage.path()
    }

    /// Rows are in the folder itself and in its partitions, such as `layer=3`. Other folders in it are not its own.
    fn is_partition(entry: &DirEntry) -> bool {
        is_folder(entry) && entry.file_name().to_string_lossy().contains('=') && !Self::is_hidden(entry)
    }

    fn is_hidden(entry: &DirEntry) -> bool {
        is_leftover(&entry.file_name().to_string_lossy())
    }

    fn standing(entry: &DirEntry) -> Option<Standing> {
        let format = Format::of_file(&entry.file_name().to_string_lossy())?;
        (!is_folder(entry) && !Self::is_hidden(entry)).then(|| format.standing())
    }

    /// CSV and JSON beside another format may be the user's own notes, which `replace` keeps.
    fn is_data(&self, entry: &DirEntry) -> bool {
        let own = Format::of_file(&format!(".{}", self.extension)).map(Format::standing);
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        let has_extension =
            name.ends_with(&format!(".{}", self.extension)) && !is_folder(entry) && !Self::is_hidden(entry);
        has_extension
            || Self::standing(entry).is_some_and(|standing| standing == Standing::Data || Some(standing) == own)
    }

    fn first_data(&self, folder: &Path) -> Result<Option<PathBuf>> {
        for entry in entries(folder)? {
            let found = if Self::is_partition(&entry) { self.first_data(&entry.path())? } else { None };
            let is_csv = Self::standing(&entry) == Some(Standing::PerhapsNotes);
            let holds_rows = self.is_data(&entry) || self.mode == Mode::Create && is_csv;
            if let Some(path) = found.or_else(|| holds_rows.then(|| entry.path())) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    pub fn holds_data(&self) -> Result<bool> {
        Ok(self.stage.target.is_dir() && self.first_data(&self.stage.target)?.is_some())
    }

    /// Fails if it has, and no mode was given.
    fn has_data(&self) -> Result<bool> {
        let target = &self.stage.target;
        match if target.exists() { self.first_data(target)? } else { None } {
            Some(file) if self.mode == Mode::Create => bail!(
                "the folder already holds data, such as '{}'; add to it with OPTIONS (mode 'append'), or delete its data with mode 'replace'",
                file.strip_prefix(target).unwrap_or(&file).display()
            ),
            found => Ok(found.is_some()),
        }
    }

    fn check_keys(&self) -> Result<()> {
        let keys = |folder: &Path| {
            let file = self.first_data(folder);
            file.map(|file| file.map(|file| keys_of(file.strip_prefix(folder).unwrap_or(&file))))
        };
        keys(&self.stage.target)?.zip(keys(self.path())?).map_or(Ok(()), |(old, new)| check_alike(&old, &new))
    }

    /// Names the new files of rows so that they come last, and tells where they will be.
    fn name_parts(&self) -> Result<Vec<PathBuf>> {
        let (mut last, mut parts) = (HashMap::new(), Vec::new());
        for file in files_below(self.path())? {
            let folder = self.stage.target.join(file.parent().unwrap_or(Path::new("")));
            if !file.to_string_lossy().ends_with(&format!(".{}", self.extension)) {
                continue;
            }
            let old = if self.mode == Mode::Append && folder.is_dir() && !last.contains_key(&folder) {
                entries(&folder)?
            } else {
                Vec::new()
            };
            let old = old
                .iter()
                .filter(|entry| self.is_data(entry))
                .map(|entry| name_order(&entry.file_name().to_string_lossy()));
            let name = name_after(last.remove(&folder).or(old.max().map(|(_, name)| name)).as_deref(), &self.extension);
            fs::rename(self.path().join(&file), self.path().join(file.with_file_name(&name)))?;
            parts.push(folder.join(&name));
            last.insert(folder, name);
        }
        Ok(parts)
    }

    /// Links into `to` what it lacks of `from`, but for data if that `goes`.
    fn link(&self, from: &Path, to: &Path, goes: bool) -> Result<()> {
        for entry in entries(from)? {
            let (old, new) = (entry.path(), to.join(entry.file_name()));
            if !is_folder(&entry) {
                if !(goes && self.is_data(&entry)) && new.symlink_metadata().is_err() {
                    fs::hard_link(old, new)?;
                }
                continue;
            }
            let (is_new, goes) = (!new.exists(), goes && Self::is_partition(&entry));
            fs::create_dir_all(&new)?;
            self.link(&old, &new, goes)?;
            if !(goes && is_new && fs::remove_dir(&new).is_ok()) {
                fs::set_permissions(new, entry.metadata()?.permissions())?;
            }
        }
        Ok(())
    }

    /// Gives the new files of rows.
    pub fn commit(self) -> Result<Vec<PathBuf>> {
        let _turn = take_turn(&self.stage.target);
        if self.is_listed {
            let add = |shard: &PathBuf| add_shard(&self.path().join(shard), &self.stage.target);
            return files_below(self.path())?.iter().map(add).collect();
        }
        let parts = self.name_parts()?;
        self.put_in_place().map(|()| parts)
    }

    /// Makes what was written the folder's first store. If another writer has been faster, it changes nothing, and says no.
    pub fn commit_as_first(&self) -> Result<bool> {
        let _turn = take_turn(&self.stage.target);
        if self.holds_data()? {
            return Ok(false);
        }
        if !self.path().join(STATE_FILE).exists() {
            self.name_parts()?;
        }
        self.put_in_place().map(|()| true)
    }

    fn put_in_place(&self) -> Result<()> {
        let (new, target) = (self.path(), &self.stage.target);
        if !target.exists() {
            return self.stage.commit();
        }
        let goes = self.has_data()? && self.mode == Mode::Replace;
        if self.mode == Mode::Append {
            self.check_keys()?;
        }
        match &entries(new)?[..] {
            [] if !goes => return Ok(()),
            [only] if !goes && target.join(only.file_name()).symlink_metadata().is_err() => {
                sync(&only.path())?;
                fs::rename(only.path(), target.join(only.file_name()))?;
                return sync_entries(target);
            }
            _ => {}
        }
        if !can_exchange(target) {
            bail!(
                "a mount point, the working folder, or a folder in one that is read-only cannot be changed in one step; write to a folder inside it"
            );
        }
        self.link(target, new, goes)?;
        self.stage.commit()?;
        // Another program may have added a file to the old folder meanwhile.
        self.link(new, target, goes)
    }
}
