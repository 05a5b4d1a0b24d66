//! NumPy's zip archive of arrays.

use std::io::Read;
use std::sync::OnceLock;

use tensql_core::{Result, bail, fault};
use zip::{CompressionMethod, ZipArchive};

use super::arrays::{Array, Arrays, Data, Rows};
use super::npy::Header;
use crate::files::File;
use crate::files::file::{Cursor, damaged};
use crate::files::packing::{LARGE, MOST_RATIO};

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";
pub(super) const EMPTY_MAGIC: &[u8] = b"PK\x05\x06";

/// How our metadata starts, in the archive's comment.
const OURS: &str = "{\"version\":";

fn unreadable(error: zip::result::ZipError) -> tensql_core::Error {
    fault!("the archive is damaged or cut short: {error}")
}

pub(super) fn open(file: &File, rows: Rows) -> Result<Arrays> {
    let mut archive = ZipArchive::new(file.buffered(64 << 10).cursor()).map_err(unreadable)?;
    let (mut arrays, mut others, mut inflated) = (Vec::new(), Vec::new(), 0u64);
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(unreadable)?;
        let (name, is_folder) = (String::from_utf8_lossy(member.name_raw()).into_owned(), member.is_dir());
        inflated = inflated.saturating_add(member.size());
        drop(member);
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        if inflated > LARGE.max(MOST_RATIO * file.len() as u64) {
            bail!(
                "array '{name}': the archive would expand to more than {LARGE} bytes and {MOST_RATIO} times its size; \
                 if you trust it, extract it and read the npy files"
            );
        }
        if !is_folder {
            match array(file, &mut archive, index, name) {
                Ok(array) => arrays.push(array),
                Err(error) => others.push((name.to_owned(), error)),
            }
        }
    }
    Arrays::new(
        arrays,
        others,
        str::from_utf8(archive.comment()).ok().filter(|comment| comment.starts_with(OURS)),
        rows,
    )
}

fn array(file: &File, archive: &mut ZipArchive<Cursor>, index: usize, name: &str) -> Result<Array> {
    let mut member = archive.by_index(index).map_err(unreadable)?;
    let (size, packed) = (member.size(), member.compressed_size());
    let header = Header::read(&mut member, size.try_into().map_err(|_| damaged())?)?;
    let (stored, start, len) = (file.part(member.data_start().ok_or_else(damaged)?, packed)?, header.start, header.len);
    if member.compression() == CompressionMethod::Stored {
        // Checking a remote array would fetch all of it.
        let checksum = stored.is_near().then(|| (stored.clone(), member.crc32()));
        return Ok(Array { checksum, ..header.into_array(name, Data::Ready(stored.part(start, len)?)) });
    }
    drop(member);
    let archive = archive.clone();
    let inflate = move || {
        let mut archive = archive.clone();
        // One more byte lets it reach the end, where the checksum is compared, and shows a member that goes on.
        match File::spooled(archive.by_index(index).map_err(unreadable)?.take(size + 1))? {
            whole if whole.len() as u64 == size => whole.part(start, len),
            _ => bail!("it does not expand to the {size} bytes that the archive states"),
        }
    };
    Ok(header.into_array(name, Data::Spooled(Box::new(inflate), OnceLock::new())))
}
