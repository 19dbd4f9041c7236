//! What sources that can't read again have been sent when they stop at a full channel.

use std::fs;
use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use crate::support::{Process, Scratch, free_port, keys, run, text_in};

/// Few enough for the smallest UDP buffer.
const LINES: usize = 150;
const SOURCES: [&str; 6] = ["exec", "tcp", "multiport", "netcat", "syslogudp", "netcatudp"];

/// Every such source, into tiny channels whose sinks can't start while `out` is a file.
struct Stuck {
    agent: Process,
    scratch: Scratch,
    conf: String,
    channels: Vec<&'static str>,
    _streams: Vec<TcpStream>,
}

impl Stuck {
    /// Each channel is named after its type.
    fn new(channels: &[&'static str]) -> Stuck {
        let (scratch, [tcp, multiport, netcat, syslogudp, netcatudp]) =
            (Scratch::new(), [(); 5].map(|()| free_port()));
        let names = channels.join(" ");
        let mut conf =
            keys("a1.", &format!("sources={};channels={names};sinks={names}", SOURCES.join(" ")));
        for (name, settings) in SOURCES.iter().zip([
            "type=exec;command=sh print;batchSize=5".to_owned(),
            format!("type=syslogtcp;host=127.0.0.1;port={tcp}"),
            format!("type=multiport_syslogtcp;host=127.0.0.1;ports={multiport}"),
            format!("type=netcat;bind=127.0.0.1;port={netcat};ack-every-event=false"),
            format!("type=syslogudp;host=127.0.0.1;port={syslogudp}"),
            format!("type=netcatudp;bind=127.0.0.1;port={netcatudp}"),
        ]) {
            conf += &keys(&format!("a1.sources.{name}."), &format!("channels={names};{settings}"));
        }
        for name in channels {
            let limits = format!("type={name};capacity=5;transactionCapacity=5");
            conf += &keys(&format!("a1.channels.{name}."), &limits);
            let sink =
                format!("type=file_roll;channel={name};sink.directory=out/{name};sink.batchSize=5");
            conf += &keys(&format!("a1.sinks.{name}."), &sink);
        }
        // The last line has no newline.
        let text = |name| lines_of(name).join("\n");
        scratch.write("text", text("exec"));
        scratch.write("print", "[ -e printed ] || { cat text; touch printed; }; exec sleep 600");
        scratch.write("out", "");
        let mut agent = scratch.start_agent(&conf);
        agent.wait_until("all listen, and the command has printed", |agent| {
            agent.stderr().matches("listening on").count() == 5 && scratch.path("printed").exists()
        });
        let streams =
            [("tcp", tcp), ("multiport", multiport), ("netcat", netcat)].map(|(name, port)| {
                let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
                stream.write_all(text(name).as_bytes()).map(|()| stream).unwrap()
            });
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        for (name, port) in [("syslogudp", syslogudp), ("netcatudp", netcatudp)] {
            for line in lines_of(name) {
                socket.send_to(line.as_bytes(), ("127.0.0.1", port)).unwrap();
            }
        }
        Stuck { agent, scratch, conf, channels: channels.into(), _streams: streams.into() }
    }

    fn free_the_sinks(&self) {
        fs::remove_file(self.scratch.path("out")).unwrap();
        for name in &self.channels {
            fs::create_dir_all(self.scratch.path("out").join(name)).unwrap();
        }
    }

    #[track_caller]
    fn expect_every_line(&mut self) {
        for name in &self.channels {
            let out = self.scratch.path("out").join(name);
            let is_complete = |_: &Process| text_in(&out).lines().count() >= SOURCES.len() * LINES;
            self.agent.wait_until("every line arrives", is_complete);
            let text = text_in(&out);
            for source in SOURCES {
                let own = text.lines().filter(|line| line.split(' ').next() == Some(source));
                assert_eq!(Vec::from_iter(own), lines_of(source), "through {name}");
            }
        }
    }
}

fn lines_of(source: &str) -> Vec<String> {
    (0..LINES).map(|number| format!("{source} {number}")).collect()
}

#[test]
fn a_stop_leaves_it_all_in_a_file_channel() {
    let mut stuck = Stuck::new(&["file"]);
    stuck.agent.stop();
    stuck.free_the_sinks();
    stuck.agent = stuck.scratch.start_agent(&stuck.conf);
    stuck.expect_every_line();
}

#[test]
fn a_drain_delivers_it_all_through_both_kinds_of_channel() {
    let mut stuck = Stuck::new(&["file", "memory"]);
    let mut drain = stuck.scratch.start(&["drain"]);
    drain.wait_for_log("the sources have stopped");
    stuck.free_the_sinks();
    stuck.expect_every_line();
    assert!(drain.wait_for_exit().success() && !drain.stderr().contains("dropped"));
}

#[test]
fn a_reload_keeps_it_all_in_both_kinds_of_channel() {
    let mut stuck = Stuck::new(&["file", "memory"]);
    let edit =
        |name| keys(&format!("a1.sources.{name}."), "interceptors=i;interceptors.i.type=static");
    stuck.scratch.write("agent.conf", stuck.conf.clone() + &*SOURCES.map(edit).concat());
    run(&stuck.scratch, "reload", 0);
    stuck.agent.wait_for_log("restarted source");
    stuck.free_the_sinks();
    stuck.expect_every_line();
}

#[test]
fn a_stop_lets_the_sinks_deliver_a_commands_last_lines_from_memory() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("out")).unwrap();
    scratch.write(
        "print",
        "trap 'seq 3000; exit' TERM; touch ready; while :; do sleep 1 & wait; done",
    );
    let mut agent = scratch.start_agent(&keys(
        "a1.",
        "sources=r;channels=c;sinks=k;channels.c.type=memory;sources.r.type=exec;\
         sources.r.command=sh print;sources.r.channels=c;sinks.k.type=file_roll;sinks.k.channel=c;\
         sinks.k.sink.directory=out",
    ));
    agent.wait_until("the command runs", |_| scratch.path("ready").exists());
    agent.stop();
    assert!(text_in(&scratch.path("out")).lines().eq((1..=3000).map(|number| number.to_string())));
}
