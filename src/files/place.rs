//! A path or a URL.

use std::collections::HashSet;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use tensql_core::{Result, bail, fault};

use super::grid::zarr;
use super::read::check_room;
use super::remote::Server;
use super::{File, name_order};
use crate::render::secrets::shown;

/// As in a shell, so that a pattern never takes a hidden file, such as one that is being written.
const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone)]
pub enum Place {
    Local(PathBuf),
    /// The key has no slash at either end.
    Remote(Arc<Server>, String),
}

/// Something in a folder.
#[derive(Clone)]
pub struct Entry {
    pub place: Place,
    pub name: String,
    pub is_folder: bool,
}

/// A place as another process can find it, whatever its working folder.
#[derive(Clone, Serialize, Deserialize)]
pub enum Address {
    Path(PathBuf),
    Key { server: String, key: String },
}

fn has_wildcard(part: &str) -> bool {
    part.contains(['*', '?', '['])
}

impl Place {
    pub fn new(text: &str) -> Result<Self> {
        match text.strip_prefix("file://") {
            None if text.contains("://") => Server::of(text).map(|(server, key)| Self::Remote(server, key)),
            path => Ok(Self::Local(path.unwrap_or(text).into())),
        }
    }

    pub fn address(&self) -> Result<Address> {
        Ok(match self {
            Self::Local(path) => Address::Path(std::path::absolute(path)?),
            Self::Remote(server, key) => Address::Key { server: server.url.clone(), key: key.clone() },
        })
    }

    #[cfg(feature = "cluster")]
    pub fn at(address: &Address) -> Result<Self> {
        Ok(match address {
            Address::Path(path) => Self::Local(path.clone()),
            Address::Key { server, key } => Self::Remote(Server::of(server)?.0, key.clone()),
        })
    }

    /// The names that lead to it.
    pub fn parts(&self) -> Vec<String> {
        match self {
            Self::Local(path) => {
                let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
                names.map(|part| part.as_os_str().to_string_lossy().into_owned()).collect()
            }
            Self::Remote(server, key) => key.split_terminator('/').map(|part| server.name_of(part)).collect(),
        }
    }

