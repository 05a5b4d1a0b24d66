//! Finds the `col_cfg.yaml` that applies to a file: the nearest in the folders above it, up to the top of its store.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensql_core::Result;

use super::folder::{Folder, MOST_INDEX_BYTES};
use super::saved::State;
use crate::files::write::{COL_CFG_FILE, STATE_FILE};
use crate::files::{File, Place, hive};
use crate::store::col_cfg::ColCfg;

pub(super) struct FolderSettings {
    /// It stands for those of the folders.
    given: Option<Arc<ColCfg>>,
    none: Arc<ColCfg>,
    by_folder: HashMap<Vec<String>, Option<Arc<ColCfg>>>,
    /// Of each `datasets` folder.
    shards: HashMap<Vec<String>, Option<HashSet<String>>>,
}

impl FolderSettings {
    pub fn new(given: Option<ColCfg>) -> Self {
        Self { given: given.map(Arc::new), none: Arc::default(), by_folder: HashMap::new(), shards: HashMap::new() }
    }

    fn own(
        &mut self,
        folder: &Place,
        find: impl FnOnce(&Place) -> Result<Option<File>>,
    ) -> Result<Option<Arc<ColCfg>>> {
        if let Some(known) = self.given.clone().map(Some).or_else(|| self.by_folder.get(&folder.parts()).cloned()) {
            return Ok(known);
        }
        let place = folder.join(COL_CFG_FILE)?;
        let found = find(&place)?.map(|file| ColCfg::read(&place.to_string(), &file).map(Arc::new)).transpose()?;
        self.by_folder.insert(folder.parts(), found.clone());
        Ok(found)
    }

    /// Saves asking for a file that a listing has not.
    pub fn look_in(&mut self, folder: &Folder) -> Result<()> {
        self.own(&folder.place, |_| folder.file(COL_CFG_FILE)).map(drop)
    }

    /// The folder is `depth` below the top of its store. One partition that is read alone has the settings of them all.
    pub fn of_folder(&mut self, folder: &Place, depth: usize) -> Result<Arc<ColCfg>> {
        if let Some(own) = self.own(folder, Place::optional_file)? {
            return Ok(own);
        }
        match folder.parent().filter(|_| depth > 0 || hive::parse(&folder.name()).is_some()) {
            Some(above) => self.of_folder(&above, depth.saturating_sub(1)),
            None => Ok(self.none.clone()),
        }
    }

    /// The settings of a `datasets` folder are for its shards alone, and not for a result that was saved beside them.
    pub fn of_file(&mut self, file: &Place, depth: usize) -> Result<Arc<ColCfg>> {
        let Some(folder) = file.parent().filter(|_| self.given.is_none()) else {
            return Ok(self.given.clone().unwrap_or_default());
        };
        let found = self.of_folder(&folder, depth)?;
        if Arc::ptr_eq(&found, &self.none) {
            return Ok(found);
        }
        let shards = match self.shards.entry(folder.parts()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let state = folder
                    .join(STATE_FILE)?
                    .optional_file()?
                    .and_then(|file| file.json::<State>(MOST_INDEX_BYTES).ok());
                unknown.insert(state.map(|state| state.files.into_iter().map(|file| file.filename).collect()))
            }
        };
        let is_other = shards.as_ref().is_some_and(|shards| !shards.contains(&file.name()));
        Ok(if is_other && !file.name().starts_with("cache-") { self.none.clone() } else { found })
    }

    /// A file that is named alone may lack the columns of its neighbours. A web server is not asked for what it has beside it.
    pub fn of_lone_file(&mut self, file: &Place) -> Result<Arc<ColCfg>> {
        match &self.given {
            Some(given) => Ok(given.clone()),
            None if !file.has_folders() => Ok(self.none.clone()),
            None => Ok(Arc::new(self.of_file(file, 0)?.lenient())),
        }
    }
}
