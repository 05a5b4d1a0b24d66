//! Finds and decodes the chunks of a dataset. The library would walk the whole of a B-tree for each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hdf5_reader::btree_v1::{BTreeV1Key, BTreeV1Node};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::error::Result as Outcome;
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::filters::apply_pipeline_with_limit;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::{Dataset, FilterRegistry, Hdf5File};
use tensql_core::{Result, bail};

use super::{failed, filters};
use crate::files::grid::slabs;

/// The chunks that are looked up together, and the pages or nodes that are kept.
const PAGE_CHUNKS: usize = 256;
const MOST_KEPT: usize = 4096;

type Page = HashMap<Vec<u64>, ChunkEntry>;

pub(super) struct Index {
    file: Arc<Hdf5File>,
    address: u64,
    /// `None` is the first version's B-tree.
    kind: Option<ChunkIndexing>,
    chunk: Vec<u32>,
    shape: Vec<u64>,
    largest: Vec<u64>,
    width: usize,
    filters: (Vec<FilterDescription>, FilterRegistry),
    nodes: Mutex<HashMap<u64, Arc<BTreeV1Node>>>,
    /// By their first chunk.
    pages: Mutex<HashMap<Vec<u64>, Arc<Page>>>,
}

/// What a cache has, or else what `make` gives.
fn kept<K: Eq + std::hash::Hash, V>(
    cache: &Mutex<HashMap<K, Arc<V>>>,
    key: K,
    make: impl FnOnce() -> Outcome<V>,
) -> Result<Arc<V>> {
    let mut cache: MutexGuard<_> = cache.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = cache.get(&key) {
        return Ok(known.clone());
    }
    if cache.len() == MOST_KEPT {
        cache.clear();
    }
    Ok(cache.entry(key).or_insert(Arc::new(make().map_err(failed)?)).clone())
}

impl Index {
    /// `None` for a dataset that is not in chunks.
    pub fn of(file: &Arc<Hdf5File>, dataset: &Dataset, width: usize) -> Result<Option<Self>> {
        let header = file.get_or_parse_header(dataset.address()).map_err(failed)?;
        let (mut layout, mut pipeline) = (None, Vec::new());
        for message in &header.messages {
            match message {
                HdfMessage::DataLayout(own) => layout = Some(own.layout.clone()),
                HdfMessage::FilterPipeline(own) => pipeline = own.filters.clone(),
                _ => {}
            }
        }
        let (Some(DataLayout::Chunked { address, chunk_indexing: kind, .. }), Some(chunk)) = (layout, dataset.chunks())
        else {
            return Ok(None);
        };
        let (shape, filters) = (dataset.shape().to_vec(), (pipeline, filters()));
        let (largest, nodes, pages) =
            (dataset.max_dims().unwrap_or(&shape).to_vec(), Mutex::default(), Mutex::default());
        Ok(Some(Self { file: file.clone(), address, kind, chunk, shape, largest, width, filters, nodes, pages }))
    }

    /// Whether the dataset itself has all the elements before `ends`.
    pub fn reaches(&self, ends: impl Iterator<Item = usize>) -> bool {
        ends.zip(&self.shape).all(|(end, &size)| end as u64 <= size)
    }

    fn node(&self, address: u64) -> Outcome<BTreeV1Node> {
        let (storage, sizes) = (self.file.storage(), self.file.superblock());
        let (offset, key) = (usize::from(sizes.offset_size), 8 * (self.chunk.len() + 2));
        let children =
            usize::from(Cursor::new(storage.read_range(address.saturating_add(6), 2)?.as_ref()).read_u16_le()?);
        let bytes = storage.read_range(address, 8 + 2 * offset + key + children * (key + offset))?;
        BTreeV1Node::parse(
            &mut Cursor::new(bytes.as_ref()),
            sizes.offset_size,
            sizes.length_size,
            Some(self.chunk.len() as u32),
        )
    }

