//! Every link in the Markdown files, and every page that the code names, leads somewhere.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The project's files under `folder`, without hidden folders and what tools have built.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name());
        if !entry.file_type().unwrap().is_dir() {
            files.push(path);
        } else if name != "target" && !name.to_string_lossy().starts_with('.') {
            files.extend(files_under(&path));
        }
    }
    files
}

/// The lines of a page outside its blocks of code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        in_code ^= is_fence;
        !in_code && !is_fence
    })
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let mut seen = BTreeMap::new();
    let titles = prose(page).filter(|line| line.starts_with('#'));
    titles
        .map(|title| {
            let mut anchor = title.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            anchor.retain(|it| it.is_alphanumeric() || "-_".contains(it));
            match *seen.entry(anchor.clone()).and_modify(|count| *count += 1).or_insert(0) {
                0 => anchor,
                repeat => format!("{anchor}-{repeat}"),
            }
        })
        .collect()
}

/// The relative links of `page`, which is the text of `path`, that lead to no file or no heading.
fn broken_links(path: &Path, page: &str) -> Vec<String> {
    let (code, link) = (Regex::new("`[^`]*`").unwrap(), Regex::new(r"\]\(([^)\s]+)").unwrap());
    let mut broken = Vec::new();
    for line in prose(page) {
        for (_, [target]) in link.captures_iter(&code.replace_all(line, "")).map(|it| it.extract())
        {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let has_anchor = |text: &str| anchors(text).iter().any(|it| it == anchor);
            let file_path = path.with_file_name(file);
            let is_sound = match (file, anchor) {
                _ if file.contains("://") => true,
                ("", _) => has_anchor(page),
                (_, "") => file_path.exists(),
                _ => fs::read_to_string(file_path).is_ok_and(|text| has_anchor(&text)),
            };
            if !is_sound {
                broken.push(target.to_owned());
            }
        }
    }
    broken
}

#[test]
fn links_lead_to_files_and_headings() {
    let mut pages = files_under(Path::new("."));
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    assert!(pages.len() > 30, "{pages:?}");
    let mut broken = BTreeMap::new();
    for path in pages {
        broken.insert(path.clone(), broken_links(&path, &fs::read_to_string(&path).unwrap()));
    }
    broken.retain(|_, links| !links.is_empty());
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = "# The agent's `folder`\n# Twice\n# Twice\n```\n# Code\n[a](in-code.md)\n```\n\
        [a](#the-agents-folder) [b](#twice-1) [c](README.md#limits) [d](https://example.org/#x)\n\
        `[a](quoted.md)` [e](#code) [`f`](gone.md) [g](README.md#gone) [h](gone.md#limits)";
    assert_eq!(
        broken_links(Path::new("./page.md"), page),
        ["#code", "gone.md", "README.md#gone", "gone.md#limits"]
    );
}

#[test]
fn the_pages_that_code_and_packaging_name_exist() {
    let mention = Regex::new(r"docs/[a-z/-]+\.md").unwrap();
    let mut count = 0;
    for folder in ["src", "benches", "conf", "examples", "packaging"] {
        for path in files_under(Path::new(folder)) {
            let bytes = fs::read(&path).unwrap();
            for page in mention.find_iter(&String::from_utf8_lossy(&bytes)) {
                assert!(Path::new(page.as_str()).exists(), "{path:?} names {}", page.as_str());
                count += 1;
            }
        }
    }
    assert!(count > 10, "only {count} pages are named");
}
