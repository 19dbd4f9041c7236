//! Hadoop's `core-site.xml` and `hdfs-site.xml`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
const MAX_INCLUDES: usize = 64;
/// Hadoop's limit for one value.
const MAX_SUBSTITUTIONS: usize = 20;

/// Settings, trimmed and with their variables replaced. Some are secrets.
#[derive(Clone, Default)]
pub(super) struct Site(BTreeMap<String, String>);

/// How new files are laid out on HDFS. The NameNode's defaults stand in for what is not set.
#[cfg_attr(not(feature = "hdfs"), allow(dead_code))]
pub(super) struct FileLayout {
    pub replication: Option<u32>,
    pub block_size: Option<u64>,
    pub umask: u32,
}

#[derive(Default)]
struct Reading {
    values: BTreeMap<String, String>,
    finals: BTreeSet<String>,
    includes: usize,
}

impl Site {
    /// Takes each file from the first folder that has it, as Java does from its class path.
    /// `property` looks up a system property.
    pub fn read(
        dirs: &[PathBuf],
        property: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Site, String> {
        let mut reading = Reading::default();
        for name in FILES {
            for dir in dirs {
                if reading.add_file(&dir.join(name))? {
                    break;
                }
            }
        }
        let values = &reading.values;
        Ok(values.iter().map(|(key, value)| (key, expand(value, values, property))).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    #[cfg(feature = "hdfs")]
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    #[cfg(any(feature = "hdfs", feature = "s3"))]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn default_file_system(&self) -> Option<&str> {
        self.get("fs.defaultFS").or(self.get("fs.default.name"))
    }

    pub fn has_nameservice(&self, name: &str) -> bool {
        self.get(&format!("dfs.ha.namenodes.{name}")).is_some()
    }

    /// The permissions that new files must lack.
    pub fn umask(&self) -> Result<Option<u32>, String> {
        let umask = |key| self.parsed(key, "a mask such as 027 or u=rwx,g=rx,o=", parse_umask);
        Ok(umask("fs.permissions.umask-mode")?.or(umask("dfs.umaskmode")?))
    }

    #[cfg_attr(not(feature = "hdfs"), allow(dead_code))]
    pub fn file_layout(&self) -> Result<FileLayout, String> {
        let size = |key| self.parsed(key, "a size such as 128m", parse_size);
        Ok(FileLayout {
            replication: self.parsed("dfs.replication", "a number", |text| text.parse().ok())?,
            block_size: size("dfs.blocksize")?.or(size("dfs.block.size")?),
            umask: self.umask()?.unwrap_or(0o022),
        })
    }

    fn parsed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let wrong = |text| format!("`{key}` in Hadoop's site files is {text:?}, not {expected}");
        self.get(key).map(|text| parse(text).ok_or_else(|| wrong(text))).transpose()
    }
}

impl<K: Into<String>, V: AsRef<str>> FromIterator<(K, V)> for Site {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Site {
        let pairs = pairs.into_iter().map(|(key, it)| (key.into(), it.as_ref().trim().to_owned()));
        Site(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }
}

impl Reading {
    /// Says whether the file exists.
    fn add_file(&mut self, path: &Path) -> Result<bool, String> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            bytes => bytes.map_err(|error| format!("cannot read {path:?}: {error}"))?,
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options)
            .map_err(|error| format!("{path:?} is not well-formed XML: {error}"))?;
        self.add_node(document.root_element(), path).map(|()| true)
    }

    fn add_node(&mut self, node: Node, path: &Path) -> Result<(), String> {
        if node.has_tag_name("property") {
            self.add_property(node);
            return Ok(());
        }
        if !node.has_tag_name((XINCLUDE, "include")) {
            return node.children().try_for_each(|child| self.add_node(child, path));
        }
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            return Err(format!("{path:?} leads to more than {MAX_INCLUDES} includes"));
        }
        let href = node.attribute("href").unwrap_or_default();
        let included = path.with_file_name("").join(href.strip_prefix("file:").unwrap_or(href));
        if self.add_file(&included)? {
            return Ok(());
        }
        match node.children().find(|child| child.has_tag_name((XINCLUDE, "fallback"))) {
            Some(fallback) => self.add_node(fallback, path),
            None => Err(format!("{path:?} includes {included:?}, which does not exist")),
        }
    }

    fn add_property(&mut self, property: Node) {
        let field = |name| {
            let element = property.children().find(|child| child.has_tag_name(name));
            let texts = |it: Node| {
                String::from_iter(it.children().filter(Node::is_text).flat_map(|it| it.text()))
            };
            element.map(texts).or(property.attribute(name).map(String::from))
        };
        let Some((name, value)) = field("name").zip(field("value")) else { return };
        let name = name.trim().to_owned();
        if self.finals.contains(&name) {
            return;
        }
        if field("final").is_some_and(|it| it.trim() == "true") {
            self.finals.insert(name.clone());
        }
        self.values.insert(name, value);
    }
}

/// Replaces `${env.NAME}`, `${env.NAME:-default}`, system properties and other keys. As in Hadoop,
/// it stops at a name that is not set.
fn expand(
    value: &str,
    values: &BTreeMap<String, String>,
    property: &dyn Fn(&str) -> Option<String>,
) -> String {
    let look_up = |name: &str| match name.strip_prefix("env.") {
        None => property(name).or_else(|| values.get(name).cloned()),
        Some(variable) => match variable.split_once('-') {
            None => std::env::var(variable).ok(),
            Some((variable, default)) => {
                let found = std::env::var(variable.trim_end_matches(':')).ok();
                let found = found.filter(|it| !it.is_empty() || !variable.ends_with(':'));
                Some(found.unwrap_or_else(|| default.to_owned()))
            }
        },
    };
    let mut value = value.to_owned();
    for _ in 0..MAX_SUBSTITUTIONS {
        let innermost = value.match_indices('}').find_map(|(end, _)| {
            let start = value[..end].rfind("${")?;
            Some((start..end + 1, look_up(&value[start + 2..end])))
        });
        let Some((reference, Some(text))) = innermost else { break };
        value.replace_range(reference, &text);
    }
    value
}

/// In words it names what is allowed. As in Hadoop, the last clause about a class stands, and a
/// class that none is about gets nothing.
pub(super) fn parse_umask(text: &str) -> Option<u32> {
    if let Ok(octal) = u32::from_str_radix(text, 8) {
        return Some(octal).filter(|mask| *mask <= 0o777);
    }
    let bits = |letters: &str, table: &[(char, u32)]| {
        letters
            .chars()
            .try_fold(0, |bits, letter| Some(bits | table.iter().find(|it| it.0 == letter)?.1))
    };
    let allowed = text.split(',').try_fold(0, |allowed, clause| {
        let (whom, what) = clause.trim().split_once(['=', '+', '-'])?;
        let whom = if whom.is_empty() { "a" } else { whom };
        let whom = bits(whom, &[('u', 0o700), ('g', 0o070), ('o', 0o007), ('a', 0o777)])?;
        let what = bits(what, &[('r', 0o444), ('w', 0o222), ('x', 0o111)])?;
        Some(allowed & !whom | if clause.contains('-') { 0 } else { whom & what })
    });
    allowed.map(|allowed| 0o777 & !allowed)
}

fn parse_size(text: &str) -> Option<u64> {
    let unit = text.chars().last()?.to_ascii_lowercase();
    match "kmgtpe".find(unit) {
        Some(power) => {
            text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1024 << (10 * power))
        }
        None => text.parse().ok(),
    }
}
