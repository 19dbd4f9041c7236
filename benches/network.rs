//! The http and syslogtcp sources into a file channel: `cargo bench --bench network`.
//!
//! The real binary runs `conf/network-to-files.conf`, and the time ends when every event is in the
//! output. The senders run in this process, on the same cores.

mod fixture;
#[path = "../tests/binary/support/port.rs"]
mod port;

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use fixture::{
    Fixture, LINE_BYTES, RUNS, Result, Targets, median, require, sorted_lines, wait_for,
};

const JOB: &str = include_str!("../conf/network-to-files.conf");
const EVENTS_IN_A_REQUEST: usize = 100;
const SINGLE_REQUESTS: usize = 100_000;

struct Run {
    events_per_second: f64,
    events_per_sync: f64,
    resident_mib: f64,
}

fn main() -> Result<()> {
    if !fixture::is_wanted() {
        return Ok(());
    }
    let (fixture, mut targets) = (Fixture::new()?, Targets::default());
    let lines = Vec::from_iter(
        fixture.input.chunks(LINE_BYTES).map(|it| String::from_utf8_lossy(&it[..LINE_BYTES - 1])),
    );
    let request = |lines: &[_]| {
        let events = lines
            .iter()
            .map(|line| serde_json::json!({"headers": {"host": "web-1"}, "body": line}));
        let body = serde_json::Value::from_iter(events).to_string();
        format!("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };
    let batched = Vec::from_iter(lines.chunks(EVENTS_IN_A_REQUEST).map(request));
    let singles = Vec::from_iter(lines.chunks(1).take(SINGLE_REQUESTS).map(request));
    let stream =
        String::from_iter(lines.iter().map(|it| format!("<13>Oct 11 22:14:15 web-1 {it}\n")));

    let run = measure(&fixture, "http, 100 a request", fixture.lines, |[http, _]| {
        post(http, &batched, 16)
    })?;
    targets.at_least("http, events/s", run.events_per_second, 200_000.0);
    targets.at_most("http, MiB", run.resident_mib, 48.0);
    let run = measure(&fixture, "http, 1 a request", singles.len(), |[http, _]| {
        post(http, &singles, 64)
    })?;
    targets.at_least("one-event requests in one sync", run.events_per_sync, 4.0);
    targets.at_most("one-event requests, MiB", run.resident_mib, 48.0);
    let send = |[_, syslog]: [u16; 2]| {
        TcpStream::connect(("127.0.0.1", syslog))?.write_all(stream.as_bytes())
    };
    let run = measure(&fixture, "syslogtcp", fixture.lines, send)?;
    targets.at_least("syslogtcp, events/s", run.events_per_second, 200_000.0);
    targets.at_most("syslogtcp, MiB", run.resident_mib, 96.0);
    targets.verdict()
}

fn measure(
    fixture: &Fixture,
    name: &str,
    events: usize,
    send: impl Fn([u16; 2]) -> io::Result<()>,
) -> Result<Run> {
    let (input, mut runs) = (&fixture.input[..events * LINE_BYTES], Vec::new());
    for _ in 0..RUNS {
        let [http, syslog, monitor] = std::array::from_fn(|_| port::free_port());
        fixture.reset()?;
        let conf = JOB.replace("8080", &http.to_string()).replace("5140", &syslog.to_string());
        let flags =
            ["-Dflume.monitoring.type=http".into(), format!("-Dflume.monitoring.port={monitor}")];
        let agent = fixture.start_with(&conf, "a1", &flags)?;
        [http, syslog]
            .iter()
            .try_for_each(|port| agent.wait_for_log(&format!("127.0.0.1:{port}")))?;
        let started = Instant::now();
        send([http, syslog])?;
        wait_for(input.len() as u64, || fixture.bytes_out())?;
        let events_per_second = events as f64 / started.elapsed().as_secs_f64();
        let events_per_sync = events as f64 / syncs(monitor)?;
        runs.push(Run { events_per_second, events_per_sync, resident_mib: agent.stop()? });
        require(
            sorted_lines(&fixture.output()?) == sorted_lines(input),
            "the output is not the input",
        )?;
    }
    let run = Run {
        events_per_second: median(&runs, |it| it.events_per_second),
        events_per_sync: median(&runs, |it| it.events_per_sync),
        resident_mib: runs.iter().map(|it| it.resident_mib).fold(0.0, f64::max),
    };
    let Run { events_per_second, events_per_sync, resident_mib } = run;
    println!(
        "{name:<24}{events_per_second:>9.0} events/s, {events_per_sync:.1} in a sync, {resident_mib:.1} MiB"
    );
    Ok(run)
}

/// Each connection waits for one answer before it sends its next request.
fn post(port: u16, requests: &[String], connections: usize) -> io::Result<()> {
    let converse = |requests: &[String]| {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port))?);
        for request in requests {
            stream.get_mut().write_all(request.as_bytes())?;
            let mut head = String::new();
            while stream.read_line(&mut head)? > 2 {}
            if !head.starts_with("HTTP/1.1 200") {
                return Err(io::Error::other(head));
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let shares = requests.chunks(requests.len().div_ceil(connections));
        let senders = Vec::from_iter(shares.map(|share| scope.spawn(move || converse(share))));
        senders.into_iter().try_for_each(|sender| sender.join().expect("a sender does not panic"))
    })
}

fn syncs(monitor: u16) -> Result<f64> {
    let mut stream = TcpStream::connect(("127.0.0.1", monitor))?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let reply = io::read_to_string(stream)?;
    let figures: serde_json::Value =
        serde_json::from_str(reply.rsplit("\r\n").next().unwrap_or_default())?;
    Ok(figures["CHANNEL.disk"]["FsyncCount"].as_str().ok_or("there is no FsyncCount")?.parse()?)
}
