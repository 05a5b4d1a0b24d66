//! Names for new files in a folder, which sort after those that it has, so that a store reads rows in the order in
//! which they were added.

use std::time::{SystemTime, UNIX_EPOCH};

const TIME_DIGITS: usize = 16;

/// The length of `-<time>-<random>`.
const MARK_BYTES: usize = TIME_DIGITS + 10;

/// What comes before our mark in a name without its extension, and the mark's time.
fn marked(stem: &str) -> Option<(&str, u128)> {
    let (start, mark) = stem.split_at_checked(stem.len().checked_sub(MARK_BYTES)?)?;
    let (time, random) = mark.strip_prefix('-')?.split_once('-')?;
    (time.len() == TIME_DIGITS && u32::from_str_radix(random, 16).is_ok()).then_some((start, time.parse().ok()?))
}

/// `last` is the folder's last file of rows. Another writer's name is kept as the start, with any split that it tells.
pub(super) fn name_after(last: Option<&str>, extension: &str) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let stem = last.map(|name| {
        let name = crate::files::Packing::split(name).0;
        name.rsplit_once('.').map_or(name, |(stem, _)| stem)
    });
    let (start, time) = match stem {
        None => ("part".to_owned(), now),
        Some(stem) if let Some((start, time)) = marked(stem) => (start.to_owned(), now.max(time + 1)),
        // An underscore sorts after the dot of an extension.
        Some(stem) => (format!("{stem}_part"), now),
    };
    format!("{start}-{time:0TIME_DIGITS$}-{:08x}.{extension}", fastrand::u32(..))
}
