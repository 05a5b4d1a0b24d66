//! Zarr, versions 2 and 3: a folder with a JSON document for each group and array, and a file for each chunk.

mod array;
mod chunks;
mod layout;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tensql_core::threads::{run_all, with_threads};
use tensql_core::{Result, bail, fault};

use super::attributes::{self, Attributes};
use super::{Group, Variable};
use crate::files::Place;
use chunks::Witness;
pub use chunks::{Array, replace};

pub const NODE: &str = "zarr.json";
pub const CONSOLIDATED: &str = ".zmetadata";
pub const ARRAY: &str = ".zarray";
pub const GROUP: &str = ".zgroup";
pub const ATTRIBUTES: &str = ".zattrs";

/// The files that make a folder a store. The first that it has stands for it.
pub const MARKERS: [&str; 4] = [NODE, CONSOLIDATED, ARRAY, GROUP];

/// Where xarray names the dimensions in version 2.
pub const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

/// The attribute of a group in which we name the rows' dimension, where it could not be told otherwise.
pub const ALONG: &str = "tensql_along";

const MOST_DOCUMENT_BYTES: usize = 256 << 20;

/// The documents that are fetched from a server at one time.
const AT_ONCE: usize = 16;

pub fn is_marker(name: &str) -> bool {
    MARKERS.contains(&name)
}

pub fn parsed(bytes: &[u8]) -> Result<Value> {
    if bytes.len() > MOST_DOCUMENT_BYTES {
        bail!("a document may have at most {MOST_DOCUMENT_BYTES} bytes");
    }
    attributes::parse(str::from_utf8(bytes).map_err(|error| fault!("{error}"))?)
}

/// A group or an array.
struct Node {
    /// `None` for a group.
    array: Option<Value>,
    attributes: Attributes,
    witness: Arc<Witness>,
}

pub struct Store {
    root: Place,
    is_version_3: bool,
    /// The documents by their paths. They are used on a server alone, where they save a request for each array.
    consolidated: Option<(BTreeMap<String, Value>, Arc<Witness>)>,
}

