//! A folder, and the files in it that tell how it is laid out.

use serde::de::DeserializeOwned;
use tensql_core::Result;

use crate::files::grid::zarr::MARKERS;
use crate::files::{Entry, File, Place};

/// The largest of those files, in bytes.
pub(super) const MOST_INDEX_BYTES: usize = 64 << 20;

pub(super) struct Folder {
    pub place: Place,
    /// A `datasets` folder can be read without the right to list it, so an error waits.
    entries: Result<Option<Vec<Entry>>>,
}

impl Folder {
    pub fn at(place: &Place) -> Self {
        Self { place: place.clone(), entries: place.entries() }
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.entries, Ok(Some(_)))
    }

    /// Fails if it could not be listed.
    pub fn check(&self) -> Result<()> {
        self.entries.as_ref().map(drop).map_err(Clone::clone)
    }

    pub fn entries(&self) -> &[Entry] {
        self.entries.as_ref().ok().and_then(Option::as_deref).unwrap_or_default()
    }

    /// Whether it is known not to have a file of this name.
    pub fn lacks(&self, name: &str) -> bool {
        self.place.has_folders() && self.entries.is_ok() && !self.entries().iter().any(|entry| entry.name == name)
    }

    /// A file that it need not have. One that is listed must be readable.
    pub fn file(&self, name: &str) -> Result<Option<File>> {
        let place = self.place.join(name)?;
        let file = match self.lacks(name) {
            true => Ok(None),
            false if self.is_listed() => place.file(),
            false => place.optional_file(),
        };
        file.map_err(|error| error.context(name))
    }

    /// The document that makes it a Zarr store.
    pub fn zarr_marker(&self) -> Result<Option<(Place, File)>> {
        for name in MARKERS {
            if let Some(file) = self.file(name)? {
                return Ok(Some((self.place.join(name)?, file)));
            }
        }
        Ok(None)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.file(name)?.map(|file| file.json(MOST_INDEX_BYTES).map_err(|error| error.context(name))).transpose()
    }
}