    /// How many of its parts come before the first wildcard.
    pub fn fixed_parts(&self) -> usize {
        self.parts().iter().take_while(|part| !has_wildcard(part)).count()
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        match self {
            Self::Local(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Remote(server, key) => server.name_of(key.rsplit('/').next().unwrap_or_default()),
        }
    }

    /// The folder that holds it.
    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Local(path) => path.file_name().and(path.parent()).map(|parent| Self::Local(parent.into())),
            Self::Remote(_, key) if key.is_empty() => None,
            Self::Remote(server, key) => {
                Some(Self::Remote(server.clone(), key.rsplit_once('/').unwrap_or_default().0.to_owned()))
            }
        }
    }

    /// Whether it has folders whose entries can be listed, which a web server has not.
    pub fn has_folders(&self) -> bool {
        !matches!(self, Self::Remote(server, _) if !server.has_folders())
    }

    /// What a store's own index lists, which must not lead out of its folder.
    pub fn join(&self, name: &str) -> Result<Self> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            bail!("the store lists '{name}', which is outside its folder");
        }
        let parts = name.split('/').filter(|part| !matches!(*part, "" | "."));
        Ok(match self {
            Self::Local(path) => Self::Local(parts.fold(path.clone(), |path, part| path.join(part))),
            Self::Remote(server, key) => {
                let own = Some(key.clone()).filter(|key| !key.is_empty());
                let parts: Vec<_> = own.into_iter().chain(parts.map(|part| server.part_for(part))).collect();
                Self::Remote(server.clone(), parts.join("/"))
            }
        })
    }

    /// `None` if there is nothing here, or a folder.
    pub fn file(&self) -> Result<Option<File>> {
        match self {
            Self::Local(path) => match path.metadata() {
                Ok(about) if about.is_file() => File::local(path).map(Some),
                Ok(about) if about.is_dir() => Ok(None),
                Ok(_) => bail!("this is not a regular file"),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
                Err(error) => Err(error.into()),
            },
            Self::Remote(server, key) => server.file(key, false),
        }
    }

    /// As [`Self::file`], for one that a store need not have. To those who may not list a bucket, S3 answers that a
    /// missing file is forbidden.
    pub fn optional_file(&self) -> Result<Option<File>> {
        match self {
            Self::Local(_) => self.file(),
            Self::Remote(server, key) => server.file(key, true),
        }
    }

    /// All the bytes of a file, in one request. `None` if there is no such file.
    pub fn download(&self) -> Result<Option<Bytes>> {
        match self {
            Self::Local(path) => match path.metadata() {
                Ok(about) if about.is_file() => {
                    check_room(about.len() as usize).and_then(|()| Ok(Some(std::fs::read(path)?.into())))
                }
                Ok(_) => bail!("this is not a regular file"),
                // A link that leads nowhere stands for bytes that are not here.
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
                Err(error) => Err(error.into()),
            },
            Self::Remote(server, key) => server.download(key)?.map(|file| file.bytes()).transpose(),
        }
    }

    /// The same place, whatever the working folder becomes.
    pub fn absolute(&self) -> Result<Self> {
        Ok(if let Self::Local(path) = self { Self::Local(std::path::absolute(path)?) } else { self.clone() })
    }

    /// The store that this file is or, for Zarr, stands for.
    pub fn store(&self) -> Self {
        self.parent().filter(|_| zarr::is_marker(&self.name())).unwrap_or_else(|| self.clone())
    }

    pub fn existing_file(&self) -> Result<File> {
        self.file().and_then(|file| file.ok_or_else(|| fault!("no such file"))).map_err(|error| error.context(self))
    }

    /// What is directly in a folder, in the order of its names. `None` if this is no folder.
    pub fn entries(&self) -> Result<Option<Vec<Entry>>> {
        let entry = |place: Self, is_folder| Entry { name: place.name(), place, is_folder };
        let mut entries: Vec<_> = match self {
            Self::Local(path) if !path.is_dir() => return Ok(None),
            Self::Local(path) => {
                let local = |found: std::fs::DirEntry| {
                    let is_folder = !found.file_type()?.is_file() && found.path().is_dir();
                    Ok(entry(Self::Local(found.path()), is_folder))
                };
                path.read_dir()?.map(|found| local(found?)).collect::<Result<_>>()?
            }
            Self::Remote(server, key) => match server.list(key, false)? {
                keys if keys.is_empty() => return Ok(None),
                keys => keys
                    .into_iter()
                    .map(|(key, is_folder)| entry(Self::Remote(server.clone(), key), is_folder))
                    .collect(),
            },
        };
        entries.sort_by_cached_key(|entry| name_order(&entry.name));
        Ok(Some(entries))
    }

    /// The files and folders that match this as a pattern, in the order of their names.
    pub fn matches(&self) -> Result<Vec<Entry>> {
        match self {
            Self::Local(path) => Self::Local(PathBuf::new()).matching(&path.to_string_lossy()),
            Self::Remote(server, key) => Self::Remote(server.clone(), String::new()).matching(key),
        }
    }

    /// The same for a pattern within this folder.
    pub fn matching(&self, pattern: &str) -> Result<Vec<Entry>> {
        let within = |folder: &str| match Pattern::escape(folder) {
            folder if folder.is_empty() => pattern.to_owned(),
            folder => format!("{folder}/{pattern}"),
        };
        let entry = |place: Self, is_folder| Entry { name: place.name(), place, is_folder };
        let mut found = Vec::new();
        match self {
            Self::Local(path) => {
                for path in glob::glob_with(&within(&path.to_string_lossy()), GLOB).into_iter().flatten() {
                    let path = path.map_err(|error| fault!("{error}"))?;
                    found.push(entry(Self::Local(path.clone()), path.is_dir()));
                }
            }
            Self::Remote(server, folder) => {
                let Ok(glob) = Pattern::new(&within(folder)) else { return Ok(found) };
                let above = pattern.rsplit_once('/').unwrap_or_default().0.split('/');
                let fixed = std::iter::once(folder.as_str()).chain(above.take_while(|part| !has_wildcard(part)));
                let fixed = fixed.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
                let mut seen = HashSet::new();
                for (key, _) in server.list(&fixed, true)? {
                    // A folder is only the start of other keys.
                    let ends = std::iter::once(key.len()).chain(key.rmatch_indices('/').map(|(end, _)| end));
                    let start = ends.map(|end| &key[..end]).find(|start| glob.matches_with(start, GLOB));
                    if let Some(start) = start.filter(|&start| seen.insert(start.to_owned())) {
                        found.push(entry(Self::Remote(server.clone(), start.to_owned()), start != key));
                    }
                }
            }
        }
        found.sort_by_cached_key(|entry| name_order(&entry.place.parts().join("/")));
        Ok(found)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(server, _) => shown(&format!("{}/{}", server.name, self.parts().join("/"))).fmt(f),
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
