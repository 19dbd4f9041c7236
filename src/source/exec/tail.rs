//! Recognises `tail -F FILE`, which TAILDIR does exactly once.

use crate::config::Promise;

pub(super) fn promise(command: &str) -> Promise {
    let promise = Promise::best_effort("a command can't repeat its output after a crash");
    let Some(patterns) = followed(command) else { return promise };
    let names = Vec::from_iter((1..=patterns.len()).map(|number| format!("f{number}")));
    let promise = promise.mended_by("type", "TAILDIR").mended_by("filegroups", names.join(" "));
    let add = |promise: Promise, (name, it)| promise.mended_by(&format!("filegroups.{name}"), it);
    names.iter().zip(patterns).fold(promise, add)
}

/// TAILDIR's pattern for each file, if the command does nothing but follow files.
fn followed(command: &str) -> Option<Vec<String>> {
    let mut words = command.split_whitespace();
    words.next().filter(|program| program.rsplit('/').next() == Some("tail"))?;
    let (mut follows, mut patterns) = (false, Vec::new());
    while let Some(word) = words.next() {
        let is_short = word.starts_with('-') && !word.starts_with("--");
        follows |= word.starts_with("--follow") || is_short && word.contains(['f', 'F']);
        if is_short && word.ends_with(['n', 'c', 's']) {
            words.next();
        } else if !word.starts_with(['-', '+']) {
            patterns.push(pattern(word)?);
        }
    }
    (follows && !patterns.is_empty()).then_some(patterns)
}

fn pattern(path: &str) -> Option<String> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    if path.contains(|it| "|&;<>`$'\"\\[]{}~".contains(it)) || folder.contains(['*', '?']) {
        return None;
    }
    let quote = |it| match it {
        '*' => ".*".into(),
        '?' => ".".into(),
        '.' | '+' | '(' | ')' => format!("[{it}]"),
        plain => plain.to_string(),
    };
    Some(std::iter::once(folder.to_owned()).chain(name.chars().map(quote)).collect())
}

#[test]
fn only_a_plain_following_tail_is_recognised() {
    assert_eq!(followed("tail -F /var/log/a.log").unwrap(), ["/var/log/a[.]log"]);
    assert_eq!(followed("/usr/bin/tail -n +0 -f a.d/*.log b").unwrap(), ["a.d/.*[.]log", "b"]);
    for command in ["tail a.log", "tail -F a.log | grep x", "tail -f", "cat -f a", "tail -F $LOG"] {
        assert_eq!(followed(command), None, "{command}");
    }
}
