//! Which URLs an event may name as its schema's. Its sender is not trusted with the agent's reach.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::config::Section;

#[derive(Clone, Debug, Default)]
pub(crate) struct SchemaUrls {
    named: BTreeSet<String>,
    prefixes: Vec<String>,
}

impl SchemaUrls {
    pub(super) fn new(section: &Section, own: Option<String>, prefixes: Vec<String>) -> SchemaUrls {
        SchemaUrls { named: section.gather(urls_in).into_iter().chain(own).collect(), prefixes }
    }

    /// Whether the configuration names just this URL, so that no sender chose any of it.
    pub fn name(&self, url: &str) -> bool {
        self.named.contains(url)
    }

    /// Whether the configuration names `url`, or a folder that it lies in.
    pub fn allow(&self, url: &str) -> bool {
        self.name(url) || self.prefixes.iter().any(|prefix| lies_under(url, prefix))
    }
}

/// The URLs in a setting that can give an event its schema. Others, such as an `http` sink's
/// endpoint, are not meant to be fetched.
fn urls_in(key: &str, value: &str) -> Vec<String> {
    if !["schemaURL", "schema.url", ".interceptors."].iter().any(|part| key.contains(part)) {
        return Vec::new();
    }
    let words = value.split(|c: char| c.is_whitespace() || "\"'`".contains(c));
    let words = words.map(|word| word.trim_end_matches(';')).chain([value]);
    words.filter(|word| word.starts_with('/') || word.contains(":/")).map(String::from).collect()
}

/// The prefix must end where a part of the URL does, so nothing can be added to a host or a name.
fn lies_under(url: &str, prefix: &str) -> bool {
    url.strip_prefix(prefix).is_some_and(|rest| {
        (rest.is_empty() || rest.starts_with('/') || prefix.ends_with(['/', '='])) && is_plain(rest)
    })
}

/// Whether this part of a URL can only lead downwards, however its server decodes it.
fn is_plain(path: &str) -> bool {
    percent_decode_str(path).decode_utf8().is_ok_and(|path| {
        !path.contains(|c: char| c.is_control() || "\\%".contains(c))
            && !path.split('/').any(|part| part.starts_with(".."))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_admits_only_what_lies_below_it() {
        let prefixes = ["http://reg", "https://reg:8443/avro", "http://q/get?id="];
        let urls = SchemaUrls { prefixes: prefixes.map(String::from).into(), ..Default::default() };
        for url in [
            "http://reg/a.avsc",
            "http://reg/a%20b/v1..2.avsc?version=2",
            "https://reg:8443/avro",
            "https://reg:8443/avro/a/b.avsc",
            "http://q/get?id=7",
        ] {
            assert!(urls.allow(url), "{url}");
        }
        for url in [
            "http://reg.example/a",
            "http://reg@example/a",
            "http://reg:pw@example/a",
            "http://reg:81/a",
            "http://reg\\@example/a",
            "http://example/http://reg/a",
            "https://reg/a",
            "https://reg:8443/avro-private/a",
            "https://reg:8443/avro/../a",
            "https://reg:8443/avro/..;/a",
            "https://reg:8443/avro/..?",
            "https://reg:8443/avro/%2e%2E/a",
            "https://reg:8443/avro/a%2f..%2f..%2fb",
            "https://reg:8443/avro/%252e%252e/a",
            "https://reg:8443/avro/%c0%ae%c0%ae/a",
            "https://reg:8443/avro/a\\..\\..\\b",
            "https://reg:8443/avro/.\t./a",
        ] {
            assert!(!urls.allow(url), "{url}");
        }
    }

    #[test]
    fn only_settings_that_can_reach_the_header_name_urls() {
        for (key, value, is_named) in [
            ("a.sources.r.interceptors.i.value", "http://reg/a", true),
            ("a.sources.r.interceptors.i.value", "\"http://reg/a\" # orders", true),
            ("a.sources.r.interceptors.i.script", "headers[url] = \"http://reg/a\";", true),
            ("a.sources.r.headers.g.flume.avro.schema.url", "http://reg/a", true),
            ("a.sinks.other.serializer.schemaURL", "http://reg/a", true),
            ("a.sinks.other.endpoint", "http://reg/a", false),
        ] {
            assert_eq!(urls_in(key, value).contains(&"http://reg/a".into()), is_named, "{key}");
        }
    }
}
