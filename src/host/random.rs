//! Unguessable values for identities and secrets.

use std::io;

pub(crate) trait Random: Send + Sync {
    fn bytes(&self) -> io::Result<[u8; 16]>;
}

pub(crate) struct SystemRandom;

impl Random for SystemRandom {
    fn bytes(&self) -> io::Result<[u8; 16]> {
        let mut bytes = [0; 16];
        // The kernel fills requests of up to 256 bytes whole.
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(bytes)
    }
}
