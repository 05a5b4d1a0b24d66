//! Reads and writes the chunks of one Zarr array.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::{Array as _, ArrayRef, AsArray, StringArray};
use bytes::Bytes;
use serde_json::Value;
use tensql_core::kernels::boxes::{Run, Side, copy_box};
use tensql_core::kernels::packed::{sum_differences, swap_bytes};
use tensql_core::threads::{checkpoint, run_all};
use tensql_core::types::{Cut, DType, Region};
use tensql_core::{Result, bail, fault};

use super::layout::{Layout, Shards};
use crate::cores::with_idle_cores;
use crate::files::file::changed;
use crate::files::grid::codecs::Codec;
use crate::files::grid::{Chunk, Chunks, MOST_CHUNK_BYTES, Selection, bytes_of, held, strides};
use crate::files::read::elements::{Element, Kind};
use crate::files::{File, Place};

/// The shards whose index is kept.
const OPEN_SHARDS: usize = 32;

/// A document as it was read. Chunks are opened much later, and would be misread if the store was written anew by then.
pub struct Witness(Place, Vec<i64>);

fn stamp(path: &Path) -> Vec<i64> {
    path.metadata()
        .map_or(Vec::new(), |about| vec![about.ino() as i64, about.len() as i64, about.mtime(), about.mtime_nsec()])
}

impl Witness {
    /// With the document, if there is one.
    pub(super) fn of(place: Place) -> Result<Option<(Self, Bytes)>> {
        let before = if let Place::Local(path) = &place { Some(stamp(path)) } else { None };
        let witness =
            |bytes: Bytes| (Self(place.clone(), before.unwrap_or_else(|| vec![crc32fast::hash(&bytes).into()])), bytes);
        Ok(place.download()?.map(witness))
    }

    fn check(&self, may_ask: bool) -> Result<()> {
        let is_same = match &self.0 {
            Place::Local(path) => stamp(path) == self.1,
            _ => !may_ask || Self::of(self.0.clone())?.is_some_and(|(now, _)| now.1 == self.1),
        };
        if is_same { Ok(()) } else { Err(changed()) }
    }
}

/// A shard's file and its index, if it has a file.
type Shard = Arc<OnceLock<Result<Option<(File, Vec<u8>)>>>>;

pub struct Array {
    folder: Place,
    layout: Layout,
    fill: ArrayRef,
    witness: Option<Arc<Witness>>,
    /// The last that was used comes last.
    shards: Mutex<Vec<(String, Shard)>>,
}

/// The number of texts, and then each after its length.
fn texts(mut bytes: &[u8], count: usize) -> Option<ArrayRef> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize);
    number(&mut bytes).filter(|&stated| stated == count)?;
    let next = |_| str::from_utf8(number(&mut bytes).and_then(|len| bytes.split_off(..len))?).ok();
    Some(Arc::new(StringArray::from((0..count).map(next).collect::<Option<Vec<_>>>()?)))
}

impl Array {
    pub(super) fn new(folder: Place, layout: Layout, fill: &Value, witness: Option<Arc<Witness>>) -> Result<Self> {
        Ok(Self { folder, fill: layout.fill(fill)?, layout, witness, shards: Mutex::default() })
    }

    fn open_shard(&self, key: &str, shards: &Shards) -> Result<Option<(File, Vec<u8>)>> {
        let Some(file) = self.folder.join(key)?.file()? else { return Ok(None) };
        let len = 16 * shards.counts.iter().product::<usize>() + if shards.has_checksum { 4 } else { 0 };
        let index = file.read(if shards.is_index_first { 0 } else { file.len().saturating_sub(len) }, len)?;
        Ok(Some((file, if shards.has_checksum { Codec::Crc32c.decode(&index, len)? } else { index.into() })))
    }

    /// The encoded bytes of a chunk, if it has any.
    fn stored(&self, index: &[usize]) -> Result<Option<Bytes>> {
        let Some(shards) = &self.layout.shards else { return self.folder.join(&self.layout.key(index))?.download() };
        let key = self.layout.key(&Vec::from_iter(index.iter().zip(&shards.counts).map(|(at, count)| at / count)));
        let mut open = self.shards.lock().unwrap_or_else(PoisonError::into_inner);
        let shard =
            open.iter().position(|(known, _)| *known == key).map_or_else(Shard::default, |at| open.remove(at).1);
        if open.len() == OPEN_SHARDS {
            open.remove(0);
        }
        open.push((key.clone(), shard.clone()));
        drop(open);
        let opened = shard.get_or_init(|| self.open_shard(&key, shards)).as_ref();
        let Some((file, places)) = opened.map_err(|error| error.clone().context(format_args!("the shard {key}")))?
        else {
            return Ok(None);
        };
        let number = index.iter().zip(&shards.counts).fold(0, |number, (at, count)| number * count + at % count);
        match [0, 1].map(|word| u64::from_le_bytes(places.as_chunks().0[2 * number + word])) {
            [u64::MAX, u64::MAX] => Ok(None),
            [start, len] => file.read(start, len).map(Some),
        }
    }
}

