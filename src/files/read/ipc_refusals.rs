//! What Arrow IPC allows, and Arrow's Rust decoder would misread or take for damage.

use arrow::ipc::{Field, Message, Schema};
use tensql_core::{Error, Result, bail, fault};

/// How Feather files said that they were compressed, until Arrow 1.0.
const OLD_COMPRESSION: &str = "ARROW:experimental_compression";

pub(super) fn check_schema(schema: Schema) -> Result<()> {
    if !schema.endianness().equals_to_target_endianness() {
        bail!("the file has big-endian byte order, which is not read; read it with pyarrow, and save it again");
    }
    for column in schema.fields().into_iter().flatten() {
        if let Some(bits) = odd_integers(column) {
            bail!("column '{}' has integers of {bits} bits, which are not read", column.name().unwrap_or_default());
        }
    }
    Ok(())
}

fn odd_integers(field: Field) -> Option<i32> {
    let own = field.type_as_int().map(|int| int.bitWidth()).filter(|bits| ![8, 16, 32, 64].contains(bits));
    own.or_else(|| field.children()?.iter().find_map(odd_integers))
}

pub(super) fn check_message(message: Message) -> Result<()> {
    if message.custom_metadata().into_iter().flatten().any(|entry| entry.key() == Some(OLD_COMPRESSION)) {
        bail!(
            "the file has {OLD_COMPRESSION}, from before Arrow 1.0, which is not read; read it with pyarrow, and save it again"
        );
    }
    Ok(())
}

/// A plainer message, if this is the decoder's for metadata that is not UTF-8.
pub(super) fn unreadable_schema(error: &str) -> Option<Error> {
    (error.contains("Utf8Error") && error.contains("custom_metadata")).then(|| {
        fault!("its schema has metadata that is no text: damage, or the pickles of Ray 2.49 to 2.54, which are never loaded")
    })
}
