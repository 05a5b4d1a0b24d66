//! Puts what was written on disk into an S3 bucket.

use std::path::{Path, PathBuf};

use tensql_core::{Result, bail};

use super::Mode;
use super::datasets::STATE_FILE;
use super::folder::{check_alike, files_below, keys_of};
use super::part_names::name_after;
use crate::files::grid::zarr;
use crate::files::remote::Bucket;
use crate::files::{Format, Place, is_leftover, name_order};

/// The start of the name of an object that lists the files of a `COPY` until they are all there.
pub const UNFINISHED: &str = "_unfinished-";

/// An object, or the prefix of several.
#[derive(Debug, Clone)]
pub struct Upload {
    place: Place,
    /// `None` for one object.
    prefix: Option<Mode>,
}

fn object(place: &Place) -> Result<(&Bucket, &str)> {
    match place {
        Place::Remote(server, key) if let Some(bucket) = server.bucket() => Ok((bucket, key)),
        _ => bail!("only a local path or an s3:// URL can be written"),
    }
}

impl Upload {
    pub fn new(url: &str, prefix: Option<Mode>) -> Result<Self> {
        let place = Place::new(url)?;
        match (object(&place)?.1, prefix) {
            ("", None) => bail!("this is a bucket, which a file cannot replace"),
            (_, Some(Mode::Replace)) => bail!("S3 cannot replace several files in one step; write to an empty prefix"),
            _ => Ok(Self { place, prefix }),
        }
    }

    /// The paths of the files of rows under the prefix, in order. It fails if it may have none, and has.
    pub fn check(&self) -> Result<Vec<String>> {
        let (Some(mode), Place::Remote(server, prefix)) = (self.prefix, &self.place) else { return Ok(Vec::new()) };
        let keys = server.list(prefix, true)?;
        let paths = keys.iter().filter_map(|(key, _)| Some(key.strip_prefix(prefix)?.trim_start_matches('/')));
        let mut paths: Vec<_> = paths.map(str::to_owned).collect();
        match (mode, paths.first()) {
            (Mode::Create, Some(path)) => bail!(
                "the prefix already holds objects, such as '{path}'; write to an empty one or, for a folder of files, add to it with OPTIONS (mode 'append')"
            ),
            _ if paths.iter().any(|path| path == STATE_FILE) => {
                bail!("this is a datasets folder, to which files cannot be added in S3")
            }
            _ => {}
        }
        let is_in_partitions = |path: &str| path.rsplit('/').skip(1).all(|folder| folder.contains('='));
        paths.retain(|path| {
            Format::of_file(path).is_some() && !path.split('/').any(is_leftover) && is_in_partitions(path)
        });
        paths.sort_by_cached_key(|path| name_order(path));
        Ok(paths)
    }

    /// `extension` is that of the files which are to be named after those that are there.
    pub fn send(&self, source: &Path, extension: Option<&str>) -> Result<()> {
        let (bucket, key) = object(&self.place)?;
        if self.prefix.is_none() {
            return bucket.upload(source, key);
        }
        let (old, mut files) = (self.check()?, files_below(source)?);
        if let Some((old, new)) = old.first().zip(files.first()) {
            check_alike(&keys_of(old.as_ref()), &keys_of(new))?;
        }
        // Without its list of shards, a datasets folder is not taken for complete, nor a Zarr store without its top.
        files.sort_by_key(|file| file.as_os_str() == STATE_FILE || zarr::is_marker(&file.to_string_lossy()));
        let mut last: std::collections::HashMap<_, _> = old
            .iter()
            .map(|path| path.rsplit_once('/').unwrap_or(("", path)))
            .map(|(folder, name)| (folder.to_owned(), name.to_owned()))
            .collect();
        let mut key_of = |file: &PathBuf| {
            let path = file.to_string_lossy();
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
            let name = extension.map_or_else(
                || name.to_owned(),
                |extension| name_after(last.get(folder).map(String::as_str), extension),
            );
            let place = self.place.join(folder)?.join(&name)?;
            last.insert(folder.to_owned(), name);
            Ok(object(&place)?.1.to_owned())
        };
        let keys = files.iter().map(&mut key_of).collect::<Result<Vec<_>>>()?;
        let mut objects = Vec::from_iter(files.iter().map(|file| source.join(file)).zip(keys.clone()));
        // A folder of files has no top that could come last, so a list of them stands there until all have arrived.
        let is_marked = extension.is_some() && files.len() > 1;
        if is_marked {
            let name = format!("{UNFINISHED}{:016x}", fastrand::u64(..));
            std::fs::write(source.join(&name), keys.join("\n"))?;
            objects.insert(0, (source.join(&name), object(&self.place.join(&name)?)?.1.to_owned()));
        }
        for (done, (file, key)) in objects.iter().enumerate() {
            if let Err(error) = bucket.upload(file, key) {
                _ = objects[..=done].iter().rev().try_for_each(|(_, key)| bucket.delete(key));
                return Err(error);
            }
        }
        objects.first().filter(|_| is_marked).map_or(Ok(()), |(_, key)| {
            bucket.delete(key).map_err(|error| error.context(format_args!("all rows were written, but {key} is left")))
        })
    }
}
