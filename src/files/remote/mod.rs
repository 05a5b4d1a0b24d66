//! S3, web servers and the Hugging Face Hub, for readers that wait for their bytes.

mod bucket;
mod hub;
mod object;
mod requests;
mod web;

use std::ops::Range;
use std::sync::Arc;

use tensql_core::{Result, bail, fault};

use super::File;
use crate::render::secrets::without_secrets;
pub use bucket::Bucket;
use hub::Hub;
pub use object::Object;
use requests::{Answer, Failure, Outcome, retrying, wait_for};
use web::Web;

enum Kind {
    Bucket(Box<Bucket>),
    Web(Web),
    Hub(Hub),
}

/// A bucket, a web server or a repository.
pub struct Server {
    /// As in `s3://bucket`. It leaves out a query, which may hold a signature.
    pub name: String,
    /// The URL that it was made from.
    pub url: String,
    kind: Kind,
}

fn bad_url(error: impl std::fmt::Display) -> tensql_core::Error {
    fault!("this is not a valid URL: {}", without_secrets(&error.to_string()))
}

impl Server {
    /// The server of a URL, and the key on it.
    pub fn of(url: &str) -> Result<(Arc<Self>, String)> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (name, kind, key) = match scheme.to_ascii_lowercase().as_str() {
            "s3" => Bucket::at(rest).map(|(name, bucket, key)| (name, Kind::Bucket(Box::new(bucket)), key)),
            "http" | "https" => Web::at(url).map(|(name, web, key)| (name, Kind::Web(web), key)),
            "hf" => Hub::at(rest).map(|(name, hub, key)| (name, Kind::Hub(hub), key)),
            _ => bail!("a URL must start with s3://, http://, https://, hf:// or file://"),
        }?;
        Ok((Arc::new(Self { name, url: url.to_owned(), kind }), key))
    }

    pub fn has_folders(&self) -> bool {
        !matches!(self.kind, Kind::Web(_))
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        if let Kind::Bucket(bucket) = &self.kind { Some(bucket) } else { None }
    }

    /// The name that a part of a key stands for. A web server's keys stay as the URL spells them, which a signature may cover.
    pub fn name_of(&self, part: &str) -> String {
        if matches!(self.kind, Kind::Web(_)) { web::decoded(part) } else { part.to_owned() }
    }

    pub fn part_for(&self, name: &str) -> String {
        if matches!(self.kind, Kind::Web(_)) { web::encoded(name) } else { name.to_owned() }
    }

    /// `None` if there is nothing at the key, or if it `is_optional` and forbidden.
    pub fn file(self: &Arc<Self>, key: &str, is_optional: bool) -> Result<Option<File>> {
        if key.is_empty() {
            return Ok(None);
        }
        let (server, key) = (self.clone(), key.to_owned());
        match wait_for(async move { retrying(|| Object::open(&server, &key)).await }) {
            Ok(file) => Ok(Some(file)),
            Err(Failure::Missing) => Ok(None),
            Err(Failure::Forbidden(_)) if is_optional => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    /// A whole file from one request, if there is one at the key.
    pub fn download(self: &Arc<Self>, key: &str) -> Result<Option<File>> {
        let (server, key) = (self.clone(), key.to_owned());
        match wait_for(async move { retrying(|| Object::download(&server, &key)).await }) {
            Err(Failure::Missing) => Ok(None),
            file => Ok(Some(file?)),
        }
    }

    /// The keys in a folder, each with whether it is a folder itself, or the files at any depth. A web server lists none.
    pub fn list(self: &Arc<Self>, folder: &str, any_depth: bool) -> Result<Vec<(String, bool)>> {
        let (server, folder) = (self.clone(), folder.to_owned());
        let listed = wait_for(async move {
            match &server.kind {
                Kind::Bucket(bucket) => bucket.list(&folder, any_depth).await,
                Kind::Hub(hub) => hub.list(&folder, any_depth).await,
                Kind::Web(_) => Ok(Vec::new()),
            }
        });
        match listed {
            Err(Failure::Missing) => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }

    /// The answer that tells a file's size and version for the fewest bytes.
    async fn look_at(&self, key: &str) -> Outcome<Answer> {
        /// Small settings files come whole with this.
        const FIRST_BYTES: u64 = 4 << 10;
        match &self.kind {
            Kind::Bucket(bucket) => bucket.head(key).await,
            // A presigned URL is good for GET alone.
            _ => match self.get(key, Some(0..FIRST_BYTES)).await {
                Err(Failure::PastTheEnd) => self.get(key, None).await,
                answer => answer,
            },
        }
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Outcome<Answer> {
        match &self.kind {
            Kind::Bucket(bucket) => bucket.get(key, range).await,
            Kind::Web(web) => web.get(web.url(key), range).await,
            Kind::Hub(hub) => hub.get(key, range).await,
        }
    }
}
