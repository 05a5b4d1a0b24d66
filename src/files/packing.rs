//! Text files that are compressed as a whole.

use std::io::{self, BufReader, Read, Write};

use flate2::write::GzEncoder;
use tensql_core::column::BATCH_BYTES;
use tensql_core::{Result, bail};

use super::File;

/// What is compressed is refused if it grows past both of these: a size, and a multiple of its own.
pub(super) const LARGE: u64 = 1 << 30;
pub(super) const MOST_RATIO: u64 = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Packing {
    Gzip,
    Zstd,
    /// It is known only so that its files are refused, and not passed over.
    Other(&'static str),
}

impl Packing {
    /// Each with its extension and its first bytes.
    pub const ALL: [(&str, &[u8], Self); 5] = [
        ("gz", b"\x1f\x8b", Self::Gzip),
        ("zst", b"\x28\xb5\x2f\xfd", Self::Zstd),
        ("bz2", b"BZh91AY&SY", Self::Other("bzip2")),
        ("xz", b"\xfd7zXZ", Self::Other("xz")),
        ("lz4", b"\x04\x22\x4d\x18", Self::Other("LZ4")),
    ];

    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "gzip" => Some(Self::Gzip),
            "zstd" => Some(Self::Zstd),
            name => Self::ALL.into_iter().find(|(known, ..)| *known == name).map(|(.., packing)| packing),
        }
    }

    /// A file's name without the extension of its packing, and that packing.
    pub fn split(name: &str) -> (&str, Option<Self>) {
        match name.rsplit_once('.') {
            Some((rest, last)) if let Some(packing) = Self::named(last) => (rest, Some(packing)),
            _ => (name, None),
        }
    }

    pub fn extension(self) -> &'static str {
        Self::ALL.into_iter().find(|(.., packing)| *packing == self).map_or("", |(extension, ..)| extension)
    }
}

/// The file itself or, if it is compressed, what it holds.
pub(super) fn unpacked(file: File) -> Result<File> {
    let start = file.read(0, file.len().min(16))?;
    let Some((.., packing)) = Packing::ALL.into_iter().find(|(_, magic, _)| start.starts_with(magic)) else {
        return Ok(file);
    };
    let packed = BufReader::with_capacity(BATCH_BYTES.min(file.len()), file.cursor());
    let reader: Box<dyn Read> = match packing {
        Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        Packing::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        Packing::Other(name) => bail!("it is compressed with {name}, and only gzip and zstd are read"),
    };
    let most = LARGE.max(MOST_RATIO * file.len() as u64);
    match File::spooled(reader.take(most + 1)).map_err(|error| error.context("it cannot be decompressed"))? {
        text if text.len() as u64 <= most => Ok(text),
        _ => {
            bail!("it expands to more than {LARGE} bytes and {MOST_RATIO} times its size; if you trust it, extract it")
        }
    }
}

/// Compresses what is written, or not.
pub(super) enum Packer<W: Write> {
    Plain(W),
    Gzip(GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Packer<W> {
    pub fn new(out: W, packing: Option<Packing>) -> Result<Self> {
        Ok(match packing {
            None => Self::Plain(out),
            Some(Packing::Gzip) => Self::Gzip(GzEncoder::new(out, flate2::Compression::default())),
            Some(Packing::Zstd) => Self::Zstd(zstd::Encoder::new(out, 0)?),
            Some(Packing::Other(name)) => bail!("{name} is not written; compress with gzip or zstd"),
        })
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(out) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

impl<W: Write> Write for Packer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(out) => out.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// All is flushed when it finishes. Before that, it would only compress less well.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
