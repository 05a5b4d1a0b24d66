//! S3 and HTTP, for readers that wait for their bytes.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tensql_core::{Result, bail, fault};
use tokio::runtime::{Builder, Runtime};

use super::File;
use super::file::changed;
use crate::render::secrets::{shown, without_secrets};
use tensql_core::threads::ByProcess;

/// A file of up to this size is fetched whole.
const SMALL_FILE: u64 = 1 << 20;

/// The ranges of one read that are under way together.
const REQUESTS_AT_ONCE: usize = 16;

/// Requests have threads of their own, so that those which wait for them cannot starve them.
static REQUESTS: ByProcess<Arc<Runtime>> = ByProcess::empty();

enum Settings {
    S3(Box<AmazonS3Builder>),
    Http(Box<HttpBuilder>),
}

/// A bucket or a web server.
pub struct Server {
    /// As in `s3://bucket`. It leaves out a query, which may hold a signature.
    pub name: String,
    /// The URL that it was made from.
    pub url: String,
    settings: Settings,
    client: ByProcess<Arc<dyn ObjectStore>>,
}

impl Server {
    /// The server of a URL, and the key on it.
    pub fn of(url: &str) -> Result<(Arc<Self>, Path)> {
        let retries = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..Default::default() };
        let bad =
            |error: &dyn std::fmt::Display| fault!("this is not a valid URL: {}", without_secrets(&error.to_string()));
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (name, settings, key) = match scheme.to_ascii_lowercase().as_str() {
            "s3" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let s3 = AmazonS3Builder::from_env().with_bucket_name(bucket).with_allow_http(true).with_retry(retries);
                (shown(&format!("s3://{bucket}")).into_owned(), Settings::S3(Box::new(s3)), Path::parse(key))
            }
            "http" | "https" => {
                let mut url = url::Url::parse(url).map_err(|error| bad(&error))?;
                let key = Path::from_url_path(url.path());
                url.set_path("");
                let options = ClientOptions::new().with_allow_http(true);
                let http = HttpBuilder::new().with_url(url.as_str()).with_client_options(options).with_retry(retries);
                (url.origin().ascii_serialization(), Settings::Http(Box::new(http)), key)
            }
            _ => bail!("a URL must start with s3://, http://, https:// or file://"),
        };
        let server = Self { name, url: url.to_owned(), settings, client: ByProcess::empty() };
        Ok((Arc::new(server), key.map_err(|error| bad(&error))?))
    }

    /// Runs a request, and gives `None` if there is nothing at its key.
    fn ask<T: Send + 'static, F>(&self, request: impl FnOnce(Arc<dyn ObjectStore>) -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let client = self.client.get::<tensql_core::Error>(|| match &self.settings {
            Settings::S3(s3) => Ok(Arc::new(s3.clone().build().map_err(explained)?) as _),
            Settings::Http(http) => Ok(Arc::new(http.clone().build().map_err(explained)?) as _),
        })?;
        let runtime = REQUESTS.get(|| {
            Builder::new_multi_thread().worker_threads(2).thread_name("tensql-io").enable_all().build().map(Arc::new)
        })?;
        let ((sender, answer), request) = (std::sync::mpsc::channel(), request(client));
        runtime.spawn(async move { sender.send(request.await) });
        match answer.recv().map_err(|_| fault!("the request was cut off"))? {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            answer => answer.map(Some).map_err(explained),
        }
    }

    pub fn file(self: &Arc<Self>, key: &Path) -> Result<Option<File>> {
        let key = key.clone();
        if key.as_ref().is_empty() {
            return Ok(None);
        }
        let found = self.ask(|client| async move {
            let about = settled(&*client, &key).await?;
            let is_whole = about.size <= SMALL_FILE || about.e_tag.is_none() && !has_time(&about);
            Ok((about, if is_whole { Some(client.get(&key).await?.into_stream()) } else { None }))
        })?;
        match found {
            None => Ok(None),
            Some((about, None)) => Ok(Some(File::remote(about.size as usize, Object { server: self.clone(), about }))),
            Some((about, Some(body))) => self.download(body, about.size > SMALL_FILE).map(Some),
        }
    }

    /// One answer is one version of a file, so it needs no tag.
    fn download(&self, mut body: Body, is_large: bool) -> Result<File> {
        if !is_large {
            let parts = self.ask(|_| body.try_collect::<Vec<_>>())?.ok_or_else(changed)?;
            return Ok(Bytes::from(parts.concat()).into());
        }
        let mut spool = tempfile::tempfile()?;
        let written = self.ask(|_| async move {
            while let Some(part) = body.try_next().await? {
                if let Err(error) = spool.write_all(&part) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(spool))
        })?;
        File::map_temporary(written.ok_or_else(changed)??)
    }

    /// The keys below a folder, at any depth or only in it. A web server lists none.
    pub fn keys(&self, folder: &Path, any_depth: bool) -> Result<Vec<Path>> {
        if matches!(self.settings, Settings::Http(_)) {
            return Ok(Vec::new());
        }
        let folder = folder.clone();
        let objects = self.ask(|client| async move {
            if any_depth {
                return client.list(Some(&folder)).try_collect().await;
            }
            Ok(client.list_with_delimiter(Some(&folder)).await?.objects)
        })?;
        Ok(objects.into_iter().flatten().map(|object| object.location).collect())
    }
}

