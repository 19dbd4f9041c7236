//! Takes what is no text out of a line of UTF-8, which may come in any number of parts.

pub(super) const NUL: u8 = 0;
pub(crate) const CTRL_Z: u8 = 0x1A;
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// So many NULs stand for what a crash lost, and end the line. Fewer may separate fields.
pub(crate) const GAP: usize = 4;
/// A longer run of CRs and Ctrl-Zs is text.
const MAX_HELD: usize = 64;

#[derive(Default)]
pub(super) struct Tidy {
    returns_end_lines: bool,
    /// What is padding if the line ends here, and otherwise text.
    held: Vec<u8>,
    nuls: usize,
    /// So many bytes of a byte-order mark have come.
    bom: usize,
    has_text: bool,
    has_padding: bool,
    /// What ended the last line, if nothing has followed yet.
    ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Gap,
    Return,
}

impl Tidy {
    pub fn new(returns_end_lines: bool) -> Tidy {
        Tidy { returns_end_lines, ..Tidy::default() }
    }

    /// Appends the text of `bytes`, which hold no LF, with an LF wherever a line ends in them.
    pub fn push(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) {
        // The next of the rare bytes, counted from the end. It is looked for once, not at each CR.
        let mut rare = usize::MAX;
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.bom > 0 && byte != BYTE_ORDER_MARK[self.bom] {
                self.release_bom(out);
            }
            match byte {
                _ if byte == BYTE_ORDER_MARK[self.bom] => {
                    self.bom = (self.bom + 1) % BYTE_ORDER_MARK.len()
                }
                NUL | CTRL_Z | b'\r' => self.hold(byte, out),
                _ => {
                    if rare >= bytes.len() {
                        let found = memchr::memchr3(NUL, CTRL_Z, BYTE_ORDER_MARK[0], bytes);
                        rare = found.map_or(0, |at| bytes.len() - at);
                    }
                    let plain = &bytes[..bytes.len() - rare];
                    let text = &plain[..memchr::memchr(b'\r', plain).unwrap_or(plain.len())];
                    self.text(text, out);
                    bytes = &bytes[text.len()..];
                    continue;
                }
            }
            bytes = rest;
        }
    }

    /// Says whether there was a line, be it an empty one, and not just padding.
    pub fn end(&mut self, is_terminated: bool, out: &mut Vec<u8>) -> bool {
        if self.bom > 0 {
            self.release_bom(out);
        }
        let is_blank_line = is_terminated && !self.has_padding;
        let is_line = self.has_text || self.ending.is_some() || is_blank_line;
        self.held.clear();
        (self.nuls, self.has_text, self.has_padding, self.ending) = (0, false, false, None);
        is_line
    }

    fn hold(&mut self, byte: u8, out: &mut Vec<u8>) {
        self.nuls = if byte == NUL { self.nuls.saturating_add(1) } else { 0 };
        self.has_padding |= byte != b'\r';
        if byte == b'\r' && self.returns_end_lines {
            if self.ending == Some(Ending::Return) {
                out.push(b'\n');
            }
            self.end_line(Ending::Return);
        } else if self.has_text && self.nuls >= GAP {
            self.end_line(Ending::Gap);
        } else if self.has_text {
            if self.held.len() == MAX_HELD {
                out.append(&mut self.held);
            }
            self.held.push(byte);
        }
    }

    fn end_line(&mut self, ending: Ending) {
        self.held.clear();
        (self.has_text, self.ending) = (false, Some(ending));
    }

    /// What began like a byte-order mark is another character.
    fn release_bom(&mut self, out: &mut Vec<u8>) {
        let len = std::mem::take(&mut self.bom);
        self.text(&BYTE_ORDER_MARK[..len], out);
    }

    fn text(&mut self, text: &[u8], out: &mut Vec<u8>) {
        if self.ending.take().is_some() {
            out.push(b'\n');
        }
        out.append(&mut self.held);
        out.extend_from_slice(text);
        (self.has_text, self.nuls) = (true, 0);
    }
}
