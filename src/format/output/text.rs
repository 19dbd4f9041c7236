//! The `text` and `header_and_text` serializers.

use crate::engine::event::EventRef;
use crate::format::event_dump::headers_in_java_order;

#[inline]
pub(super) fn put(event: EventRef<'_>, headers: bool, newline: bool, out: &mut Vec<u8>) {
    if headers {
        put_headers(event, out);
    }
    out.extend_from_slice(event.body());
    if newline {
        out.push(b'\n');
    }
}

fn put_headers(event: EventRef<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in headers_in_java_order(event).into_iter().enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        for text in [separator, name, "=", value] {
            put_on_one_line(text, out);
        }
    }
    out.extend_from_slice(b"} ");
}

/// A line break in a header would let its sender write what looks like another event.
fn put_on_one_line(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
        out.extend_from_slice(&rest[..at]);
        out.extend_from_slice(if rest[at] == b'\n' { b"\\n" } else { b"\\r" });
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}
