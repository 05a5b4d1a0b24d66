//! A file or folder that is written under a hidden name beside its target, and then takes its place in one step.

use std::fs::{self, File, Permissions};
use std::io::BufWriter;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::{Builder, NamedTempFile, TempDir};
use tensql_core::{Result, bail, fault};

pub(super) type Out = BufWriter<File>;

pub(super) fn buffered(file: File) -> Out {
    BufWriter::with_capacity(1 << 20, file)
}

pub(super) fn flushed(out: Out) -> Result<File> {
    Ok(out.into_inner().map_err(std::io::IntoInnerError::into_error)?)
}

/// Where something will be, past any symbolic link.
struct Destination {
    path: PathBuf,
    folder: PathBuf,
    /// The start of the hidden name.
    prefix: String,
}

impl Destination {
    fn new(path: &Path) -> Result<Self> {
        let path: PathBuf = path.canonicalize().or_else(|_| std::path::absolute(path))?.components().collect();
        let (folder, name) =
            path.parent().zip(path.file_name()).ok_or_else(|| fault!("this is no place for a file"))?;
        fs::create_dir_all(folder)?;
        let prefix = format!(".{}.", name.to_string_lossy().chars().take(50).collect::<String>());
        Ok(Self { folder: folder.to_owned(), prefix, path })
    }

    /// `mode` is what the process's mask is applied to.
    fn hidden(&self, mode: u32) -> Builder<'_, 'static> {
        let mut builder = Builder::new();
        builder.prefix(&self.prefix).suffix(".partial").permissions(Permissions::from_mode(mode));
        builder
    }

    /// What replaces something may be read by the same people.
    fn pass_permissions_to(&self, staged: &Path) -> Result<()> {
        Ok(self.path.metadata().map_or(Ok(()), |old| fs::set_permissions(staged, old.permissions()))?)
    }
}

fn sync(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

pub(super) struct StagedFile {
    file: NamedTempFile,
    destination: Destination,
}

impl StagedFile {
    pub fn new(path: &Path) -> Result<(Self, Out)> {
        let destination = Destination::new(path)?;
        if destination.path.metadata().is_ok_and(|old| !old.is_file()) {
            bail!("this is a folder or a device, which a file cannot replace");
        }
        let file = destination.hidden(0o666).tempfile_in(&destination.folder)?;
        destination.pass_permissions_to(file.path())?;
        let out = buffered(file.as_file().try_clone()?);
        Ok((Self { file, destination }, out))
    }

    /// A file without a name, on the same disk.
    pub fn scratch(&self) -> Result<Out> {
        Ok(buffered(tempfile::tempfile_in(&self.destination.folder)?))
    }

    pub fn commit(self, out: Out) -> Result<()> {
        flushed(out)?.sync_all()?;
        self.file.persist(&self.destination.path).map_err(|error| error.error)?;
        sync(&self.destination.folder)
    }
}

pub(super) struct StagedFolder {
    folder: TempDir,
    destination: Destination,
}

impl StagedFolder {
    pub fn new(path: &Path) -> Result<Self> {
        let destination = Destination::new(path)?;
        let folder = destination.hidden(0o777).tempdir_in(&destination.folder)?;
        destination.pass_permissions_to(folder.path())?;
        Ok(Self { folder, destination })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// What was in the target's place is deleted.
    pub fn commit(self) -> Result<()> {
        self.path().read_dir()?.try_for_each(|entry| {
            let entry = entry?;
            if entry.file_type()?.is_file() { sync(&entry.path()) } else { Ok(()) }
        })?;
        sync(self.path())?;
        if self.destination.path.exists() {
            renameat_with(CWD, self.path(), CWD, &self.destination.path, RenameFlags::EXCHANGE).map_err(|error| {
                fault!("this file system cannot replace a folder in one step ({error}); write to a new one")
            })?;
        } else {
            fs::rename(self.path(), &self.destination.path)?;
        }
        sync(&self.destination.folder)
    }
}
