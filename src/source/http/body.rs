//! Reads the body of a request, and decompresses it.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

use super::handler::Rejection;
use crate::source::upload::{Fault, Upload};

/// A body that grows only as far as its upload may.
struct Collected<'a, 'b> {
    bytes: Vec<u8>,
    upload: &'a mut Upload<'b>,
    fault: Option<Fault>,
}

impl Write for Collected<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.fault = self.upload.grow_to(self.bytes.len() + bytes.len()).err();
        match self.fault {
            None => self.bytes.write(bytes),
            Some(_) => Err(io::ErrorKind::OutOfMemory.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<Fault> for Rejection {
    fn from(fault: Fault) -> Rejection {
        let status = match fault {
            Fault::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Fault::Slow | Fault::Hoarding => StatusCode::REQUEST_TIMEOUT,
            Fault::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Fault::Io(_) => StatusCode::BAD_REQUEST,
        };
        Rejection(status, format!("Cannot read the body: {fault}."))
    }
}

pub(super) async fn read(
    mut body: Incoming,
    encoding: &str,
    upload: &mut Upload<'_>,
) -> Result<Vec<u8>, Rejection> {
    let is_gzip = ["gzip", "x-gzip"].iter().any(|name| name.eq_ignore_ascii_case(encoding));
    if !is_gzip && !encoding.is_empty() && !encoding.eq_ignore_ascii_case("identity") {
        let text = "The only Content-Encoding is gzip.".into();
        return Err(Rejection(StatusCode::UNSUPPORTED_MEDIA_TYPE, text));
    }
    let declared = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    upload.reserve(declared).await?;
    let mut plain = Collected { bytes: Vec::with_capacity(declared), upload, fault: None };
    let read = match is_gzip {
        false => copy(&mut body, &mut plain, |plain| plain.upload).await,
        true => {
            let mut gzip = MultiGzDecoder::new(&mut plain);
            let copied = copy(&mut body, &mut gzip, |gzip| gzip.get_mut().upload).await;
            copied.and_then(|()| Ok(gzip.try_finish()?))
        }
    };
    match (plain.fault, read) {
        (Some(fault), _) | (None, Err(fault)) => Err(fault.into()),
        (None, Ok(())) => Ok(plain.bytes),
    }
}

async fn copy<'b, W: Write>(
    body: &mut Incoming,
    out: &mut W,
    upload_of: impl Fn(&mut W) -> &mut Upload<'b>,
) -> Result<(), Fault> {
    while let Some(frame) = upload_of(out).next(body.frame()).await? {
        if let Some(data) = frame.map_err(io::Error::other)?.data_ref() {
            upload_of(out).note_arrival(data.len());
            out.write_all(data)?;
        }
    }
    Ok(())
}
