//! `-Dflume.monitoring.*`, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use serde_json::{Value, json};

use crate::support::{Process, Scratch, TIMEOUT, wait_until};

/// What Flume 1.11 served for an agent with components of these names, among others.
const FLUMES: &str = include_str!("../golden/monitoring/metrics.json");

/// One flow that works, and two sources stuck behind full channels.
const CONF: &str = "
a1.sources = seq tail spool\na1.channels = file half mem\na1.sinks = roll
a1.sources.seq.type = seq\na1.sources.seq.totalEvents = 4\na1.sources.seq.channels = file
a1.channels.file.type = file\na1.channels.file.minimumRequiredSpace = 1048576
a1.sinks.roll.type = file_roll\na1.sinks.roll.sink.directory = out\na1.sinks.roll.channel = file

a1.sources.tail.type = TAILDIR\na1.sources.tail.channels = mem\na1.sources.tail.batchSize = 10
a1.sources.tail.filegroups = f\na1.sources.tail.filegroups.f = logs/app.log
a1.channels.mem.type = memory\na1.channels.mem.capacity = 10

a1.sources.spool.type = spooldir\na1.sources.spool.spoolDir = spool\na1.sources.spool.channels = half
a1.channels.half.type = memory\na1.channels.half.capacity = 10
";

fn start(scratch: &Scratch, flags: &str) -> Process {
    scratch.write("agent.conf", CONF);
    scratch.write("logs/app.log", "");
    scratch.write("spool/.keep", "");
    let line = format!("agent -n a1 -f agent.conf -Dflume.monitoring.bind=127.0.0.1 {flags}");
    scratch.start(&Vec::from_iter(line.replace(" -M", " -Dflume.monitoring.").split(' ')))
}

struct Monitored {
    agent: Process,
    port: u16,
    scratch: Scratch,
}

