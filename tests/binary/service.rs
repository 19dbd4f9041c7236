//! What a service manager and a log collector see of an agent.

use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Job, Process, Scratch, TIMEOUT, run};

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop() {
    let (scratch, short) = (Scratch::new(), tempfile::tempdir().unwrap());
    let job = Job::new(&scratch);
    let manager = UnixDatagram::bind(short.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(TIMEOUT)).unwrap();
    let expect = |start: &str| {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).unwrap();
        assert!(message[..length].starts_with(start.as_bytes()), "{}", message.escape_ascii());
    };
    scratch.write("agent.conf", &job.conf);
    let mut command = scratch.command(&["agent", "-n", "a1", "-f", "agent.conf"]);
    command.env("NOTIFY_SOCKET", short.path().join("notify"));
    let mut agent = Process::start(command);
    expect("READY=1\n");
    assert_eq!(run(&scratch, "status --json", 0).json()["channels"][0]["state"], "open");

    let reload = format!("reload --pid {}", agent.id());
    assert!(run(&scratch, &reload, 0).stdout.contains("nothing changed"));
    agent.signal(Signal::HUP);
    for _ in 0..2 {
        expect("RELOADING=1\nMONOTONIC_USEC=");
        expect("READY=1\n");
    }
    scratch.write("agent.conf", job.conf.clone() + "a1.sinks.files.type = file_rol\n");
    let refusal = run(&scratch, &reload, 2).stderr;
    assert!(refusal.contains("keeping the running") && refusal.contains("file_rol"), "{refusal}");
    expect("RELOADING=1");
    expect("READY=1\n");

    agent.stop();
    manager.set_nonblocking(true).unwrap();
    let mut message = [0; 256];
    while manager.recv(&mut message).is_ok() {}
    assert!(message.starts_with(b"STOPPING=1\n"));
}

#[test]
fn a_healthy_agent_logs_only_its_promise_its_start_and_its_stop() {
    let scratch = Scratch::new();
    let mut job = Job::new(&scratch);
    let mut agent = job.start();
    for _ in 0..3 {
        job.log.append(1000).unwrap();
        agent.wait_until("it delivers", |_| job.delivered_bytes() == job.log.bytes());
        job.log.rotate().unwrap();
    }
    agent.stop();
    assert_eq!(agent.stderr().lines().count(), 3, "{}", agent.stderr());
}

/// Its batch size is too large, and its sink, with a control character in its name, keeps failing.
const NOISY: &str = r"a1.sources = r1
a1.channels = c1
a1.sources.r1.type = seq
a1.sources.r1.channels = c1
a1.sources.r1.batchSize = 500
a1.channels.c1.type = memory
a1.sinks = k\u009b1
a1.sinks.k\u009b1.type = file_roll
a1.sinks.k\u009b1.sink.directory = agent.conf/x\u000aforged
a1.sinks.k\u009b1.channel = c1
";

#[test]
fn a_failure_that_repeats_is_counted_each_time_and_logged_once_on_one_line() {
    let scratch = Scratch::new();
    let mut agent = scratch.start_agent(NOISY);
    agent.wait_for_log("will be restarted");
    agent.wait_until("it has failed often", |_| {
        let status = scratch.command(&["status", "--json"]).output().unwrap().stdout;
        serde_json::from_slice::<Value>(&status).unwrap()["sinks"][0]["failures"].as_u64() > Some(3)
    });
    let log = agent.stderr();
    assert_eq!(log.matches(r"ERROR sink `k\u").count(), 1, "{log}");
    assert!(!log.contains('\u{9b}') && !log.contains("\nforged"), "{log}");
}

#[test]
fn a_batch_size_above_the_transaction_capacity_is_lowered_with_a_warning() {
    let scratch = Scratch::new();
    let mut agent = scratch.start_agent(NOISY);
    agent.wait_for_log("started");
    assert!(agent.stderr().contains("using 100"));
    agent.wait_until("one lowered batch fills the channel", |_| {
        let status = scratch.command(&["status", "--json"]).output().unwrap().stdout;
        serde_json::from_slice::<Value>(&status).unwrap()["channels"][0]["put"] == 100
    });
}

#[test]
fn a_json_log_is_json_from_the_first_warning_to_a_refusal_to_start() {
    let scratch = Scratch::new();
    let start = |conf: &str| {
        scratch.write("agent.conf", conf);
        scratch.start(&["agent", "-n", "a1", "-f", "agent.conf", "--log-format", "json", "stray"])
    };
    let levels = |agent: &Process| {
        Vec::from_iter(agent.stderr().lines().map(|line| {
            let entry: Value = serde_json::from_str(line).expect(line);
            assert!(entry["timestamp"].is_string() && entry["message"].is_string(), "{line}");
            entry["level"].as_str().unwrap().to_owned()
        }))
    };
    let mut agent = start(NOISY);
    agent.wait_for_log("will be restarted");
    agent.stop();
    assert!(["WARN", "INFO", "ERROR"].iter().all(|it| levels(&agent).contains(&it.to_string())));

    let mut agent = start(&NOISY.replace("memory", "memroy"));
    assert_eq!(agent.wait_for_exit().code(), Some(2));
    assert_eq!(levels(&agent), ["WARN", "ERROR", "ERROR"]);
}
