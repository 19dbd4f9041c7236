//! Finds the files to read, and puts them in order.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::Order;
use super::cursor::Stamp;
use super::env::{Anomaly, Env};
use crate::engine::disk::{DiskError, Doing, Kind, OrAbsent};
use crate::format::java_regex::JavaRegex;

pub(super) struct Candidate {
    /// Relative to the spool folder.
    pub name: PathBuf,
    pub stamp: Stamp,
}

/// Fails only if the spool folder itself can't be listed. Errors inside it are reported.
pub(super) fn list(env: &Env) -> Result<Vec<Candidate>, DiskError> {
    let (config, disk) = (&env.config, &env.host.disk);
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    let report = |name: &Path, error: DiskError| {
        env.report(Anomaly::Unlisted, 1, name, format_args!("is passed over for now: {error}"));
    };
    while let Some(folder) = folders.pop() {
        let path = env.path(&folder);
        env.with_writers(|writers| writers.watch(&path));
        let entries = disk.list(&path).doing("list", &path);
        let entries = if folder.as_os_str().is_empty() {
            entries?
        } else {
            entries.inspect_err(|error| report(&folder, error.clone())).unwrap_or_default()
        };
        for entry in entries {
            let is_folder = entry.kind == Kind::Dir;
            if !is_wanted(env, &entry.name, is_folder) {
                continue;
            }
            let name = folder.join(entry.name);
            if is_folder {
                folders.push(name);
                continue;
            }
            let path = env.path(&name);
            match disk.stat(&path).doing("inspect", &path).or_absent() {
                Ok(Some(stat)) if stat.kind == Kind::File => {
                    found.push(Candidate { name, stamp: Stamp::of(stat) });
                }
                Ok(_) => {}
                Err(error) => report(&name, error),
            }
        }
    }
    let base_name = |it: &Candidate| it.name.file_name().map(OsStr::to_owned);
    match config.order {
        Order::Oldest => found.sort_by_cached_key(|it| (it.stamp.modified, base_name(it))),
        Order::Youngest => {
            found.sort_by_cached_key(|it| (Reverse(it.stamp.modified), base_name(it)))
        }
        Order::Random => {}
    }
    Ok(found)
}

fn is_wanted(env: &Env, name: &OsStr, is_folder: bool) -> bool {
    let config = &env.config;
    let matches = |pattern: &JavaRegex| {
        let matched = pattern.matches(&name.to_string_lossy());
        let report = |error: &_| {
            env.report(
                Anomaly::Unlisted,
                1,
                name.as_ref(),
                format_args!("is passed over: {error}"),
            );
        };
        matched.inspect_err(report).ok()
    };
    let is_eligible = || match is_folder {
        true => config.recursive,
        false => {
            !name.as_bytes().ends_with(config.suffix.as_bytes())
                && matches(&config.include) == Some(true)
        }
    };
    !name.as_bytes().starts_with(b".") && is_eligible() && matches(&config.ignore) == Some(false)
}
