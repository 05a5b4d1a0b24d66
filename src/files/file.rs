//! Bytes that can be read at any position.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use tensql_core::{Error, Result, bail, fault};

use super::Loans;
use super::local::Local;
use super::remote::Object;

/// The most that is read ahead in a file on disk, where another read costs little.
const LOCAL_AHEAD: usize = 8 << 10;

#[derive(Clone)]
enum Source {
    Memory(Bytes),
    Local(Arc<Local>),
    Remote(Arc<Object>),
    Buffered(Arc<Buffered>),
}

struct Buffered {
    file: File,
    /// The bytes that are fetched at once.
    ahead: usize,
    /// The last that were, with their position.
    last: Mutex<(usize, Bytes)>,
}

/// A file, or a part of one.
#[derive(Clone)]
pub struct File {
    source: Source,
    start: usize,
    len: usize,
}

pub fn damaged() -> Error {
    fault!("the file is damaged or cut short")
}

pub(super) fn changed() -> Error {
    fault!("the file has changed since it was opened; open it again")
}

/// A checksum of a few samples of a file's bytes, its first and last among them.
pub(super) fn sampled(len: usize, read: impl Fn(Range<usize>) -> Result<Bytes>) -> Result<u32> {
    const SAMPLES: usize = 4;
    const SAMPLE_BYTES: usize = 4 << 10;
    let (mut sum, bytes) = (crc32fast::Hasher::new(), len.min(SAMPLE_BYTES));
    for start in (0..SAMPLES).map(|sample| (len - bytes) * sample / (SAMPLES - 1)) {
        sum.update(&read(start..start + bytes)?);
    }
    Ok(sum.finalize())
}

impl From<Bytes> for File {
    fn from(bytes: Bytes) -> Self {
        Self { start: 0, len: bytes.len(), source: Source::Memory(bytes) }
    }
}

impl File {
    pub(super) fn local(path: &Path) -> Result<Self> {
        let local = Local::open(path)?;
        Ok(Self { start: 0, len: local.len(), source: Source::Local(Arc::new(local)) })
    }

