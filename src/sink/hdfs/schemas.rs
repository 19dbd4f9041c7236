//! Fetches the Avro schemas that URLs name.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::access::{Access, Origin};
use super::store::{self, Trouble, Verdict};
use crate::config::Section;
use crate::format::output::LoadSchema;
use crate::host::Host;

const MAX_SCHEMA_BYTES: u64 = 4 << 20;

/// Where a sink that has no file system of its own looks for Hadoop's settings.
#[derive(Clone, Debug)]
pub(in crate::sink) struct SchemaSites(Origin);

impl SchemaSites {
    pub fn configure(section: &Section) -> SchemaSites {
        SchemaSites(Origin::of_agent(section))
    }

    pub fn loader(&self, host: &Host) -> LoadSchema {
        let (origin, host) = (self.0.clone(), host.clone());
        Arc::new(move |url| load(url, Access::of(origin.clone()).map_err(io::Error::other)?, &host))
    }
}

pub(super) fn loader(access: Access, host: &Host) -> LoadSchema {
    let host = host.clone();
    Arc::new(move |url| load(url, access.clone(), &host))
}

fn load(url: &str, mut access: Access, host: &Host) -> io::Result<Vec<u8>> {
    if url.starts_with("http://") || url.starts_with("https://") {
        return download(url, &access);
    }
    let path = access.turn_to(url).map_err(unusable)?;
    let failed = |trouble: Trouble| match trouble.verdict {
        Verdict::Refused => unusable(trouble.to_string()),
        _ => io::Error::other(trouble),
    };
    let store = store::open(&access, host, None).map_err(failed)?;
    match store.len_of(path).map_err(failed)? {
        Some(len @ 1..=MAX_SCHEMA_BYTES) => store.read(path, 0..len).map_err(failed),
        Some(_) => Err(unusable("it is empty, too large or no file")),
        None => Err(unusable("it does not exist")),
    }
}

/// An error that is the URL's own fault.
fn unusable(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason.into())
}

#[cfg(feature = "s3")]
fn download(url: &str, access: &Access) -> io::Result<Vec<u8>> {
    let judge = |error: reqwest::Error| {
        let is_final =
            error.is_builder() || error.status().is_some_and(|it| it == 404 || it == 410);
        (
            if is_final { Verdict::Refused } else { Verdict::Unclear },
            error.without_url().to_string(),
        )
    };
    let remote = store::Remote::new(String::new(), access).map_err(io::Error::other)?;
    let fetched = remote.call("fetch", url.rsplit('/').next().unwrap_or(url), judge, async {
        let mut response = reqwest::get(url).await?.error_for_status()?;
        let mut bytes = Vec::new();
        while bytes.len() as u64 <= MAX_SCHEMA_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    });
    match fetched {
        Ok(bytes) if bytes.len() as u64 > MAX_SCHEMA_BYTES => Err(unusable("it is too large")),
        Err(trouble) if trouble.verdict == Verdict::Refused => Err(unusable(trouble.to_string())),
        fetched => fetched.map_err(io::Error::other),
    }
}

#[cfg(not(feature = "s3"))]
fn download(_: &str, _: &Access) -> io::Result<Vec<u8>> {
    Err(io::Error::other(crate::config::lacks_feature("s3") + ", which has the HTTP client"))
}