    /// Each key of a node is the first chunk below the child after it.
    fn in_tree(&self, offsets: Vec<u64>) -> Result<Option<ChunkEntry>> {
        let (mut address, mut level) = (self.address, None);
        loop {
            let node = kept(&self.nodes, address, || self.node(address))?;
            if node.node_type != 1 || level.is_some_and(|above| node.level >= above) {
                bail!("the index of its chunks is damaged");
            }
            let is_before =
                |key: &_| matches!(key, BTreeV1Key::RawData { offsets: own, .. } if own[..offsets.len()] <= *offsets);
            let Some(at) = node.keys[..node.children.len()].partition_point(is_before).checked_sub(1) else {
                return Ok(None);
            };
            (address, level) = (node.children[at], Some(node.level));
            if let (0, BTreeV1Key::RawData { chunk_size, filter_mask, offsets: own }) = (node.level, &node.keys[at]) {
                let (size, filter_mask) = ((*chunk_size).into(), *filter_mask);
                return Ok(own.starts_with(&offsets).then_some(ChunkEntry { address, size, filter_mask, offsets }));
            }
        }
    }

    /// The chunks from `first` to `last` on each axis. The arrays number them by the largest shape.
    fn page(&self, kind: &ChunkIndexing, first: &[u64], last: &[u64]) -> Outcome<Page> {
        let Self { address, chunk, shape, largest, .. } = self;
        let (storage, bounds, rank) = (self.file.storage(), Some((first, last)), chunk.len());
        let (offset, length) = (self.file.superblock().offset_size, self.file.superblock().length_size);
        let entries = match *kind {
            ChunkIndexing::SingleChunk { filtered_size, filters } => {
                vec![chunk_index::single_chunk_entry(*address, filtered_size, filters, rank)]
            }
            ChunkIndexing::Implicit => chunk_index::collect_implicit_chunk_entries(
                *address,
                largest,
                chunk,
                self.width,
                bounds,
                storage.len(),
            )?,
            ChunkIndexing::FixedArray { .. } => {
                collect_fixed_array_chunk_entries_storage(storage, *address, offset, length, largest, chunk, bounds)?
            }
            ChunkIndexing::ExtensibleArray { .. } => collect_extensible_array_chunk_entries_storage(
                storage,
                *address,
                offset,
                length,
                shape,
                Some(largest),
                chunk,
                bounds,
            )?,
            ChunkIndexing::BTreeV2 => chunk_index::collect_v2_chunk_entries_storage(
                storage,
                *address,
                offset,
                length,
                rank as u32,
                chunk,
                None,
            )?,
        };
        Ok(entries.into_iter().map(|entry| (entry.offsets.clone(), entry)).collect())
    }

    fn entry(&self, index: &[usize]) -> Result<Option<ChunkEntry>> {
        let offsets: Vec<_> = index.iter().zip(&self.chunk).map(|(&at, &size)| at as u64 * u64::from(size)).collect();
        if Cursor::is_undefined_offset(self.address, self.file.superblock().offset_size) {
            return Ok(None);
        }
        let Some(kind) = &self.kind else { return self.in_tree(offsets) };
        let counts: Vec<_> =
            self.shape.iter().zip(&self.chunk).map(|(size, &own)| size.div_ceil(own.into()) as usize).collect();
        let page = if let ChunkIndexing::BTreeV2 = kind { counts.clone() } else { slabs(&counts, 1, PAGE_CHUNKS) };
        let ends = |axis: usize| {
            let first = index[axis] / page[axis] * page[axis];
            (first as u64, counts[axis].min(first + page[axis]) as u64 - 1)
        };
        let (first, last): (Vec<_>, Vec<_>) = (0..index.len()).map(ends).unzip();
        Ok(kept(&self.pages, first.clone(), || self.page(kind, &first, &last))?.get(&offsets).cloned())
    }

    /// The `bytes` of a whole chunk, if it was ever written.
    pub fn read(&self, index: &[usize], bytes: usize) -> Result<Option<Vec<u8>>> {
        let Some(ChunkEntry { address, size, filter_mask, .. }) = self.entry(index)? else { return Ok(None) };
        let stored =
            self.file.storage().read_range(address, if size == 0 { bytes } else { size as usize }).map_err(failed)?;
        let (pipeline, registry) = &self.filters;
        let decoded = apply_pipeline_with_limit(
            stored.as_ref(),
            pipeline,
            filter_mask,
            self.width,
            Some(registry),
            Some(bytes + 1),
        );
        match decoded.map_err(failed)? {
            decoded if decoded.len() == bytes => Ok(Some(decoded)),
            other => bail!("it is damaged: it has {} bytes, and its shape needs {bytes}", other.len()),
        }
    }
}
