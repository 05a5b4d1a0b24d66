//! The YAML at the top of a Hub repository's README, which may list its configurations and their splits.

use std::collections::HashSet;

use serde_json::Value;
use tensql_core::{Result, bail, fault, suggestion};

use super::folder::{Folder, MOST_INDEX_BYTES};
use super::{Search, Store, splits};
use crate::files::Format;
use crate::files::write::Description;
use crate::store::load_yaml;

pub(super) const README: &str = "README.md";

#[derive(Default)]
pub(super) struct Card(Value);

/// A value, or each in a list.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Array(values) => values,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// YAML may have taken a name for a number.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn name(config: &Value) -> String {
    config.get("config_name").map_or_else(|| "default".to_owned(), text)
}

impl Card {
    pub fn of(folder: &Folder) -> Result<Self> {
        let Some(file) = folder.file(README)?.filter(|file| file.len() <= MOST_INDEX_BYTES) else {
            return Ok(Self::default());
        };
        let bytes = file.bytes()?;
        let readme = String::from_utf8_lossy(&bytes);
        let mut lines = readme.trim_start_matches('\u{feff}').trim_start().lines();
        let has_card = lines.next().is_some_and(|first| first.trim_end() == "---");
        let yaml: Vec<_> = lines.take_while(|line| has_card && line.trim_end() != "---").collect();
        match load_yaml(&yaml.join("\n")) {
            Err(error) if yaml.iter().any(|line| line.starts_with("configs:")) => Err(error.context(README)),
            card => Ok(Self(card.unwrap_or_default())),
        }
    }

    /// `None` if it lists no configurations.
    pub fn chosen(&self, wanted: Option<&str>) -> Result<Option<&Value>> {
        let configs: Vec<_> = each(&self.0["configs"]).iter().filter(|config| config.is_object()).collect();
        let names: Vec<_> = configs.iter().map(|config| name(config)).collect();
        let named = |wanted: &str| names.iter().position(|name| name == wanted).map(|at| configs[at]);
        let default = configs.iter().copied().find(|config| config["default"] == true).or(named("default"));
        match (wanted, &configs[..], names.join(", ")) {
            (_, [], _) => Ok(None),
            (None, [only], _) => Ok(Some(only)),
            (None, _, listed) => default.map(Some).ok_or_else(|| {
                fault!("the store has the configurations {listed}; choose one with the option 'config'")
            }),
            (Some(wanted), _, listed) => named(wanted).map(Some).ok_or_else(|| {
                fault!(
                    "no configuration '{wanted}' among {listed}{}",
                    suggestion(wanted, names.iter().map(String::as_str))
                )
            }),
        }
    }

    pub fn describe(&self, description: &mut Description) {
        let [license, ..] = &mut description.credits;
        if license.is_empty() {
            *license = Vec::from_iter(each(&self.0["license"]).iter().map(text)).join(", ");
        }
    }
}

/// The Hub lets `**` stand anywhere in a name.
fn as_glob(pattern: &str) -> String {
    let part = |part: &str| {
        if part != "**" && part.contains("**") { format!("**/{}", part.replace("**", "*")) } else { part.to_owned() }
    };
    let glob = Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")).map(part)).join("/");
    if glob.ends_with("**") { glob + "/*" } else { glob }
}

impl Search<'_> {
    pub(super) fn of_config(&mut self, folder: &Folder, config: &Value) -> Result<Store> {
        self.settings.look_in(folder)?;
        let inner = config["data_dir"].as_str().unwrap_or_default();
        let (top, listed) = (folder.place.join(inner)?, each(&config["data_files"]));
        if listed.is_empty() {
            let wanted = self.config.take();
            let store = self.of_tree(&Folder::at(&top));
            self.config = wanted;
            return store;
        }
        // Files that are given no split are for training.
        let split_of = |entry: &Value| entry.get("split").map_or_else(|| "train".to_owned(), text);
        let (mut names, mut seen): (Vec<_>, _) = (listed.iter().map(split_of).collect(), HashSet::new());
        names.retain(|name| seen.insert(name.clone()));
        let split = splits::one_of(&Vec::from_iter(names.iter().map(String::as_str)), self.split)?;
        let patterns = listed
            .iter()
            .filter(|entry| split_of(entry) == split)
            .flat_map(|entry| each(entry.get("path").unwrap_or(entry)));
        let (depth, fixed, mut files, mut seen) =
            (folder.place.parts().len(), top.parts().len(), Vec::new(), HashSet::new());
        for pattern in patterns.map(text) {
            let glob = as_glob(&pattern);
            let parts = top.join(&glob)?.parts();
            let mut matches = self.wanted(top.matching(&glob)?, &parts[fixed..], fixed);
            matches
                .retain(|entry| !entry.is_folder && (self.format.is_some() || Format::of_file(&entry.name).is_some()));
            if matches.is_empty() {
                bail!("{README} gives the split '{split}' the files {pattern}, but none of a known format is there");
            }
            for entry in matches.into_iter().filter(|entry| seen.insert(entry.place.parts())) {
                let path = entry.place.parts()[depth..].to_vec();
                files.push(self.found(entry.place, &path)?);
            }
        }
        if files.is_empty() {
            bail!("{README} gives the split '{split}' no files");
        }
        if super::other_keys(&files).is_some() {
            files.iter_mut().for_each(|found| found.keys.clear());
        }
        Ok(Store {
            files,
            description: Description { split: Some(split.to_owned()), ..Description::default() },
            home: None,
        })
    }
}
