//! A path or a URL.

use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};
use tensql_core::{Result, bail, fault};

use super::File;
use super::remote::Server;
use crate::render::secrets::shown;

/// As in a shell, so that a pattern never takes a hidden file, such as one that is being written.
const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone)]
pub enum Place {
    Local(PathBuf),
    Remote(Arc<Server>, Key),
}

/// A place as another process can find it, whatever its working folder.
#[derive(Clone, Serialize, Deserialize)]
pub enum Address {
    Path(PathBuf),
    Key { server: String, key: String },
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
            Self::Remote(server, key) => Address::Key { server: server.url.clone(), key: key.to_string() },
        })
    }

    #[cfg(feature = "cluster")]
    pub fn at(address: &Address) -> Result<Self> {
        Ok(match address {
            Address::Path(path) => Self::Local(path.clone()),
            Address::Key { server, key } => {
                Self::Remote(Server::of(server)?.0, Key::parse(key).map_err(|error| fault!("{error}"))?)
            }
        })
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        match self {
            Self::Local(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Remote(_, key) => key.filename().unwrap_or_default().to_owned(),
        }
    }

    /// What a store's own index lists, which must not lead out of its folder.
    pub fn join(&self, name: &str) -> Result<Self> {
        let is_plain = |part| matches!(part, std::path::Component::Normal(_));
        if !std::path::Path::new(name).components().all(is_plain) {
            bail!("the store lists '{name}', which is outside its folder");
        }
        Ok(match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote(server, key) => {
                let name = Key::parse(name).map_err(|error| fault!("{error}"))?;
                Self::Remote(server.clone(), key.parts().chain(name.parts()).collect())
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
            Self::Remote(server, key) => server.file(key),
        }
    }

    /// What is directly in a folder, in the order of its names. `None` if this is no folder.
    pub fn entries(&self) -> Result<Option<Vec<Self>>> {
        let entries = match self {
            Self::Local(path) if !path.is_dir() => return Ok(None),
            Self::Local(path) => path.read_dir()?.map(|entry| Ok(Self::Local(entry?.path()))).collect::<Result<_>>()?,
            Self::Remote(server, key) => match server.keys(key, false)? {
                keys if keys.is_empty() => return Ok(None),
                keys => keys.into_iter().map(|key| Self::Remote(server.clone(), key)).collect(),
            },
        };
        Ok(Some(sorted(entries)))
    }

    /// The files and folders that match this as a pattern, in the order of their names.
    pub fn matches(&self) -> Result<Vec<Self>> {
        let (server, pattern) = match self {
            Self::Local(path) => {
                let found = glob::glob_with(&path.to_string_lossy(), GLOB).into_iter().flatten();
                return found.map(|path| path.map(Self::Local).map_err(|error| fault!("{error}"))).collect();
            }
            Self::Remote(server, pattern) => (server, pattern),
        };
        let folder: Key = pattern.parts().take_while(|part| !part.as_ref().contains(['*', '?', '['])).collect();
        let Some(glob) = Pattern::new(pattern.as_ref()).ok().filter(|_| folder != *pattern) else {
            return Ok(Vec::new());
        };
        // A folder is only the start of other keys.
        let matching = |key: &Key| {
            let starts = (1..=key.parts().count()).rev().map(|count| key.parts().take(count).collect::<Key>());
            starts.into_iter().find(|start| glob.matches_with(start.as_ref(), GLOB))
        };
        let keys: std::collections::BTreeSet<_> = server.keys(&folder, true)?.iter().filter_map(matching).collect();
        Ok(keys.into_iter().map(|key| Self::Remote(server.clone(), key)).collect())
    }
}

fn sorted(mut places: Vec<Place>) -> Vec<Place> {
    places.sort_by_cached_key(Place::name);
    places
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(server, key) => shown(&format!("{}/{key}", server.name)).fmt(f),
        }
    }
}
