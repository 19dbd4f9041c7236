//! What a destination must receive: every line once, and each stream's lines in order.

use crate::crashtest::simulation::world::{Stop, Verdict};

#[derive(Clone, Debug)]
pub(in crate::crashtest::simulation) struct Line {
    /// Without its newline. No two lines are alike.
    pub text: String,
    /// Whether the source may never have had the chance to see it.
    pub is_optional: bool,
    /// Whether its order relative to the lines before it is beyond any source's knowing.
    pub may_overtake: bool,
}

impl Line {
    pub fn new(text: String) -> Line {
        Line { text, is_optional: false, may_overtake: false }
    }
}

/// Lines whose order is promised.
pub(super) type Stream = Vec<Line>;

/// Checks what has arrived so far, and returns the first line that is still owed.
pub(super) fn audit<'a>(streams: &'a [Stream], arrived: &[u8]) -> Verdict<Option<&'a Line>> {
    let runs = streams.iter().flat_map(|stream| stream.chunk_by(|_, next| !next.may_overtake));
    let streams: Vec<&[Line]> = runs.collect();
    let mut rest = streams.clone();
    for text in arrived.split_inclusive(|&byte| byte == b'\n') {
        let matched = text.strip_suffix(b"\n").is_some_and(|text| {
            rest.iter_mut().any(|rest| {
                let is_it = |line: &Line| line.text.as_bytes() == text;
                let at = rest.iter().position(|line| is_it(line) || !line.is_optional);
                at.filter(|&at| is_it(&rest[at])).map(|at| *rest = &rest[at + 1..]).is_some()
            })
        });
        if !matched {
            return Err(Stop::Broken(diagnose(&streams, &rest, text)));
        }
    }
    Ok(rest.into_iter().flatten().find(|line| !line.is_optional))
}

fn diagnose(streams: &[&[Line]], rest: &[&[Line]], text: &[u8]) -> String {
    let shown = text[..text.len().min(60)].escape_ascii();
    for (stream, rest) in streams.iter().zip(rest) {
        let is_it = |line: &Line| text.strip_suffix(b"\n") == Some(line.text.as_bytes());
        match (stream.iter().position(is_it), rest.iter().find(|line| !line.is_optional)) {
            (None, _) => {}
            (Some(at), Some(due)) if at >= stream.len() - rest.len() => {
                return format!("\"{shown}\" arrived, but \"{:.40}\" is lost or late", due.text);
            }
            (Some(_), _) => return format!("\"{shown}\" arrived twice, or late"),
        }
    }
    format!("\"{shown}\" arrived, which is no whole line that was written")
}
