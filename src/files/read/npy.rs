//! NumPy's file of one array. Its header is a Python dict, which is parsed and never evaluated.

use std::io::Read;

use tensql_core::types::DType;
use tensql_core::{Error, Result, bail, fault};

use super::arrays::{Array, Data, checked_bytes};
use super::elements::{Element, Kind};
use crate::files::File;
use crate::files::file::damaged;

pub const MAGIC: &[u8] = b"\x93NUMPY";

const MOST_HEADER_BYTES: usize = 1 << 20;

/// The column of a file of one array.
const NAME: &str = "data";

pub(super) struct Header {
    element: Element,
    shape: Vec<usize>,
    is_fortran: bool,
    /// Where the elements are.
    pub start: usize,
    pub len: usize,
}

pub(super) fn open(file: &File) -> Result<Array> {
    let header = Header::read(file.buffered(4096).cursor(), file.len())?;
    let data = Data::Ready(file.part(header.start, header.len)?);
    if file.read(header.start + header.len, MAGIC.len()).is_ok_and(|next| next == MAGIC) {
        bail!(
            "a second array follows the first, as from repeated np.save; save each in a file of its own, in one folder"
        );
    }
    Ok(header.into_array(NAME, data))
}

impl Header {
    /// Reads the start of a file of `size` bytes.
    pub fn read(mut file: impl Read, size: usize) -> Result<Self> {
        let mut next = |count: usize| {
            let mut bytes = Vec::new();
            file.by_ref().take(count as u64).read_to_end(&mut bytes)?;
            if bytes.len() == count { Ok(bytes) } else { Err(damaged()) }
        };
        let length_bytes = match next(8)?.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => bail!("npy version {major}.{minor} is unknown"),
            _ => bail!("this is not in the npy format"),
        };
        let length = next(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > MOST_HEADER_BYTES {
            bail!("the header has {length} bytes, and the limit is {MOST_HEADER_BYTES}");
        }
        let (element, shape, is_fortran) = parse(&String::from_utf8_lossy(&next(length)?))?;
        let start = 8 + length_bytes + length;
        let len = checked_bytes(element, &shape, size.saturating_sub(start))?;
        Ok(Self { element, shape, is_fortran, start, len })
    }

    pub fn into_array(self, name: &str, data: Data) -> Array {
        Array {
            name: name.to_owned(),
            element: self.element,
            shape: self.shape,
            is_fortran: self.is_fortran,
            data,
            checksum: None,
        }
    }
}

fn malformed() -> Error {
    fault!("the npy header is malformed")
}

/// Takes the text up to `end`, and `end` itself.
fn up_to<'a>(rest: &mut &'a str, end: char) -> Result<&'a str> {
    let (before, after) = rest.split_once(end).ok_or_else(malformed)?;
    *rest = after.trim_start();
    Ok(before)
}

fn quoted<'a>(rest: &mut &'a str) -> Result<&'a str> {
    let quote = rest.chars().next().filter(|quote| matches!(quote, '\'' | '"')).ok_or_else(malformed)?;
    *rest = &rest[1..];
    up_to(rest, quote)
}

fn parse(text: &str) -> Result<(Element, Vec<usize>, bool)> {
    let mut rest = text.trim_start().strip_prefix('{').ok_or_else(malformed)?.trim_start();
    let (mut element, mut shape, mut is_fortran) = (None, None, None);
    while !rest.starts_with('}') {
        let key = quoted(&mut rest)?;
        rest = rest.strip_prefix(':').ok_or_else(malformed)?.trim_start();
        match key {
            "descr" if rest.starts_with('[') => {
                bail!("the array has a structured dtype; save each field as an array of an npz")
            }
            "descr" => element = Some(dtype(quoted(&mut rest)?)?),
            "fortran_order" => {
                is_fortran = Some(rest.starts_with("True"));
                rest = rest.strip_prefix("True").or(rest.strip_prefix("False")).ok_or_else(malformed)?.trim_start();
            }
            "shape" => {
                let sizes = up_to(&mut rest, ')')?.strip_prefix('(').ok_or_else(malformed)?.trim_end();
                // Python 2 ended large integers with an L.
                let size = |size: &str| size.trim().trim_end_matches('L').parse().map_err(|_| malformed());
                shape = Some(sizes.split_terminator(',').map(size).collect::<Result<_>>()?);
            }
            _ => return Err(malformed()),
        }
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
    }
    Ok((element.ok_or_else(malformed)?, shape.ok_or_else(malformed)?, is_fortran.ok_or_else(malformed)?))
}

pub fn dtype(descr: &str) -> Result<Element> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let (letter, size) = code.split_at_checked(1).unwrap_or_default();
    let number = |family: &str, bytes: u8| format!("{family}{}", 8 * usize::from(bytes)).parse().ok().map(Kind::Number);
    let kind = match (letter, size.parse()) {
        ("O", _) => bail!("the array has the object dtype, so it is a Python pickle, which is never loaded"),
        ("b", Ok(1)) => Some(Kind::Number(DType::Bool)),
        ("i", Ok(bytes)) => number("int", bytes),
        ("u", Ok(bytes)) => number("uint", bytes),
        ("f", Ok(bytes)) => number("float", bytes),
        ("U", _) => size.parse().ok().map(Kind::Unicode),
        ("S", _) => size.parse().ok().map(Kind::Ascii),
        _ => None,
    };
    let kind =
        kind.ok_or_else(|| fault!("the dtype '{descr}' cannot be read; only booleans, integers, floats and text can"))?;
    Ok(Element { kind, is_big_endian: descr.starts_with('>') })
}