type Body = BoxStream<'static, object_store::Result<Bytes>>;

fn has_time(about: &ObjectMeta) -> bool {
    about.last_modified.timestamp() != 0
}

/// What a server tells of a file. Its time counts whole seconds, so if that is all, it must first be a second old.
async fn settled(client: &dyn ObjectStore, key: &Path) -> object_store::Result<ObjectMeta> {
    let about = client.head(key).await?;
    let age = SystemTime::from(about.last_modified).elapsed().unwrap_or_default();
    match Duration::from_secs(1).checked_sub(age).filter(|_| about.e_tag.is_none() && about.size > SMALL_FILE) {
        Some(rest) => tokio::time::sleep(rest).then(|()| client.head(key)).await,
        None => Ok(about),
    }
}

fn explained(error: object_store::Error) -> tensql_core::Error {
    let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    let (text, cause) = (error.to_string(), cause.map(ToString::to_string).unwrap_or_default());
    if matches!(error, object_store::Error::Precondition { .. }) {
        return changed();
    }
    let text = if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    fault!("{}", without_secrets(&without_answer(&text)))
}

/// A server's answer may repeat the request with its signature, so only its status and S3's code for it are kept.
fn without_answer(text: &str) -> String {
    let status = text.find("status code: ").map(|at| at + "status code: ".len());
    let Some(end) = status.and_then(|start| Some(start + text[start..].find(": ")?)) else { return text.to_owned() };
    let code = text[end..].split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
    code.map_or_else(|| text[..end].to_owned(), |(code, _)| format!("{}: {code}", &text[..end]))
}

/// A file on a server, as it was when it was opened.
pub struct Object {
    server: Arc<Server>,
    about: ObjectMeta,
}

fn tag(about: &ObjectMeta) -> Option<&str> {
    about.e_tag.as_deref().map(|tag| tag.trim_start_matches("W/"))
}

impl Object {
    pub(super) fn version(&self) -> String {
        tag(&self.about).map_or_else(|| self.about.last_modified.timestamp().to_string(), str::to_owned)
    }

    /// Many servers ignore `If-Match`, so each answer is compared with the first too.
    fn is_same(&self, now: &ObjectMeta) -> bool {
        now.size == self.about.size
            && match tag(now).zip(tag(&self.about)) {
                Some((now, first)) => now == first,
                None => now.last_modified == self.about.last_modified,
            }
    }

    /// The bytes of each range.
    pub fn fetch(&self, ranges: Vec<Range<usize>>) -> Result<Vec<Bytes>> {
        // A weak tag never matches.
        let (key, if_match) =
            (self.about.location.clone(), self.about.e_tag.clone().filter(|tag| !tag.starts_with("W/")));
        let answers = self.server.ask(|client| {
            let get = move |range: Range<usize>| {
                let (client, key, range) = (client.clone(), key.clone(), range.start as u64..range.end as u64);
                let options =
                    GetOptions { if_match: if_match.clone(), range: Some(range.into()), ..Default::default() };
                async move {
                    let answer = client.get_opts(&key, options).await?;
                    Ok((answer.meta.clone(), answer.bytes().await?))
                }
            };
            stream::iter(ranges.clone()).map(get).buffered(REQUESTS_AT_ONCE).try_collect::<Vec<_>>()
        })?;
        let whole = |((now, bytes), range): ((_, Bytes), &Range<usize>)| {
            (self.is_same(&now) && bytes.len() == range.len()).then_some(bytes)
        };
        answers.and_then(|answers| answers.into_iter().zip(&ranges).map(whole).collect()).ok_or_else(changed)
    }
}
