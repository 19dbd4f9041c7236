//! The files of `conf/`, and the simplest components.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{fs, iter};

use crate::support::lines::{bytes_in, rolled_files};
use crate::support::{Process, Scratch, free_port};

const FIRST_EXAMPLE: &str = include_str!("../../conf/netcat-to-logger.conf");
const TO_FILES: &str = "
a1.sources = r1\na1.channels = c1\na1.sinks = k1
a1.sources.r1.channels = c1
a1.channels.c1.type = file
a1.sinks.k1.type = file_roll\na1.sinks.k1.sink.directory = out\na1.sinks.k1.channel = c1
";

fn connect(agent: &mut Process, port: u16) -> TcpStream {
    agent.wait_for_log("listening on");
    TcpStream::connect(("127.0.0.1", port)).unwrap()
}

fn output(scratch: &Scratch) -> String {
    rolled_files(&scratch.path("out")).unwrap().iter().flat_map(fs::read_to_string).collect()
}

#[test]
fn flumes_first_example_runs_with_flumes_command_line() {
    let (scratch, port) = (Scratch::new(), free_port());
    // Only the port differs, since the example's may be taken.
    scratch.write("example.conf", FIRST_EXAMPLE.replace("44444", &port.to_string()));
    let command = "agent --conf conf --conf-file example.conf --name a1 \
                   -Dflume.root.logger=INFO,console";
    let mut agent = scratch.start(&command.split(' ').collect::<Vec<_>>());
    let mut peer = connect(&mut agent, port);
    peer.write_all(b"Hello world!\r\n").unwrap();
    assert_eq!(BufReader::new(&peer).lines().next().unwrap().unwrap(), "OK");
    agent.wait_for_log(
        "Event: { headers:{} body: 48 65 6C 6C 6F 20 77 6F 72 6C 64 21             Hello world! }\n",
    );
    agent.stop();
    assert_eq!(agent.stdout(), "");
    assert!(!agent.stderr().to_lowercase().contains("warn"));
}

#[test]
fn the_demo_runs_twice() {
    let scratch = Scratch::new();
    scratch.write("my.log", "repeated\r\n".repeat(5_000) + "no newline");
    for _ in 0..2 {
        let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/conf/demo"));
        demo.arg("my.log").current_dir(scratch.path(""));
        demo.env("FLUMERS", env!("CARGO_BIN_EXE_flumers")).env("CARGO_TARGET_DIR", "a target");
        demo.env("FLUMERS_RUNTIME_DIR", scratch.path(".run"));
        let mut demo = Process::start(demo);
        assert!(demo.wait_for_exit().success());
        assert!(demo.stdout().ends_with("OK: all 5001 lines arrived exactly once, in order.\n"));
        assert_eq!(bytes_in(&scratch.path("a target/demo/out")), 5_000 * 9 + 11);
    }
}

#[test]
fn lines_that_netcat_answered_survive_a_kill() {
    let (scratch, port) = (Scratch::new(), free_port());
    fs::create_dir(scratch.path("out")).unwrap();
    let conf = format!(
        "{TO_FILES}a1.sources.r1.type = netcat
         a1.sources.r1.bind = 127.0.0.1\na1.sources.r1.port = {port}"
    );
    let mut answered = String::new();
    for round in 0..10 {
        let mut agent = scratch.start_agent(&conf);
        let mut peer = connect(&mut agent, port);
        let lines: String = (0..500).map(|number| format!("{round} {number}\n")).collect();
        peer.write_all(lines.as_bytes()).unwrap();
        let replies = BufReader::new(peer).lines().take(500).map(Result::unwrap);
        assert!(replies.eq(iter::repeat_n("OK", 500)));
        agent.kill();
        answered += &lines;
    }
    let mut agent = scratch.start_agent(&conf);
    connect(&mut agent, port).write_all(b"end\n").unwrap();
    agent.wait_until("it has delivered all", |_| output(&scratch).ends_with("end\n"));
    agent.stop();
    assert!(output(&scratch) == answered + "end\n");
}

#[test]
fn seq_counts_exactly_once_through_kills() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    fs::create_dir(&out).unwrap();
    let conf = format!("{TO_FILES}a1.sources.r1.type = seq\na1.channels.c1.capacity = 10000\n");
    for _ in 0..10 {
        let (before, mut agent) = (bytes_in(&out), scratch.start_agent(&conf));
        agent.wait_until("it delivers", |_| bytes_in(&out) > before);
        agent.kill();
    }
    // More than the output and a full channel can hold.
    let total = output(&scratch).lines().count() + 20_000;
    let expected: String = (0..total).map(|number| format!("{number}\n")).collect();
    let mut agent = scratch.start_agent(&format!("{conf}a1.sources.r1.totalEvents = {total}"));
    agent.wait_until("it has delivered all", |_| bytes_in(&out) >= expected.len() as u64);
    agent.stop();
    assert!(output(&scratch) == expected);
}

#[test]
fn the_null_sink_drains_a_channel() {
    let scratch = Scratch::new();
    scratch.write(
        "agent.conf",
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = memory
         a1.sources.r1.type = seq\na1.sources.r1.totalEvents = 10000\na1.sources.r1.channels = c1
         a1.sinks.k1.type = null\na1.sinks.k1.channel = c1",
    );
    let command = ["agent", "-n", "a1", "-f", "agent.conf", "-Dflume.root.logger=DEBUG,console"];
    let mut agent = scratch.start(&command);
    agent.wait_for_log("discarded 10000 events");
    agent.stop();
}
