//! A web server. It is asked only with GET, and for a path exactly as the URL spells it.

use std::ops::Range;
use std::time::Duration;

use futures::{StreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, LAST_MODIFIED, RANGE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use tensql_core::threads::ByProcess;
use tensql_core::{Result, fault};
use url::Url;

use super::bad_url;
use super::requests::{About, Answer, Failure, Outcome, error_code, explained, in_time};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) fn encoded(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub(super) fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

pub(super) struct Web {
    /// Its user, password and query go with every request.
    base: Url,
    /// It does not follow a redirect to another host.
    pub token: Option<String>,
    client: ByProcess<Client>,
}

pub(super) fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn failure(error: reqwest::Error) -> Failure {
    let is_lasting = error.is_builder() || error.is_redirect();
    let error = explained(&error.without_url());
    if is_lasting { Failure::Lasting(error) } else { Failure::Passing(error, None) }
}

/// The bytes that an answer holds, and the file's size if it is known, from `bytes 0-9/100`.
fn content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = text.trim().strip_prefix("bytes")?.trim_start_matches([' ', '=']).split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()))
}

impl Web {
    /// Its name, the server, and the key.
    pub fn at(url: &str) -> Result<(String, Self, String)> {
        let base = Url::parse(url).map_err(bad_url)?;
        let key = base.path().strip_prefix('/').unwrap_or_default().trim_end_matches('/').to_owned();
        Ok((base.origin().ascii_serialization(), Self { base, token: None, client: ByProcess::empty() }, key))
    }

    pub fn url(&self, key: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("/{key}"));
        url
    }

    /// A response of success.
    pub async fn send(&self, url: Url, range: Option<Range<u64>>) -> Outcome<Response> {
        let client = self.client.get(|| {
            // The URL that redirects may hold a signature, which the next host must not be told.
            let client = Client::builder().referer(false).http1_only().connect_timeout(Duration::from_secs(10));
            let client = client.no_gzip().no_brotli().no_zstd().no_deflate();
            client.user_agent(concat!("tensql/", env!("CARGO_PKG_VERSION"))).build().map_err(|error| explained(&error))
        })?;
        let mut request = client.get(url);
        if let Some(range) = range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let mut response = in_time(async { request.send().await.map_err(failure) }).await?;
        let status = response.status();
        if matches!(status, StatusCode::OK | StatusCode::PARTIAL_CONTENT | StatusCode::NON_AUTHORITATIVE_INFORMATION) {
            return Ok(response);
        }
        let pause = header(&response, RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let start = in_time(async { response.chunk().await.map_err(failure) }).await.ok().flatten().unwrap_or_default();
        let error = fault!("the server answered {status}{}", error_code(&String::from_utf8_lossy(&start)));
        Err(match status.as_u16() {
            // Some servers answer 405 for a folder.
            404 | 405 => Failure::Missing,
            401 | 403 => Failure::Forbidden(error),
            416 => Failure::PastTheEnd,
            408 | 429 | 500 | 502..=504 => Failure::Passing(error, pause),
            _ => Failure::Lasting(error),
        })
    }

    pub async fn get(&self, url: Url, range: Option<Range<u64>>) -> Outcome<Answer> {
        answer(self.send(url, range).await?)
    }
}

pub(super) fn answer(response: Response) -> Outcome<Answer> {
    let (part, size) = match header(&response, CONTENT_RANGE).and_then(content_range) {
        Some((part, size)) => (Some(part), size),
        None if response.status() == StatusCode::PARTIAL_CONTENT => {
            return Err(fault!("the server answered with a part of the file, and no valid Content-Range").into());
        }
        None => (None, response.content_length()),
    };
    let time = header(&response, LAST_MODIFIED).and_then(|time| chrono::DateTime::parse_from_rfc2822(time).ok());
    let about = About { size, tag: header(&response, ETAG).map(str::to_owned), time: time.map(Into::into) };
    let body = stream::try_unfold(response, |mut response| async move {
        Ok(response.chunk().await.map_err(failure)?.map(|bytes| (bytes, response)))
    });
    Ok(Answer { about, part, body: body.boxed() })
}
