//! A file or folder that is written in a hidden, private folder beside its target, and takes its place in one step.

use std::fs::{self, File, Permissions};
use std::io::BufWriter;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::{Builder, TempDir};
use tensql_core::{Result, bail, fault};

pub(super) type Out = BufWriter<File>;

pub(super) fn buffered(file: File) -> Out {
    BufWriter::with_capacity(1 << 20, file)
}

pub(super) fn flushed(out: Out) -> Result<File> {
    Ok(out.into_inner().map_err(std::io::IntoInnerError::into_error)?)
}

/// Where something will be, past any symbolic link.
pub(super) fn resolved(path: &Path) -> Result<PathBuf> {
    Ok(path.canonicalize().or_else(|_| std::path::absolute(path))?.components().collect())
}

/// Makes a file, or a folder with all that is in it, survive a loss of power.
pub(super) fn sync(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in path.read_dir()? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink() {
                sync(&entry.path())?;
            }
        }
    }
    sync_entries(path)
}

pub(super) fn sync_entries(folder: &Path) -> Result<()> {
    Ok(File::open(folder)?.sync_all()?)
}

/// Writers to one folder take turns while this is held, where the file system has locks.
pub(super) fn take_turn(target: &Path) -> Option<File> {
    File::open(target.parent()?).ok().inspect(|parent| _ = parent.lock())
}

/// A place to write what will be at a target. Whatever is there when it is dropped is deleted.
pub struct Stage {
    pub(super) target: PathBuf,
    path: PathBuf,
    pub(super) hidden: TempDir,
    _parents: NewFolders,
}

/// The folders that were made for a target, innermost first. They go again if nothing was put into them.
struct NewFolders(Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        _ = self.0.iter().try_for_each(fs::remove_dir);
    }
}

impl Stage {
    /// `home` is the folder in which the hidden one is made, by default the target's own.
    pub(super) fn new(target: &Path, home: Option<&Path>) -> Result<Self> {
        let target = resolved(target)?;
        let (folder, name) =
            target.parent().zip(target.file_name()).ok_or_else(|| fault!("this is no place for a file"))?;
        let parents = NewFolders(folder.ancestors().take_while(|above| !above.exists()).map(Path::to_owned).collect());
        fs::create_dir_all(folder)?;
        let prefix = format!(".{}.", name.to_string_lossy().chars().take(50).collect::<String>());
        let mut hidden = Builder::new();
        hidden.prefix(&prefix).suffix(".partial").permissions(Permissions::from_mode(0o700));
        let hidden = hidden.tempdir_in(home.unwrap_or(folder))?;
        // Without an extension, no glob takes a half-written file for data.
        Ok(Self { path: hidden.path().join("new"), hidden, target, _parents: parents })
    }

    pub fn for_file(target: &Path) -> Result<Self> {
        if target.metadata().is_ok_and(|old| !old.is_file()) {
            bail!("this is a folder or a device, which a file cannot replace");
        }
        Self::new(target, None)
    }

    pub(super) fn for_folder(target: &Path, home: Option<&Path>) -> Result<Self> {
        let stage = Self::new(target, home)?;
        fs::create_dir(&stage.path)?;
        Ok(stage)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Afterwards the stage holds the folder that was replaced, if one was.
    pub fn commit(&self) -> Result<()> {
        sync(&self.path)?;
        // What replaces something may be read by the same people.
        self.target.metadata().map_or(Ok(()), |old| fs::set_permissions(&self.path, old.permissions()))?;
        if self.path.is_dir() && self.target.exists() {
            renameat_with(CWD, &self.path, CWD, &self.target, RenameFlags::EXCHANGE).map_err(|error| {
                fault!("this file system cannot replace a folder in one step ({error}); write to a new one")
            })?;
        } else {
            fs::rename(&self.path, &self.target)?;
        }
        self.target.parent().map_or(Ok(()), sync_entries)
    }
}

pub(super) struct StagedFile(Stage);

impl StagedFile {
    pub fn new(path: &Path) -> Result<(Self, Out)> {
        let stage = Stage::for_file(path)?;
        let out = buffered(File::options().read(true).write(true).create_new(true).open(stage.path())?);
        Ok((Self(stage), out))
    }

    /// A file without a name, on the same disk.
    pub fn scratch(&self) -> Result<Out> {
        Ok(buffered(tempfile::tempfile_in(self.0.hidden.path())?))
    }

    pub fn commit(self, out: Out) -> Result<()> {
        flushed(out)?;
        self.0.commit()
    }
}
