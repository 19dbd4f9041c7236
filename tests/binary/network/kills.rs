//! Clients that repeat until they hear a yes, and an agent that is killed all the while.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use super::Listening;
use crate::support::lines::{Auditor, line};
use crate::support::{Scratch, count_from_env, free_port, post, text_in};

const EXAMPLE: &str = include_str!("../../../conf/network-to-files.conf");

#[test]
fn keyed_requests_arrive_exactly_once() {
    let (scratch, port, kills) = (Scratch::new(), free_port(), count_from_env("FLUMERS_KILLS", 15));
    let conf = EXAMPLE.replace("8080", &port.to_string()).replace("5140", "0");
    let (is_over, confirmed, mut random) =
        (AtomicBool::new(false), AtomicU64::new(0), fastrand::Rng::with_seed(1));
    fs::create_dir(scratch.path("out")).unwrap();
    let client = |name: &str| {
        let mut sent = 0;
        while !is_over.load(Relaxed) {
            let fields = format!("Content-Type: text/plain\r\nIdempotency-Key: {name}-{sent}\r\n");
            let body = String::from_iter((sent..sent + 3).map(|number| line(name, number)));
            crate::support::wait_until("it is stored", || {
                post(port, &fields, body.clone()).is_ok_and(|it| it == 200)
            });
            sent += 3;
            confirmed.fetch_add(3, Relaxed);
        }
        sent
    };
    let (mut agent, sent) = thread::scope(|scope| {
        let clients = ["a", "b", "c", "d"].map(|name| (name, scope.spawn(|| client(name))));
        for _ in 0..kills {
            let (before, mut agent) = (confirmed.load(Relaxed), scratch.start_agent(&conf));
            agent.wait_until("it answers", |_| confirmed.load(Relaxed) > before);
            thread::sleep(Duration::from_micros(random.u64(..50_000)));
            agent.kill();
        }
        let agent = scratch.start_agent(&conf);
        is_over.store(true, Relaxed);
        (agent, clients.map(|(name, client)| (name, client.join().unwrap())))
    });
    agent.wait_until("it listens", |_| {
        post(port, "Content-Type: text/plain\r\n", "end".into()).is_ok()
    });
    agent.wait_until("all is delivered", |_| text_in(&scratch.path("out")).ends_with("end\n"));
    let output = text_in(&scratch.path("out"));
    for (name, lines) in sent {
        let own = output.split_inclusive('\n').filter(|it| it.starts_with(&format!("{name} ")));
        let mut auditor = Auditor::new(name, lines);
        auditor.read(String::from_iter(own).as_bytes()).unwrap();
        let audit = auditor.finish();
        assert!(audit.is_exact(), "{audit}");
    }
    println!("{kills} kills: {} lines, each once and in order", confirmed.load(Relaxed));
}

#[test]
fn the_thrift_and_http_sinks_lose_nothing_whichever_end_is_killed() {
    for (source, sink, events) in [
        ("type=thrift", "type=thrift;hostname=127.0.0.1;port=PORT", 20_000),
        ("type=http", "type=http;endpoint=http://127.0.0.1:PORT/", 500),
    ] {
        let mut end = Listening::feeding(source, "type=file_roll;sink.directory=out");
        let mut edge =
            Listening::feeding("type=http", &sink.replace("PORT", &end.port.to_string()));
        let (out, mut sent) = (end.scratch.path("out"), Vec::new());
        for round in 0..count_from_env("FLUMERS_KILLS", 4) {
            let lines = Vec::from_iter((0..events).map(|number| format!("{round} {number}")));
            assert_eq!(
                post(edge.port, "Content-Type: text/plain\r\n", lines.join("\n")).unwrap(),
                200
            );
            end.agent.wait_until("the round has begun", |_| {
                text_in(&out).contains(&format!("{round} 0\n"))
            });
            let victim = if round % 2 == 0 { &mut edge } else { &mut end };
            victim.agent.kill();
            victim.agent = victim.scratch.start(&["agent", "-n", "a1", "-f", "agent.conf"]);
            victim.agent.wait_for_log("listening on");
            sent.extend(lines);
        }
        let arrived =
            std::collections::BTreeSet::from_iter(end.lines_through(&sent[sent.len() - 1]));
        assert!(arrived == sent.into_iter().collect());
    }
}
