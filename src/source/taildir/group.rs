//! A file group: which files it takes, and the headers that it gives their events.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::disk::parent_of;
use crate::event::Headers;
use crate::format::java_regex::JavaRegex;

const ANY_DEPTH: &str = "**";

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub name: String,
    pub headers: Headers,
    /// The folder before the first `**`.
    pub root: PathBuf,
    /// The folders from the first `**` on.
    below: PathBuf,
    file_name: JavaRegex,
}

impl Group {
    pub fn new(name: &str, pattern: &str, headers: Headers) -> Result<Group, String> {
        let (folder, file_name) = pattern.split_at(pattern.rfind('/').map_or(0, |at| at + 1));
        if file_name.is_empty() {
            return Err("a pattern for file names must follow the folder, such as `.*`".into());
        }
        let file_name =
            JavaRegex::new(file_name).map_err(|error| match file_name.starts_with('*') {
                true => r"a file name is a regular expression: write `.*\.log` for `*.log`".into(),
                false => format!("bad regular expression for the file name: {error}"),
            })?;
        let folder = std::path::absolute(Path::new(".").join(folder)).map_err(|e| e.to_string())?;
        let root = folder.iter().take_while(|part| *part != ANY_DEPTH).collect();
        let below = folder.iter().skip_while(|part| *part != ANY_DEPTH).collect();
        Ok(Group { name: name.into(), headers, root, below, file_name })
    }

    /// As it was written, from the root.
    pub fn pattern(&self) -> String {
        self.root.join(&self.below).join(self.file_name.as_str()).to_string_lossy().into()
    }

    pub fn is_recursive(&self) -> bool {
        !self.below.as_os_str().is_empty()
    }

    /// It fails if the pattern is too costly to try on this name.
    pub fn matches(&self, path: &Path) -> Result<bool, String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_below = parent_of(path)
            .strip_prefix(&self.root)
            .is_ok_and(|rest| folders_match(&Vec::from_iter(&self.below), &Vec::from_iter(rest)));
        Ok(is_below && self.file_name.matches(&name).map_err(|error| error.to_string())?)
    }
}

fn folders_match(pattern: &[&OsStr], folders: &[&OsStr]) -> bool {
    match pattern {
        [] => folders.is_empty(),
        [first, rest @ ..] if *first == ANY_DEPTH => {
            (0..=folders.len()).any(|skipped| folders_match(rest, &folders[skipped..]))
        }
        [first, rest @ ..] => folders.first() == Some(first) && folders_match(rest, &folders[1..]),
    }
}
