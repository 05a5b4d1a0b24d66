//! A dataset repository of the Hugging Face Hub: `hf://datasets/owner/name[@revision][/path]`.

use std::collections::HashSet;
use std::ops::Range;

use reqwest::header::LINK;
use serde::Deserialize;
use tensql_core::{Result, bail, fault};
use url::Url;

use super::requests::{Answer, Failure, Outcome, retrying};
use super::web::{Web, answer, decoded, encoded, header};

const MOST_PAGE_BYTES: usize = 64 << 20;

pub(super) struct Hub {
    web: Web,
    /// The keys of the repository's files and of its listings, before a path.
    files: String,
    tree: String,
}

#[derive(Deserialize)]
struct Listed {
    r#type: String,
    path: String,
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Hub {
    /// Its name, the repository, and the key, from what follows `hf://`.
    pub fn at(rest: &str) -> Result<(String, Self, String)> {
        let parts: Vec<_> = rest.split('/').filter(|part| !part.is_empty()).collect();
        let ["datasets", owner, name, path @ ..] = &parts[..] else {
            bail!("a repository's URL is hf://datasets/owner/name[@revision][/path]");
        };
        if parts.iter().any(|part| matches!(*part, "." | "..")) {
            bail!("a repository's URL cannot have '.' or '..' as a part");
        }
        // The Hub's own references have slashes, as in refs/convert/parquet and refs/pr/1.
        let (name, revision, path) = match (name.split_once('@'), path) {
            (Some((name, "refs")), [kind @ ("convert" | "pr"), which, path @ ..]) => {
                (name, format!("refs/{kind}/{which}"), path)
            }
            (Some((name, revision)), _) => (name, decoded(revision), path),
            (None, _) => (*name, "main".to_owned(), path),
        };
        let endpoint = setting("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let (_, mut web, root) = Web::at(&endpoint).map_err(|error| error.context("HF_ENDPOINT"))?;
        web.token = setting("HF_TOKEN");
        let root = if root.is_empty() { root } else { root + "/" };
        let (repository, revision) = (format!("datasets/{}/{}", encoded(owner), encoded(name)), encoded(&revision));
        let files = format!("{root}{repository}/resolve/{revision}");
        let hub = Self { web, files, tree: format!("{root}api/{repository}/tree/{revision}") };
        Ok((format!("hf://{}", parts[..parts.len() - path.len()].join("/")), hub, path.join("/")))
    }

    fn url(&self, start: &str, key: &str) -> Url {
        self.web.url(&key.split_terminator('/').fold(start.to_owned(), |url, part| format!("{url}/{}", encoded(part))))
    }

    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Outcome<Answer> {
        self.web.get(self.url(&self.files, key), range).await.map_err(with_advice)
    }

    pub async fn list(&self, folder: &str, any_depth: bool) -> Outcome<Vec<(String, bool)>> {
        let mut first = self.url(&self.tree, folder);
        first.query_pairs_mut().append_pair("recursive", &any_depth.to_string());
        let (mut next, mut seen, mut keys) = (Some(first.clone()), HashSet::new(), Vec::new());
        while let Some(url) = next {
            // The token goes with each request.
            if url.origin() != first.origin() || !seen.insert(url.clone()) {
                return Err(fault!("the listing's next page is on another host, or one that it gave before").into());
            }
            let page;
            (page, next) = retrying(|| self.page(&url)).await.map_err(with_advice)?;
            keys.extend(page.into_iter().map(|entry| (entry.path, entry.r#type == "directory")));
        }
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let is_inside = |key: &str| key.starts_with(&start) && !key.split('/').any(|part| part == "..");
        keys.retain(|(key, is_folder)| is_inside(key) && !(any_depth && *is_folder));
        Ok(keys)
    }

    /// Its entries, and where the next one is.
    async fn page(&self, url: &Url) -> Outcome<(Vec<Listed>, Option<Url>)> {
        let response = self.web.send(url.clone(), None).await?;
        let next = header(&response, LINK).and_then(|links| {
            let (target, _) =
                links.split('<').filter_map(|link| link.split_once('>')).find(|(_, how)| how.contains("next"))?;
            url.join(target).ok()
        });
        let (mut answer, mut text) = (answer(response)?, Vec::new());
        while let Some(bytes) = answer.next().await? {
            text.extend_from_slice(&bytes);
            if text.len() > MOST_PAGE_BYTES {
                return Err(fault!("a page of the listing has more than {MOST_PAGE_BYTES} bytes").into());
            }
        }
        Ok((serde_json::from_slice(&text).map_err(|error| fault!("the listing is malformed: {error}"))?, next))
    }
}

fn with_advice(failure: Failure) -> Failure {
    match failure {
        Failure::Forbidden(error) => {
            Failure::Lasting(fault!("{error}; the repository is missing, or it needs an HF_TOKEN that may read it"))
        }
        other => other,
    }
}