impl Chunks for Array {
    fn read(&self, index: &[usize]) -> Result<Chunk> {
        let Layout { chunk, element, order, has_differences, codecs, unknown, .. } = &self.layout;
        let Some(mut bytes) = self.stored(index)? else {
            return Ok(Chunk { values: self.fill.clone(), strides: vec![0; chunk.len()] });
        };
        unknown.clone().map_or(Ok(()), Err)?;
        let count: usize = chunk.iter().product();
        let size = element.map(|element| count.saturating_mul(element.width()));
        // An inner codec may have added a little.
        let most = size.map_or(usize::MAX, |size| size.saturating_add(size / 8 + 1024)).min(MOST_CHUNK_BYTES);
        for codec in codecs.iter().rev() {
            bytes = codec.decode(&bytes, most)?.into();
        }
        let values = match (*element, size) {
            (_, Some(size)) if bytes.len() != size => {
                bail!("it is damaged: it has {} bytes, and its shape needs {size}", bytes.len())
            }
            (Some(Element { kind: Kind::Number(dtype), is_big_endian }), _) => {
                if *has_differences {
                    let mut cells = Vec::from(bytes);
                    sum_differences(dtype, &mut cells);
                    bytes = cells.into();
                }
                Element { kind: Kind::Number(held(dtype)), is_big_endian }.decode(bytes, count)?
            }
            (Some(element), _) => element.decode(bytes, count)?,
            (None, _) => texts(&bytes, count).ok_or_else(|| fault!("it is damaged: it does not hold {count} texts"))?,
        };
        Ok(Chunk { values, strides: strides(chunk, order.iter().copied()) })
    }

    fn check(&self, is_new_scan: bool) -> Result<()> {
        if is_new_scan {
            self.shards.lock().unwrap_or_else(PoisonError::into_inner).clear();
        }
        self.witness.iter().try_for_each(|witness| witness.check(is_new_scan))
    }
}

impl Array {
    /// The array in a folder on disk, whose document already has the shape that it is to get.
    pub fn to_write(folder: &Path, document: &Value) -> Result<Self> {
        let layout = Layout::new(document)?;
        layout.unknown.clone().map_or(Ok(()), Err)?;
        if layout.shards.is_some()
            || layout.has_differences
            || layout.element.is_some_and(|own| !matches!(own.kind, Kind::Number(_)))
        {
            bail!(
                "rows cannot be added to shards, differences, bfloat16 or text of a fixed length; write a new store with COPY"
            );
        }
        Self::new(Place::Local(folder.to_owned()), layout, &document["fill_value"], None)
    }

    /// The rows of a chunk along an axis.
    pub fn height(&self, axis: usize) -> usize {
        self.layout.chunk[axis]
    }

    /// Writes all of the array or, with `rows`, some positions of an axis, which then comes first in `values`.
    pub fn write(&self, values: &ArrayRef, rows: Option<(usize, Cut)>) -> Result<()> {
        let (Layout { shape, chunk, .. }, axis) = (&self.layout, rows.as_ref().map(|rows| rows.0));
        let first = rows.as_ref().map_or(0, |(_, cut)| cut.position(0));
        let region =
            rows.map_or_else(|| Region::whole(shape.len()), |(axis, cut)| Region::along(shape.len(), axis, cut));
        let selection = Selection::new(shape, chunk, &region, axis)?;
        if selection.count != values.len() {
            bail!("{} values do not fill their part of the shape {shape:?}", values.len());
        }
        // Text is moved as its numbers: first those of the new values, and then those of the old.
        let source = if self.layout.element.is_some() { bytes_of(values) } else { (0..values.len() as u64).collect() };
        let write = |index: Vec<usize>| {
            checkpoint()?;
            let has_rows = axis.is_some_and(|axis| index[axis] * chunk[axis] < first);
            let old = if has_rows { self.read(&index)?.values } else { self.fill.clone() };
            let bytes = self
                .layout
                .codecs
                .iter()
                .try_fold(self.merged(&old, values, &source, &selection, &index), |bytes, codec| {
                    codec.encode(&bytes)
                })?;
            let Place::Local(path) = self.folder.join(&self.layout.key(&index))? else {
                bail!("only a store on disk can be written")
            };
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            replace(&path, &bytes)
        };
        with_idle_cores(|| run_all(selection.chunks().collect(), write)).map(drop)
    }

    /// The bytes of a chunk: `old`, which is all its elements or one for all, with its part of the new values.
    fn merged(&self, old: &ArrayRef, new: &ArrayRef, source: &[u8], selection: &Selection, index: &[usize]) -> Vec<u8> {
        let (Layout { chunk, order, element, .. }, width) =
            (&self.layout, self.layout.dtype().unwrap_or(DType::UInt64).width());
        let count: usize = chunk.iter().product();
        let before = if element.is_some() { bytes_of(old) } else { (new.len() as u64..).take(old.len()).collect() };
        let mut bytes = before.repeat(count / old.len());
        let sides = selection.sides(index, &strides(chunk, order.iter().copied())).unwrap_or_default();
        let turned = |side: &Side| {
            Vec::from_iter(side.runs.iter().map(|run| Run { starts: [run.starts[1], run.starts[0]], ..*run }))
        };
        let runs: Vec<_> = sides.iter().map(turned).collect();
        let sides = Vec::from_iter(
            sides.iter().zip(&runs).map(|(side, runs)| Side { runs, strides: [side.strides[1], side.strides[0]] }),
        );
        copy_box(source, &mut bytes, width, &sides);
        if let Some(element) = element {
            swap_bytes(if element.is_big_endian { width } else { 1 }, &mut bytes);
            return bytes;
        }
        let mut texts = (count as u32).to_le_bytes().to_vec();
        for number in bytes.as_chunks().0.iter().map(|&number| u64::from_le_bytes(number) as usize) {
            let text = number
                .checked_sub(new.len())
                .map_or_else(|| new.as_string::<i32>().value(number), |at| old.as_string::<i32>().value(at));
            texts.extend((text.len() as u32).to_le_bytes().into_iter().chain(text.bytes()));
        }
        texts
    }
}

/// Writes a new file, because an old one may be a hard link into the store that is being replaced.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    Ok(fs::write(path, bytes)?)
}
