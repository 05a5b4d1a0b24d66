//! An S3 bucket.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use tensql_core::Result;
use tensql_core::threads::ByProcess;

use super::bad_url;
use super::requests::{About, Answer, Failure, Outcome, explained, in_time, wait_for};
use crate::render::secrets::shown;

/// An upload's parts, of which S3 takes at most 10,000.
const LEAST_PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;

pub struct Bucket {
    settings: AmazonS3Builder,
    client: ByProcess<Arc<dyn ObjectStore>>,
}

/// The client has already tried again where that may help.
impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            object_store::Error::PermissionDenied { .. } => Self::Forbidden(explained(&error)),
            _ => Self::Lasting(explained(&error)),
        }
    }
}

fn path(key: &str) -> Result<Path> {
    Path::parse(key).map_err(bad_url)
}

fn about(meta: &ObjectMeta) -> About {
    About { size: Some(meta.size), tag: meta.e_tag.clone(), time: Some(meta.last_modified.into()) }
}

impl Bucket {
    /// Its name, the bucket, and the key, from what follows `s3://`.
    pub(super) fn at(rest: &str) -> Result<(String, Self, String)> {
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let retries = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..Default::default() };
        // The client's own limit is on a whole request, however steadily its bytes arrive.
        let settings = AmazonS3Builder::from_env()
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "10min")
            .with_bucket_name(bucket)
            .with_allow_http(true)
            .with_retry(retries);
        let name = shown(&format!("s3://{bucket}")).into_owned();
        Ok((name, Self { settings, client: ByProcess::empty() }, path(key)?.into()))
    }

    fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        self.client.get(|| Ok(Arc::new(self.settings.clone().build().map_err(|error| explained(&error))?) as _))
    }

    pub(super) async fn head(&self, key: &str) -> Outcome<Answer> {
        let meta = in_time(self.client()?.head(&path(key)?).err_into()).await?;
        Ok(Answer { about: about(&meta), part: Some(0..0), body: stream::empty().boxed() })
    }

    pub(super) async fn get(&self, key: &str, part: Option<Range<u64>>) -> Outcome<Answer> {
        let (client, key) = (self.client()?, path(key)?);
        let options = GetOptions { range: part.clone().map(Into::into), ..Default::default() };
        let answer = match in_time(client.get_opts(&key, options).err_into()).await {
            // The client does not tell this fault from others.
            Err(Failure::Lasting(_))
                if let Some(part) = &part
                    && let Ok(meta) = in_time(client.head(&key).err_into()).await
                    && meta.size < part.end =>
            {
                return Err(Failure::PastTheEnd);
            }
            answer => answer?,
        };
        let (about, part) = (about(&answer.meta), part.map(|_| answer.range.clone()));
        let body = answer.into_stream().map_err(|error| Failure::Passing(explained(&error), None));
        Ok(Answer { about, part, body: body.boxed() })
    }

    /// An empty object marks a folder, or a job's end, and holds no rows.
    pub(super) async fn list(&self, folder: &str, any_depth: bool) -> Outcome<Vec<(String, bool)>> {
        let (client, folder) = (self.client()?, path(folder)?);
        let (objects, folders): (Vec<_>, _) = if any_depth {
            (client.list(Some(&folder)).try_collect().await?, Vec::new())
        } else {
            client.list_with_delimiter(Some(&folder)).await.map(|found| (found.objects, found.common_prefixes))?
        };
        let files = objects.into_iter().filter(|object| object.size > 0).map(|object| (object.location, false));
        let keys = files.chain(folders.into_iter().map(|key| (key, true))).filter(|(key, _)| *key != folder);
        Ok(keys.map(|(key, is_folder)| (key.into(), is_folder)).collect())
    }

    /// The object appears whole, or the old one stays.
    pub fn upload(&self, source: &std::path::Path, key: &str) -> Result<()> {
        let (client, key, mut file) = (self.client()?, path(key)?, std::fs::File::open(source)?);
        let size = file.metadata()?.len();
        let part_bytes = LEAST_PART_BYTES.max(size.div_ceil(MOST_PARTS));
        let mut next = move || {
            let mut bytes = Vec::with_capacity(part_bytes.min(size) as usize);
            file.by_ref().take(part_bytes).read_to_end(&mut bytes).map(|_| bytes)
        };
        let failed = |error: object_store::Error| Failure::Lasting(explained(&error));
        Ok(wait_for(async move {
            if size <= part_bytes {
                return client.put(&key, next()?.into()).await.map(drop).map_err(failed);
            }
            let upload = client.put_multipart(&key).await.map_err(failed)?;
            let mut parts = WriteMultipart::new_with_chunk_size(upload, part_bytes as usize);
            for _ in 0..size.div_ceil(part_bytes) {
                match parts.wait_for_capacity(PARTS_AT_ONCE).await.map_err(failed).and_then(|()| Ok(next()?)) {
                    Ok(bytes) => parts.put(bytes.into()),
                    Err(failure) => {
                        _ = parts.abort().await;
                        return Err(failure);
                    }
                }
            }
            parts.finish().await.map(drop).map_err(failed)
        })?)
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        let (client, key) = (self.client()?, path(key)?);
        Ok(wait_for(async move { Ok(client.delete(&key).await?) })?)
    }
}
