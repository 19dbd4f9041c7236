//! The primitives of Avro's binary encoding.

use std::io::{self, Read};

use super::{AvroError, invalid};

#[inline]
pub(crate) fn put_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// A string, or bytes.
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn read_long(input: &mut impl Read) -> Result<i64, AvroError> {
    let mut zigzag = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = read_array(input)?;
        zigzag |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(invalid("a number has more than 64 bits"))
}

pub(super) fn read_length(input: &mut impl Read) -> Result<u64, AvroError> {
    read_long(input)?.try_into().map_err(|_| invalid("a length is negative"))
}

/// The number of items in the next run of an array or a map; 0 at its end.
pub(super) fn read_item_count(input: &mut impl Read) -> Result<u64, AvroError> {
    let count = read_long(input)?;
    if count < 0 {
        read_length(input)?;
    }
    Ok(count.unsigned_abs())
}

pub(super) fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub(super) fn read_bytes(input: &mut impl Read, limit: u64) -> Result<Vec<u8>, AvroError> {
    let len = read_length(input)?;
    if len > limit {
        return Err(invalid(format!("a part of it has {len} bytes, and the limit is {limit}")));
    }
    let mut bytes = Vec::new();
    if input.take(len).read_to_end(&mut bytes)? as u64 != len {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    Ok(bytes)
}
