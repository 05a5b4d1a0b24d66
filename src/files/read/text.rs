//! A text file as UTF-8.

use encoding_rs_io::DecodeReaderBytes;
use tensql_core::Result;
use tensql_core::column::BATCH_BYTES;

use crate::files::File;
use crate::files::packing::unpacked;

/// Its text, decompressed and without a BOM.
pub(super) fn utf8(file: File) -> Result<File> {
    let file = unpacked(file)?;
    match file.read(0, file.len().min(3))?[..] {
        [0xef, 0xbb, 0xbf] => file.part(3, file.len() - 3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            File::spooled(DecodeReaderBytes::new(file.buffered(BATCH_BYTES).cursor()))
        }
        _ => Ok(file),
    }
}

/// Whether a float is exactly the integer that these digits spell.
pub(super) fn is_exact_float(digits: &str) -> bool {
    let digits = digits.trim_start_matches(['-', '+']);
    digits.len() <= f64::DIGITS as usize || digits.parse::<f64>().is_ok_and(|float| format!("{float:.0}") == digits)
}
