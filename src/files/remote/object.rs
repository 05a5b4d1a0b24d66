//! A file on a server, as it was when it was opened.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tensql_core::{Result, fault};

use super::Server;
use super::requests::{About, Answer, Failure, Outcome, Tries, wait_for};
use crate::files::File;
use crate::files::file::changed;
use crate::files::read::check_room;

/// A file of up to this size is fetched whole.
const SMALL_FILE: usize = 1 << 20;

/// The ranges of one read that are under way together.
const REQUESTS_AT_ONCE: usize = 16;

pub struct Object {
    server: Arc<Server>,
    key: String,
    about: About,
}

impl About {
    fn tag(&self) -> Option<&str> {
        self.tag.as_deref().map(|tag| tag.trim_start_matches("W/"))
    }

    /// A time counts whole seconds, so if that is all that tells versions apart, it must first be a second old.
    fn time_to_settle(&self) -> Option<Duration> {
        let age = self.time.filter(|_| self.tag.is_none())?.elapsed().unwrap_or_default();
        Duration::from_secs(1).checked_sub(age)
    }
}

impl Answer {
    /// The size of a file that is to be read in parts.
    fn size_by_parts(&self) -> Option<usize> {
        let has_versions = self.about.tag.is_some() || self.about.time.is_some();
        let size = self.about.size.filter(|_| has_versions && self.part.is_some())?;
        usize::try_from(size).ok().filter(|&size| size > SMALL_FILE)
    }

    /// One answer is one version of a file, so it needs no tag. A large one goes to a temporary file.
    async fn download(mut self) -> Outcome<File> {
        let mut start = Vec::new();
        while start.len() <= SMALL_FILE {
            let Some(bytes) = self.next().await? else { return Ok(Bytes::from(start).into()) };
            start.extend_from_slice(&bytes);
        }
        let mut spool = tempfile::tempfile()?;
        spool.write_all(&start)?;
        while let Some(bytes) = self.next().await? {
            spool.write_all(&bytes)?;
        }
        Ok(File::map_temporary(spool)?)
    }
}

impl Object {
    pub(super) async fn open(server: &Arc<Server>, key: &str) -> Outcome<File> {
        let mut answer = server.look_at(key).await?;
        if let Some(rest) = answer.size_by_parts().and(answer.about.time_to_settle()) {
            tokio::time::sleep(rest).await;
            answer = server.look_at(key).await?;
        }
        if answer.part.as_ref().is_none_or(|part| part.start == 0 && Some(part.end) == answer.about.size) {
            return answer.download().await;
        }
        // Read to its end, the connection serves the next request.
        while let Ok(Some(_)) = answer.next().await {}
        match answer.size_by_parts() {
            Some(size) => Ok(File::remote(size, Self { server: server.clone(), key: key.into(), about: answer.about })),
            None => Self::download(server, key).await,
        }
    }

    pub(super) async fn download(server: &Arc<Server>, key: &str) -> Outcome<File> {
        match server.get(key, None).await? {
            whole if whole.part.is_none() => whole.download().await,
            _ => Err(wrong_part()),
        }
    }

    pub(in crate::files) fn version(&self) -> String {
        self.about.tag().map_or_else(|| format!("{:?}", self.about.time), str::to_owned)
    }

    fn is_same(&self, now: &About) -> bool {
        now.size.is_none_or(|size| Some(size) == self.about.size)
            && now.tag().zip(self.about.tag()).map_or(now.time == self.about.time, |(now, first)| now == first)
    }

    /// The bytes of each range.
    pub fn fetch(self: &Arc<Self>, ranges: Vec<Range<usize>>) -> Result<Vec<Bytes>> {
        check_room(ranges.iter().map(Range::len).sum())?;
        let object = self.clone();
        let parts = stream::iter(ranges).map(move |range| object.clone().range(range));
        Ok(wait_for(parts.buffered(REQUESTS_AT_ONCE).try_collect())?)
    }

    /// After a cut, it asks for the rest.
    async fn range(self: Arc<Self>, range: Range<usize>) -> Outcome<Bytes> {
        let (mut bytes, mut tries) = (Vec::with_capacity(range.len()), Tries::default());
        while bytes.len() < range.len() {
            let had = bytes.len();
            if let Err(failure) = self.extend(&mut bytes, range.start + had..range.end).await {
                if bytes.len() > had {
                    tries = Tries::default();
                }
                tries.after(failure).await?;
            }
        }
        Ok(bytes.into())
    }

    async fn extend(&self, bytes: &mut Vec<u8>, range: Range<usize>) -> Outcome<()> {
        let mut answer = self.server.get(&self.key, Some(range.start as u64..range.end as u64)).await?;
        if !self.is_same(&answer.about) {
            return Err(changed().into());
        }
        // A server may give more than it was asked for.
        let mut position = answer.part.as_ref().map_or(0, |part| part.start as usize);
        if position > range.start {
            return Err(wrong_part());
        }
        while position < range.end {
            let next =
                answer.next().await?.ok_or_else(|| Failure::Passing(fault!("the answer was cut short"), None))?;
            let within = |at: usize| at.saturating_sub(position).min(next.len());
            bytes.extend_from_slice(&next[within(range.start)..within(range.end)]);
            position += next.len();
        }
        Ok(())
    }
}

fn wrong_part() -> Failure {
    fault!("the server answered with another part of the file than was asked for").into()
}
