//! The compressors and checksums of chunks. None is let expand past the size that its chunk should have.

use std::ffi::CString;
use std::io::{Read, Write};

use flate2::Compression;
use serde_json::Value;
use tensql_core::kernels::packed::{shuffled, unshuffled};
use tensql_core::{Error, Result, bail, fault};

use crate::files::read::check_room;

#[derive(Clone, PartialEq)]
pub enum Codec {
    Zstd,
    Gzip,
    Zlib,
    Bzip2,
    /// A block after its size.
    Lz4,
    /// Its frames say how they were made. These settings, and the width of an element, are for writing.
    Blosc(Value, usize),
    Crc32c,
    /// Of elements of this width.
    Shuffle(usize),
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    fault!("it is damaged: {cause}")
}

fn room(bytes: usize, most: usize) -> Result<Vec<u8>> {
    if bytes > most {
        bail!("it is damaged: it would expand to {bytes} bytes, which its shape has no room for");
    }
    check_room(bytes).map(|()| Vec::with_capacity(bytes))
}

fn inflated(reader: impl Read, packed: usize, most: usize) -> Result<Vec<u8>> {
    let mut bytes = room(most.min(packed.saturating_mul(16)), most)?;
    reader.take(most as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?;
    if bytes.len() > most { Err(damaged("it expands to more than its shape has room for")) } else { Ok(bytes) }
}

fn unzstd(packed: &[u8], most: usize) -> Result<Vec<u8>> {
    let is_one_frame = zstd::zstd_safe::find_frame_compressed_size(packed) == Ok(packed.len());
    let Some(size) = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().filter(|_| is_one_frame) else {
        return inflated(zstd::Decoder::with_buffer(packed)?, packed.len(), most);
    };
    let mut bytes = room(size.try_into().unwrap_or(usize::MAX), most)?;
    zstd::bulk::Decompressor::new()?.decompress_to_buffer(packed, &mut bytes).map_err(damaged)?;
    Ok(bytes)
}

fn unblosc(packed: &[u8], most: usize) -> Result<Vec<u8>> {
    let mut size = 0;
    // SAFETY: it reads no more than the length that it is given.
    if unsafe { blosc_src::blosc_cbuffer_validate(packed.as_ptr().cast(), packed.len(), &mut size) } != 0 {
        return Err(damaged("it is no whole Blosc frame"));
    }
    let mut bytes = room(size, most)?;
    bytes.resize(size, 0);
    // SAFETY: the frame was found safe to decompress, and the target has the size that is given.
    let written =
        unsafe { blosc_src::blosc_decompress_ctx(packed.as_ptr().cast(), bytes.as_mut_ptr().cast(), size, 1) };
    if usize::try_from(written) == Ok(size) {
        Ok(bytes)
    } else {
        bail!("it is damaged, or uses Blosc's snappy, which is not read")
    }
}

fn blosc(bytes: &[u8], settings: &Value, width: usize) -> Result<Vec<u8>> {
    let name = CString::new(settings["cname"].as_str().unwrap_or("lz4")).map_err(|error| fault!("{error}"))?;
    let level = settings["clevel"].as_i64().unwrap_or(5).clamp(0, 9) as i32;
    let shuffle = match (settings["shuffle"].as_i64(), settings["shuffle"].as_str()) {
        (Some(0), _) | (_, Some("noshuffle")) => 0,
        (Some(2), _) | (_, Some("bitshuffle")) => 2,
        _ => 1,
    };
    let mut out = vec![0u8; bytes.len() + blosc_src::BLOSC_MAX_OVERHEAD as usize];
    let (source, target) = (bytes.as_ptr().cast(), out.as_mut_ptr().cast());
    // SAFETY: both buffers have the lengths that are given, and the name ends in a NUL.
    let written = unsafe {
        blosc_src::blosc_compress_ctx(
            level,
            shuffle,
            width,
            bytes.len(),
            source,
            target,
            out.len(),
            name.as_ptr(),
            0,
            1,
        )
    };
    out.truncate(
        usize::try_from(written)
            .ok()
            .filter(|&len| len > 0)
            .ok_or_else(|| fault!("Blosc cannot compress with {name:?}"))?,
    );
    Ok(out)
}

/// h5py's own compressor: runs of literal bytes, and copies of earlier ones.
pub fn unlzf(mut packed: &[u8], most: usize) -> Result<Vec<u8>> {
    let (mut bytes, cut) = (Vec::new(), || damaged("LZF data is cut short"));
    while let Some(&control) = packed.split_off_first() {
        let (mut len, low) = (usize::from(control >> 5), usize::from(control & 31));
        if len == 0 {
            bytes.extend_from_slice(packed.split_off(..low + 1).ok_or_else(cut)?);
            continue;
        }
        let mut next = || packed.split_off_first().map(|&byte| usize::from(byte)).ok_or_else(cut);
        len += if len == 7 { next()? + 2 } else { 2 };
        let start = bytes.len().checked_sub((low << 8 | next()?) + 1).filter(|_| bytes.len() + len <= most);
        let (start, end) = (start.ok_or_else(|| damaged("LZF data leads outside its chunk"))?, bytes.len() + len);
        while bytes.len() < end {
            bytes.extend_from_within(start..bytes.len().min(start + end - bytes.len()));
        }
    }
    Ok(bytes)
}

impl Codec {
    /// By its name in either version of Zarr, for elements of `width` bytes.
    pub fn named(name: &str, settings: &Value, width: usize) -> Option<Self> {
        Some(match name {
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "bz2" => Self::Bzip2,
            "lz4" => Self::Lz4,
            "blosc" => Self::Blosc(settings.clone(), width.max(1)),
            "crc32c" if settings["location"] != "start" => Self::Crc32c,
            "shuffle" => Self::Shuffle(settings["elementsize"].as_u64().unwrap_or(4).clamp(1, 1 << 16) as usize),
            _ => return None,
        })
    }

    pub fn decode(&self, packed: &[u8], most: usize) -> Result<Vec<u8>> {
        match self {
            Self::Zstd => unzstd(packed, most),
            Self::Gzip => inflated(flate2::bufread::MultiGzDecoder::new(packed), packed.len(), most),
            Self::Zlib => inflated(flate2::bufread::ZlibDecoder::new(packed), packed.len(), most),
            Self::Bzip2 => inflated(bzip2::bufread::MultiBzDecoder::new(packed), packed.len(), most),
            Self::Lz4 => {
                room(lz4_flex::block::uncompressed_size(packed).map_err(damaged)?.0, most)?;
                lz4_flex::block::decompress_size_prepended(packed).map_err(damaged)
            }
            Self::Blosc(..) => unblosc(packed, most),
            Self::Crc32c => match packed.split_last_chunk() {
                Some((bytes, sum)) if crc32c::crc32c(bytes) == u32::from_le_bytes(*sum) => Ok(bytes.to_vec()),
                _ => Err(damaged("its checksum is wrong")),
            },
            Self::Shuffle(width) => Ok(unshuffled(*width, packed)),
        }
    }

    /// A reader needs no level, so each is a quick one.
    pub fn encode(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        macro_rules! through {
            ($encoder:expr) => {{
                let mut encoder = $encoder;
                encoder.write_all(bytes)?;
                encoder.finish()?
            }};
        }
        Ok(match self {
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(1)?;
                compressor.include_checksum(true)?;
                compressor.compress(bytes)?
            }
            Self::Gzip => through!(flate2::write::GzEncoder::new(Vec::new(), Compression::new(3))),
            Self::Zlib => through!(flate2::write::ZlibEncoder::new(Vec::new(), Compression::new(3))),
            Self::Bzip2 => through!(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast())),
            Self::Lz4 => lz4_flex::block::compress_prepend_size(bytes),
            Self::Blosc(settings, width) => blosc(bytes, settings, *width)?,
            Self::Crc32c => [bytes, &crc32c::crc32c(bytes).to_le_bytes()].concat(),
            Self::Shuffle(width) => shuffled(*width, bytes),
        })
    }
}