impl Monitored {
    fn start(flags: &str) -> Monitored {
        let scratch = Scratch::new();
        let mut agent = start(&scratch, &format!("-Mport=0 {flags}"));
        agent.wait_for_log("started");
        let log = agent.stderr();
        let port = log.split_once("127.0.0.1:").unwrap().1.lines().next().unwrap().parse().unwrap();
        let monitored = Monitored { agent, port, scratch };
        wait_until("it is up", || monitored.ask("GET /health").0 == 200);
        monitored
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// The status, the head and the body.
    fn ask(&self, request: &str) -> (u16, String, String) {
        let mut stream = self.connect();
        stream.write_all(format!("{request} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes()).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.into(), body.into())
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("GET {path}")).2).unwrap()
    }

    #[track_caller]
    fn await_figure(&self, component: &str, name: &str, is_right: impl Fn(u64) -> bool) {
        wait_until(name, || {
            self.json("/metrics")[component][name]
                .as_str()
                .is_some_and(|it| is_right(it.parse().unwrap()))
        });
    }
}

#[test]
fn the_json_has_all_of_flumes_names_as_strings() {
    let mut monitored = Monitored::start("-Mtype=http");
    monitored.await_figure("CHANNEL.file", "EventTakeSuccessCount", |events| events == 4);
    monitored.await_figure("SINK.roll", "EventDrainSuccessCount", |events| events == 4);
    let (ours, flumes) =
        (monitored.json("/metrics"), serde_json::from_str::<Value>(FLUMES).unwrap());
    assert_eq!(ours.as_object().unwrap().len(), 7);
    for (component, figures) in ours.as_object().unwrap() {
        assert!(figures.as_object().unwrap().values().all(Value::is_string));
        for name in flumes[component].as_object().unwrap().keys() {
            assert!(figures[name].is_string(), "{component} has no {name}");
        }
    }
    // Flume's flow had four events too.
    let differing = ["StartTime", "ChannelCapacity", "EventTakeAttemptCount"];
    for (name, value) in flumes["CHANNEL.file"].as_object().unwrap() {
        assert!(differing.contains(&&**name) || ours["CHANNEL.file"][name] == *value, "{name}");
    }
    monitored.agent.stop();
}

#[test]
fn sources_show_their_lag() {
    let monitored = Monitored::start("-Mtype=http");
    let lines = "123456789\n".repeat(1000);
    monitored.scratch.write("logs/app.log", lines.repeat(50));
    for file in ["new/1", "new/2", "new/3"] {
        monitored.scratch.write(file, &lines);
    }
    std::fs::remove_file(monitored.scratch.path("spool/.keep")).unwrap();
    for file in ["1", "2", "3"] {
        let path = |folder| monitored.scratch.path(folder).join(file);
        std::fs::rename(path("new"), path("spool")).unwrap();
    }
    // It has read one turn of 256 KiB, which waits for room.
    monitored.await_figure("SOURCE.tail", "LagBytes", |bytes| (230_000..250_000).contains(&bytes));
    monitored.await_figure("SOURCE.spool", "LagFiles", |files| (1..=3).contains(&files));

    let drains = "a1.sinks = roll k1 k2\na1.sinks.k1.type = null\na1.sinks.k1.channel = mem
                  a1.sinks.k2.type = null\na1.sinks.k2.channel = half\n";
    monitored.scratch.write("agent.conf", [CONF, drains].concat());
    monitored.await_figure("SINK.k2", "EventDrainSuccessCount", |events| events == 3000);
    monitored.await_figure("SOURCE.tail", "LagBytes", |bytes| bytes == 0);
    monitored.await_figure("SOURCE.spool", "LagFiles", |files| files == 0);
}

#[test]
fn health_fails_while_nothing_is_delivered() {
    let monitored = Monitored::start("-Mtype=http -MstallTimeout=1");
    wait_until("all is well", || {
        monitored.json("/health") == json!({"status": "ok", "problems": []})
    });
    let more = format!("{CONF}a1.sources.seq.totalEvents = 9\n");
    let into_a_file = "a1.sinks.roll.sink.directory = agent.conf\n";
    monitored.scratch.write("agent.conf", [&more, into_a_file].concat());
    wait_until("it says why", || {
        let (status, _, body) = monitored.ask("GET /health");
        status == 503 && body.contains("channel `file` holds 5 events")
    });
    monitored.scratch.write("agent.conf", more);
    wait_until("it is well again", || monitored.ask("GET /health").0 == 200);
}

#[test]
fn routes_and_methods_answer_as_flumes_do() {
    let monitored = Monitored::start("-Mtype=http");
    for (request, status, part) in [
        ("GET /METRICS?x=1", 200, "application/json;charset=utf-8"),
        ("HEAD /metrics", 200, "application/json"),
        ("GET /", 200, "./metrics"),
        ("GET /prometheus", 200, "flumers_channel_capacity{channel=\"half\"} 10\n"),
        ("GET /other", 404, "/metrics"),
        ("TRACE /metrics", 403, ""),
        ("OPTIONS /metrics", 403, ""),
        ("DELETE /metrics", 405, "allow: GET"),
        ("not http at all", 400, ""),
    ] {
        let (answer, head, body) = monitored.ask(request);
        assert!(answer == status && (head + &*body).contains(part), "{request}: {answer} {body}");
    }
    let (_, head, body) = Monitored::start("-Mtype=prometheus").ask("GET /metrics");
    assert!(head.contains("version=0.0.4") && body.starts_with("# HELP"));
}

#[test]
fn silent_and_endless_requests_hold_up_nobody() {
    let mut monitored = Monitored::start("-Mtype=http");
    let _silent: Vec<_> = (0..10).map(|_| monitored.connect()).collect();
    let mut endless = monitored.connect();
    endless.write_all(b"GET /metrics HTTP/1.1\r\nX: ").unwrap();
    assert!(std::io::copy(&mut std::io::repeat(b'x').take(1 << 30), &mut endless).is_err());
    assert_eq!(monitored.ask("GET /metrics").0, 200);
    monitored.agent.stop();
}

#[test]
fn a_taken_port_or_a_bad_property_starts_nothing_unless_lenient() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("-Mtype=http -Mport={}", squatter.local_addr().unwrap().port());
    for (flags, status, cause) in [(&*taken, 1, "cannot listen on"), ("-Mtype=htp", 2, "`http`")] {
        let scratch = Scratch::new();
        let mut agent = start(&scratch, flags);
        assert_eq!(agent.wait_for_exit().code(), Some(status));
        assert!(agent.stderr().contains(cause) && !scratch.path(".flume").exists());
        let mut agent = start(&scratch, &format!("{flags} --lenient"));
        agent.wait_for_log("agent `a1` started");
        assert!(agent.stderr().contains(cause));
    }
}

#[test]
fn ganglia_hosts_get_figures_though_one_is_down() {
    let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
    let (scratch, down, gmond) = (Scratch::new(), bind(), bind());
    // Connected to itself, it keeps its port and refuses all others.
    down.connect(down.local_addr().unwrap()).unwrap();
    let hosts = format!("{},{}", down.local_addr().unwrap(), gmond.local_addr().unwrap());
    let mut agent = start(&scratch, &format!("-Mtype=ganglia -MpollFrequency=1 -Mhosts={hosts}"));
    gmond.set_read_timeout(Some(TIMEOUT)).unwrap();
    let wanted = b"flume.SOURCE.seq.EventAcceptedCount\0\0\0\0\0\0\0\0\x02%s\0\0\0\0\0\x014\0\0\0";
    let (mut datagram, began) = ([0; 1500], std::time::Instant::now());
    while !gmond.recv(&mut datagram).is_ok_and(|length| datagram[..length].ends_with(wanted)) {
        assert!(began.elapsed() < TIMEOUT);
    }
    agent.wait_for_log("cannot send figures to Ganglia");
    agent.stop();
}
