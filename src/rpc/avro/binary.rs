//! Avro's binary encoding, as far as Flume's protocol uses it.

use crate::format::avro::put_long;
use crate::rpc::Malformed;

const CUT_SHORT: Malformed = Malformed("ends inside a value");

/// Begins the only block of a map or array. A zero byte must follow its items.
pub(super) fn begin_items(out: &mut Vec<u8>, count: usize) {
    if count > 0 {
        put_long(out, count as i64);
    }
}

/// The part of a message that has not been decoded yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(CUT_SHORT)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Malformed("has a number of more than 64 bits"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = usize::try_from(self.long()?).map_err(|_| Malformed("has a negative length"))?;
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (value, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*value)
    }

    /// A union of null and one other type.
    pub fn optional<T>(
        &mut self,
        value: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        match self.long()? {
            0 => Ok(None),
            1 => value(self).map(Some),
            _ => Err(Malformed("names a branch that its union lacks")),
        }
    }

    /// Walks an array or a map. Every item takes bytes, so a false count soon runs out of them.
    pub fn items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            } else if count < 0 {
                let _size_in_bytes = self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Walks a map of strings or of bytes.
    pub fn pairs(&mut self, mut pair: impl FnMut(&'a [u8], &'a [u8])) -> Result<(), Malformed> {
        self.items(|map| {
            pair(map.bytes()?, map.bytes()?);
            Ok(())
        })
    }

    pub fn finish(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed("goes on after its last value")) }
    }
}
