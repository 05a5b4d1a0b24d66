//! What every kind of server answers, and how long and how often it is asked.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tensql_core::threads::ByProcess;
use tensql_core::{Error, fault};
use tokio::runtime::{Builder, Runtime};

use crate::files::file::changed;
use crate::render::secrets::without_secrets;

/// An answer may take any time, but the server may be silent for only so long.
const MOST_SILENCE: Duration = Duration::from_secs(60);
const MOST_RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Requests have threads of their own, so that those which wait for them cannot starve them.
static REQUESTS: ByProcess<Arc<Runtime>> = ByProcess::empty();

pub(super) type Outcome<T> = Result<T, Failure>;

pub(super) enum Failure {
    Missing,
    /// The range that was asked for starts after the file.
    PastTheEnd,
    Forbidden(Error),
    /// Another try may succeed, perhaps after a pause that the server has asked for.
    Passing(Error, Option<Duration>),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Lasting(error.into())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Missing | Failure::PastTheEnd => changed(),
            Failure::Forbidden(error) | Failure::Passing(error, _) | Failure::Lasting(error) => error,
        }
    }
}

/// What a server tells of a file.
#[derive(Clone)]
pub(super) struct About {
    pub size: Option<u64>,
    pub tag: Option<String>,
    pub time: Option<SystemTime>,
}

pub(super) struct Answer {
    pub about: About,
    /// What the body holds, if that is not the whole file.
    pub part: Option<Range<u64>>,
    pub body: BoxStream<'static, Outcome<Bytes>>,
}

impl Answer {
    pub async fn next(&mut self) -> Outcome<Option<Bytes>> {
        in_time(self.body.try_next()).await
    }
}

pub(super) fn wait_for<T: Send + 'static>(request: impl Future<Output = Outcome<T>> + Send + 'static) -> Outcome<T> {
    let runtime = REQUESTS.get(|| {
        Builder::new_multi_thread().worker_threads(2).thread_name("tensql-io").enable_all().build().map(Arc::new)
    })?;
    let (sender, answer) = std::sync::mpsc::channel();
    runtime.spawn(async move { _ = sender.send(request.await) });
    answer.recv().map_err(|_| fault!("the request was cut off"))?
}

pub(super) async fn in_time<T>(step: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let silent = |_| Failure::Passing(fault!("the server sent nothing for {} seconds", MOST_SILENCE.as_secs()), None);
    tokio::time::timeout(MOST_SILENCE, step).await.map_err(silent)?
}

/// The failures since anything last arrived.
#[derive(Default)]
pub(super) struct Tries {
    count: u32,
    since: Option<Instant>,
}

impl Tries {
    /// Pauses before another try, or gives the failure back.
    pub async fn after(&mut self, failure: Failure) -> Outcome<()> {
        let left = MOST_SILENCE.saturating_sub(self.since.get_or_insert_with(Instant::now).elapsed());
        match failure {
            Failure::Passing(_, asked) if self.count < MOST_RETRIES && asked.unwrap_or_default() < left => {
                let pause = (FIRST_PAUSE * (1 << self.count)).mul_f32(0.75 + fastrand::f32() / 2.0);
                self.count += 1;
                tokio::time::sleep(pause.max(asked.unwrap_or_default())).await;
                Ok(())
            }
            failure => Err(failure),
        }
    }
}

pub(super) async fn retrying<T, F: Future<Output = Outcome<T>>>(request: impl Fn() -> F) -> Outcome<T> {
    let mut tries = Tries::default();
    loop {
        let failure = match request().await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        tries.after(failure).await?;
    }
}

/// A client's error with its first cause, and without secrets.
pub(super) fn explained(error: &dyn std::error::Error) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last();
    let (text, cause) = (error.to_string(), cause.map(ToString::to_string).unwrap_or_default());
    let text = if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    let status = text.find("status code: ").map(|at| at + "status code: ".len());
    let end = status.and_then(|start| Some(start + text[start..].find(": ")?)).unwrap_or(text.len());
    fault!("{}{}", without_secrets(&text[..end]), error_code(&text[end..]))
}

/// A server's answer may repeat the request with its signature, so only S3's code for the fault is kept.
pub(super) fn error_code(answer: &str) -> String {
    let code = answer.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
    code.filter(|code| code.chars().all(char::is_alphanumeric)).map_or_else(String::new, |code| format!(": {code}"))
}
