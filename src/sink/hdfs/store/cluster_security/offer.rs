//! The first step of a login at a NameNode, in which it says what it offers.

use std::io;
use std::net::IpAddr;

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Protection;

/// Hadoop's RPC in version 9, with SASL.
const GREETING: &[u8] = b"hrpc\x09\x00\xdf";
const SASL_CALL: i32 = -33;
const PROTOCOL_BUFFERS: i32 = 2;
const SUCCESS: i32 = 0;
const NEGOTIATE: i32 = 1;
const MAX_ANSWER_BYTES: u32 = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Offer {
    Simple,
    Kerberos { service: String, host: String, best: Protection },
}

#[derive(Message)]
struct RequestHeader {
    #[prost(int32, required, tag = 1)]
    kind: i32,
    #[prost(int32, required, tag = 2)]
    operation: i32,
    #[prost(sint32, required, tag = 3)]
    call: i32,
    #[prost(bytes, required, tag = 4)]
    client: Vec<u8>,
}

#[derive(Message)]
struct AnswerHeader {
    #[prost(int32, tag = 2)]
    status: i32,
    #[prost(string, tag = 5)]
    error: String,
}

#[derive(Message)]
pub(super) struct Sasl {
    #[prost(int32, required, tag = 2)]
    pub state: i32,
    #[prost(message, repeated, tag = 4)]
    pub methods: Vec<Method>,
}

#[derive(Message)]
pub(super) struct Method {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub service: String,
    #[prost(string, tag = 4)]
    pub host: String,
    #[prost(bytes, tag = 5)]
    pub challenge: Vec<u8>,
}

impl Offer {
    /// Gives the address that answered too. No credential is shown.
    pub async fn ask(address: &str) -> io::Result<(IpAddr, Offer)> {
        let header =
            RequestHeader { kind: PROTOCOL_BUFFERS, call: SASL_CALL, ..Default::default() };
        let mut call = header.encode_length_delimited_to_vec();
        call.extend(
            Sasl { state: NEGOTIATE, methods: Vec::new() }.encode_length_delimited_to_vec(),
        );
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(&[GREETING, &(call.len() as u32).to_be_bytes(), &call].concat()).await?;
        let mut answer = vec![0; stream.read_u32().await?.min(MAX_ANSWER_BYTES) as usize];
        stream.read_exact(&mut answer).await?;
        Ok((stream.peer_addr()?.ip(), Offer::parse(&answer)?))
    }

    pub(super) fn parse(mut answer: &[u8]) -> io::Result<Offer> {
        let header =
            AnswerHeader::decode_length_delimited(&mut answer).map_err(io::Error::other)?;
        if header.status != SUCCESS {
            return Err(io::Error::other(header.error));
        }
        let Sasl { state, methods } =
            Sasl::decode_length_delimited(answer).map_err(io::Error::other)?;
        // The client takes the first of these two.
        let taken = methods.iter().find(|it| ["SIMPLE", "KERBEROS"].contains(&&*it.name));
        let Some(kerberos) = taken.filter(|it| state == NEGOTIATE && it.name == "KERBEROS") else {
            return Ok(Offer::Simple);
        };
        // The challenge for tokens lists the protections, which are the same for Kerberos.
        let levels = methods.iter().filter_map(|it| {
            let listed = str::from_utf8(&it.challenge).ok()?.split_once("qop=\"")?.1;
            listed.split('"').next()?.split(',').map(protection).max()
        });
        let best = levels.max().unwrap_or(Protection::Authentication);
        Ok(Offer::Kerberos { service: kerberos.service.clone(), host: kerberos.host.clone(), best })
    }
}

fn protection(qop: &str) -> Protection {
    match qop.trim() {
        "auth-conf" => Protection::Privacy,
        "auth-int" => Protection::Integrity,
        _ => Protection::Authentication,
    }
}