fn within(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl Store {
    /// `marker` is one of [`MARKERS`] in its folder.
    pub fn open(marker: &Place) -> Result<Self> {
        let root = marker.absolute()?.parent().ok_or_else(|| fault!("a Zarr store is a folder"))?;
        let mut store = Self { root, is_version_3: marker.name() == NODE, consolidated: None };
        if matches!(marker, Place::Local(_)) || ![NODE, CONSOLIDATED].contains(&marker.name().as_str()) {
            return Ok(store);
        }
        let (mut top, witness) = store.document(&marker.name())?.ok_or_else(|| fault!("no such file"))?;
        let listed = if store.is_version_3 {
            top.pointer_mut("/consolidated_metadata/metadata")
        } else {
            top.get_mut("metadata")
        };
        if let Some(Value::Object(listed)) = listed.map(Value::take) {
            let path = |path: String| if store.is_version_3 { within(&path, NODE) } else { path };
            let documents =
                listed.into_iter().map(|(own, document)| (path(own), document)).chain([(NODE.to_owned(), top)]);
            store.consolidated = Some((documents.collect(), witness));
        }
        Ok(store)
    }

    fn document(&self, path: &str) -> Result<Option<(Value, Arc<Witness>)>> {
        if let Some((documents, witness)) = &self.consolidated {
            return Ok(documents.get(path).map(|document| (document.clone(), witness.clone())));
        }
        let read = |(witness, bytes): (Witness, Bytes)| Ok((parsed(&bytes)?, Arc::new(witness)));
        Witness::of(self.root.join(path)?)
            .and_then(|found| found.map(read).transpose())
            .map_err(|error| error.context(path))
    }

    fn node(&self, path: &str) -> Result<Option<Node>> {
        let object =
            |value: Option<Value>| if let Some(Value::Object(entries)) = value { entries } else { Attributes::new() };
        if self.is_version_3 {
            return Ok(self.document(&within(path, NODE))?.map(|(mut document, witness)| Node {
                attributes: object(document.get_mut("attributes").map(Value::take)),
                array: Some(document).filter(|document| document["node_type"] != "group"),
                witness,
            }));
        }
        let found = match self.document(&within(path, ARRAY))? {
            Some((array, witness)) => Some((Some(array), witness)),
            None => self.document(&within(path, GROUP))?.map(|(_, witness)| (None, witness)),
        };
        let Some((array, witness)) = found else { return Ok(None) };
        Ok(Some(Node {
            array,
            attributes: object(self.document(&within(path, ATTRIBUTES))?.map(|own| own.0)),
            witness,
        }))
    }

    /// The names of what may be in a group.
    fn children(&self, path: &str) -> Result<Vec<String>> {
        if let Some((documents, _)) = &self.consolidated {
            let prefix = within(path, "");
            let names =
                documents.keys().filter_map(|key| Some(key.strip_prefix(&prefix)?.split_once('/')?.0.to_owned()));
            let mut names = Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>());
            names.sort_by_cached_key(|name| crate::files::name_order(name));
            return Ok(names);
        }
        if !self.root.has_folders() {
            bail!(
                "a web server lists no arrays, so the store needs consolidated metadata; zarr.consolidate_metadata adds it"
            );
        }
        let entries = self.root.join(path)?.entries()?.unwrap_or_default();
        Ok(entries.into_iter().filter(|entry| entry.is_folder).map(|entry| entry.name).collect())
    }

    fn variable(&self, name: &str, path: &str, Node { array, attributes, witness }: Node) -> Variable {
        let variable = self
            .root
            .join(path)
            .and_then(|folder| array::variable(name, folder, &array.unwrap_or_default(), attributes, witness));
        variable.unwrap_or_else(|error| Variable::unreadable(name.to_owned(), error))
    }

    fn group(&self, path: &str) -> Result<Option<Group>> {
        let mut group = Group::default();
        match self.node(path)? {
            None => return Ok(None),
            Some(Node { array: None, attributes, .. }) => group.attributes = attributes,
            Some(array) => return Ok(Some(Group { variables: vec![self.variable("data", path, array)], ..group })),
        }
        group.unlimited.extend(group.attributes.shift_remove(ALONG).and_then(|dim| dim.as_str().map(str::to_owned)));
        let names = self.children(path)?;
        let threads = if matches!(self.root, Place::Local(_)) || self.consolidated.is_some() { 1 } else { AT_ONCE };
        let nodes = with_threads(threads, || run_all(names.iter().collect(), |name| self.node(&within(path, name))))?;
        for (name, node) in names.into_iter().zip(nodes) {
            match node {
                None => {}
                Some(Node { array: None, .. }) => group.groups.push(name),
                Some(array) => group.variables.push(self.variable(&name, &within(path, &name), array)),
            }
        }
        group.inherited = self.inherited(path, &group.variables)?;
        Ok(Some(group))
    }

    /// The coordinates of a group's dimensions that only groups above it have, as a tree of xarray's is written.
    fn inherited(&self, path: &str, variables: &[Variable]) -> Result<Vec<Variable>> {
        let axes = variables.iter().flat_map(|own| own.dims.iter().zip(&own.shape));
        let mut sizes: BTreeMap<_, _> = axes.filter_map(|(dim, &size)| Some((dim.as_deref()?, size))).collect();
        sizes.retain(|dim, _| {
            !dim.contains('/') && !dim.starts_with('.') && variables.iter().all(|own| own.name != *dim)
        });
        let (mut above, mut found) = (path, Vec::<Variable>::new());
        while !above.is_empty() {
            above = above.rsplit_once('/').unwrap_or_default().0;
            for (dim, size) in std::mem::take(&mut sizes) {
                match self.node(&within(above, dim))?.filter(|node| node.array.is_some()) {
                    Some(node) => found
                        .extend(Some(self.variable(dim, &within(above, dim), node)).filter(|own| own.shape == [size])),
                    None => _ = sizes.insert(dim, size),
                }
            }
        }
        Ok(found)
    }

    /// What gives the group at a path.
    pub(super) fn into_members(self) -> impl Fn(&str) -> Result<Option<Group>> {
        move |path| self.group(path)
    }
}