    /// Maps a temporary file of our own that has no name, and is no longer written.
    pub(super) fn map_temporary(file: std::fs::File) -> Result<Self> {
        // SAFETY: the mapping is read-only, and nothing can change the file, which no other program can open.
        Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?).into())
    }

    pub(super) fn remote(len: usize, object: Object) -> Self {
        Self { source: Source::Remote(Arc::new(object)), start: 0, len }
    }

    /// All that `reader` gives, kept on disk in a temporary file that has no name.
    pub(super) fn spooled(mut reader: impl Read) -> Result<Self> {
        let mut file = io::BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
        io::copy(&mut reader, &mut file)?;
        Self::map_temporary(file.into_inner().map_err(io::IntoInnerError::into_error)?)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// What tells it from another file of its name: its length, and its server's tag or a few samples of its bytes.
    pub fn fingerprint(&self) -> Result<(usize, u32)> {
        let sum = match &self.source {
            Source::Remote(object) => crc32fast::hash(object.version().as_bytes()),
            Source::Local(local) => local.samples(),
            _ => sampled(self.len, |range| self.read(range.start, range.len()))?,
        };
        Ok((self.len, sum))
    }

    /// Whether reading copies and fetches nothing.
    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.source, Source::Memory(_))
    }

    /// Whether a small read costs little.
    pub fn is_near(&self) -> bool {
        matches!(self.source, Source::Memory(_) | Source::Local(_))
    }

    pub(super) fn part(&self, start: impl TryInto<usize>, len: impl TryInto<usize>) -> Result<Self> {
        match (start.try_into(), len.try_into()) {
            (Ok(start), Ok(len)) if start.checked_add(len).is_some_and(|end| end <= self.len) => {
                Ok(Self { source: self.source.clone(), start: self.start + start, len })
            }
            _ => Err(damaged()),
        }
    }

    /// The same bytes, for many small reads in order.
    pub(super) fn buffered(&self, bytes: usize) -> Self {
        let ahead = match self.source {
            Source::Remote(_) => bytes,
            Source::Local(_) => bytes.min(LOCAL_AHEAD),
            Source::Memory(_) | Source::Buffered(_) => return self.clone(),
        };
        let buffered = Buffered { file: self.clone(), ahead, last: Mutex::default() };
        Self { source: Source::Buffered(Arc::new(buffered)), start: 0, len: self.len }
    }

    pub fn bytes(&self) -> Result<Bytes> {
        let (start, end) = (self.start, self.start + self.len);
        match &self.source {
            _ if self.len == 0 => Ok(Bytes::new()),
            Source::Memory(bytes) => Ok(bytes.slice(start..end)),
            Source::Local(local) => local.read(start..end),
            Source::Remote(object) => Ok(object.fetch(std::iter::once(start..end).collect())?.remove(0)),
            Source::Buffered(buffered) => {
                let Buffered { file, ahead, last } = &**buffered;
                let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
                if start < last.0 || end > last.0 + last.1.len() {
                    *last = (start, file.read(start, self.len.max(*ahead).min(file.len - start))?);
                }
                Ok(last.1.slice(start - last.0..end - last.0))
            }
        }
    }

    pub(super) fn read(&self, start: impl TryInto<usize>, len: impl TryInto<usize>) -> Result<Bytes> {
        self.part(start, len)?.bytes()
    }

    /// Runs of `len` bytes, one after another.
    pub(super) fn read_runs(&self, starts: impl Iterator<Item = usize>, len: usize) -> Result<Bytes> {
        let parts = starts.map(|start| self.part(start, len)).collect::<Result<Vec<_>>>()?;
        let runs = match &self.source {
            Source::Remote(object) => object.fetch(parts.iter().map(|part| part.start..part.start + len).collect())?,
            _ => parts.iter().map(Self::bytes).collect::<Result<_>>()?,
        };
        Ok(runs.concat().into())
    }

    /// Bytes that hold only floats, which may be [lent](Loans).
    pub(super) fn floats(&self) -> Result<Bytes> {
        let Source::Local(local) = &self.source else { return self.bytes() };
        Loans::lend(local, self.start..self.start + self.len).map_or_else(|| self.bytes(), Ok)
    }

    /// All of a file of text, of up to `most` bytes.
    pub fn text(&self, most: usize) -> Result<String> {
        if self.len > most {
            bail!("the file may have at most {most} bytes");
        }
        Ok(io::read_to_string(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&*self.bytes()?),
        )?)
    }

    pub fn json<T: DeserializeOwned>(&self, most: usize) -> Result<T> {
        serde_json::from_str(&self.text(most)?).map_err(|error| fault!("{error}"))
    }

    /// Its CRC-32.
    pub(super) fn checksum(&self) -> Result<u32> {
        const STEP: usize = 1 << 20;
        let mut sum = crc32fast::Hasher::new();
        for start in (0..self.len).step_by(STEP) {
            sum.update(&self.read(start, STEP.min(self.len - start))?);
        }
        Ok(sum.finalize())
    }

    pub(super) fn array<const N: usize>(&self, start: impl TryInto<usize>) -> Result<[u8; N]> {
        self.read(start, N)?[..].try_into().map_err(|_| damaged())
    }

    pub(super) fn cursor(&self) -> Cursor {
        Cursor { file: self.clone(), position: 0 }
    }
}

/// A file as the standard library reads one.
#[derive(Clone)]
pub struct Cursor {
    file: File,
    position: usize,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.file.len);
        let bytes = self.file.read(start, buffer.len().min(self.file.len - start)).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len();
        Ok(bytes.len())
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => (self.file.len as u64).checked_add_signed(offset),
            SeekFrom::Current(offset) => (self.position as u64).checked_add_signed(offset),
        };
        self.position =
            position.and_then(|position| position.try_into().ok()).ok_or_else(|| io::Error::other(damaged()))?;
        Ok(self.position as u64)
    }
}
