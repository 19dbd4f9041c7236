//! Flume's event as an Avro datum: a map of headers, then the body.

use super::{put_bytes, put_long};
use crate::engine::event::EventRef;

pub(crate) fn put_event(out: &mut Vec<u8>, event: EventRef<'_>) {
    let headers = event.headers().count();
    if headers > 0 {
        put_long(out, headers as i64);
    }
    for (name, value) in event.headers() {
        put_bytes(out, name.as_bytes());
        put_bytes(out, value.as_bytes());
    }
    out.push(0);
    put_bytes(out, event.body());
}

/// Gives the body, and adds the headers to `pairs`, if `datum` is exactly one event.
#[cfg(feature = "kafka")]
pub(crate) fn read_event<'a>(
    mut datum: &'a [u8],
    pairs: &mut Vec<(std::borrow::Cow<'a, str>, std::borrow::Cow<'a, str>)>,
) -> Option<&'a [u8]> {
    use super::binary::{read_item_count, read_length};

    let bytes = |rest: &mut &'a [u8]| {
        let length = read_length(rest).ok()?.try_into().ok()?;
        rest.split_off(..length)
    };
    while let headers @ 1.. = read_item_count(&mut datum).ok()? {
        if headers > crate::engine::event::MAX_HEADERS.checked_sub(pairs.len())? as u64 {
            return None;
        }
        for _ in 0..headers {
            let text = String::from_utf8_lossy;
            pairs.push((text(bytes(&mut datum)?), text(bytes(&mut datum)?)));
        }
    }
    bytes(&mut datum).filter(|_| datum.is_empty())
}
