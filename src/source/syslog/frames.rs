//! Splits a TCP stream into messages, by newlines or by octet counts (RFC 6587).

const MAX_COUNT_DIGITS: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Between,
    InLine,
    /// With this many bytes to go.
    Counted(usize),
}

/// Where a piece stands in its message.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub is_first: bool,
    pub is_last: bool,
}

pub(crate) struct Framer {
    limit: usize,
    state: State,
    has_split: bool,
    /// What has arrived of the next piece. It stays about as short as `limit`.
    held: Vec<u8>,
}

impl Framer {
    /// A message of more than `limit` bytes comes in pieces.
    pub fn new(limit: usize) -> Framer {
        Framer { limit, state: State::Between, has_split: false, held: Vec::new() }
    }

    /// Gives `each` the pieces that `bytes` complete.
    pub fn split(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8], Part)) {
        let mut held = std::mem::take(&mut self.held);
        // What is held has been searched, so a trickle costs no more than a flood.
        let mut searched = if self.state == State::InLine { held.len() } else { 0 };
        let mut rest = match held.is_empty() {
            true => bytes,
            false => {
                held.extend_from_slice(bytes);
                &held
            }
        };
        while let Some((piece, is_last)) = self.next(&mut rest, std::mem::take(&mut searched)) {
            let piece = if is_last { without_line_end(piece) } else { piece };
            let is_first = !std::mem::replace(&mut self.has_split, !is_last);
            if !piece.is_empty() {
                each(piece, Part { is_first, is_last });
            }
        }
        self.held = if !held.is_empty() && rest.len() == held.len() { held } else { rest.to_vec() };
    }

    /// What has arrived of a message that has not ended.
    pub fn unfinished(&self) -> &[u8] {
        &self.held
    }

    /// The part that `unfinished` is, once its connection has ended.
    pub fn broken_off(&self) -> Part {
        Part { is_first: !self.has_split, is_last: false }
    }

    fn next<'a>(&mut self, rest: &mut &'a [u8], searched: usize) -> Option<(&'a [u8], bool)> {
        if self.state == State::Between {
            let digits = rest.iter().take(MAX_COUNT_DIGITS).take_while(|it| it.is_ascii_digit());
            let (count, after) = rest.split_at(digits.count());
            self.state = match (count, after) {
                (_, []) | ([_, ..], b" ") => return None,
                ([b'1'..=b'9', ..], [b' ', b'<', ..]) => {
                    *rest = &after[1..];
                    State::Counted(count.iter().fold(0, |n, it| n * 10 + usize::from(it - b'0')))
                }
                _ => State::InLine,
            };
        }
        let (length, is_last) = match self.state {
            State::Counted(left) => (left.min(self.limit), left <= self.limit),
            _ => {
                let window = &rest[searched..rest.len().min(self.limit + 1)];
                match memchr::memchr(b'\n', window) {
                    Some(at) => (searched + at + 1, true),
                    None if rest.len() > self.limit => (self.limit, false),
                    None => return None,
                }
            }
        };
        let piece = rest.split_off(..length)?;
        self.state = match self.state {
            _ if is_last => State::Between,
            State::Counted(left) => State::Counted(left - length),
            state => state,
        };
        Some((piece, is_last))
    }
}

pub(super) fn without_line_end(message: &[u8]) -> &[u8] {
    let message = message.strip_suffix(b"\n").unwrap_or(message);
    message.strip_suffix(b"\r").unwrap_or(message)
}
