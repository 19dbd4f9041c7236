//! One agent with an `avro` source, and clients for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::support::{Process, Scratch, TIMEOUT, free_port};
pub use crate::support::{keys, text_in};

/// What Flume's SDK sent: a handshake and a batch of three events, and then two more calls.
pub const CALLS: &[u8] = include_bytes!("../../golden/avro-rpc/plain.c2s.bin");
pub const FIRST_CALL: &[u8] = CALLS.split_at(139).0;
const FIRST_REPLY: &[u8] = include_bytes!("../../golden/avro-rpc/avro-sink.s2c.bin");

pub struct Collector {
    pub agent: Process,
    pub scratch: Scratch,
    pub port: u16,
}

impl Collector {
    /// `settings` are relative to the agent, whose source is `in` and whose channel is `c`.
    pub fn start(settings: &str) -> Collector {
        let (scratch, port) = (Scratch::new(), free_port());
        fs::create_dir(scratch.path("out")).unwrap();
        let conf = format!(
            "sources=in;channels=c;sinks=out;channels.c.type=file;\
             sources.in.type=avro;sources.in.bind=127.0.0.1;sources.in.port={port};\
             sources.in.channels=c;sinks.out.type=file_roll;sinks.out.sink.directory=out;\
             sinks.out.channel=c;{settings}"
        );
        let mut agent = scratch.start_agent(&keys("a1.", &conf));
        agent.wait_for_log("listening on");
        Collector { agent, scratch, port }
    }

    pub fn output(&self) -> String {
        text_in(&self.scratch.path("out"))
    }

    #[track_caller]
    pub fn expect_output(&mut self, expected: &str) {
        let out = self.scratch.path("out");
        self.agent.wait_until("all has arrived", |_| text_in(&out).len() >= expected.len());
        assert_eq!(self.output(), expected);
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// Whether a call as Java makes it is answered with OK.
    pub fn takes_a_call(&self) -> bool {
        let (mut stream, mut reply) = (self.connect(), [0; FIRST_REPLY.len()]);
        let called = stream.write_all(FIRST_CALL).and_then(|()| stream.read_exact(&mut reply));
        called.is_ok() && reply == FIRST_REPLY
    }

    /// Runs `flumers avro-client` on `input`, with these `--rpcProps`. An error is what it said.
    pub fn send(&self, input: &str, settings: &str) -> Result<String, String> {
        self.scratch.write("client.properties", keys("", settings));
        self.client(&format!("-H 127.0.0.1 -p {} -P client.properties", self.port), input)
    }

    pub fn client(&self, arguments: &str, input: &str) -> Result<String, String> {
        self.scratch.write("stdin", input);
        let mut command = self.scratch.command(&["avro-client"]);
        command.args(arguments.split(' ')).stdin(File::open(self.scratch.path("stdin")).unwrap());
        let output = command.output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        if output.status.success() { Ok(said) } else { Err(format!("{}: {said}", output.status)) }
    }
}

/// What the other end sends before it closes the connection, which it must.
#[track_caller]
pub fn last_words(mut stream: TcpStream) -> String {
    let mut said = Vec::new();
    if let Err(error) = stream.read_to_end(&mut said) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&said).into_owned()
}

pub fn sockets_of(process: &Process) -> usize {
    let links = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().flatten();
    let targets = links.flat_map(|link| fs::read_link(link.path()));
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}
