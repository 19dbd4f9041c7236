//! The `text` and `header_and_text` serializers.

use crate::event::EventRef;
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
            out.extend_from_slice(text.as_bytes());
        }
    }
    out.extend_from_slice(b"} ");
}
