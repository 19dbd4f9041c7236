//! Apache Flume 1.11 as the sender and as the collector.

use std::fs;

use super::access::{CLIENT, DEFLATE, SERVER};
use super::client::WITH_HEADERS;
use super::collector::{Collector, keys, text_in};
use crate::support::{Flume, Process, Scratch, free_port};

/// An agent with one flow for each way to connect. Each flow's components have its name.
fn flows(describe: impl Fn(usize, &str) -> [String; 3]) -> String {
    let mut conf = keys("a1.", "sources=f0 f1 f2 f3;channels=f0 f1 f2 f3;sinks=f0 f1 f2 f3");
    for flow in 0..4 {
        let name = format!("f{flow}");
        let [source, channel, sink] = describe(flow, &name);
        conf += &keys(&format!("a1.sources.{name}."), &format!("channels={name};{source}"));
        conf += &keys(&format!("a1.channels.{name}."), &channel);
        conf += &keys(&format!("a1.sinks.{name}."), &format!("channel={name};{sink}"));
    }
    conf
}

/// Plain, deflate, TLS, or both.
fn layers(flow: usize, tls: &str) -> String {
    [["", ""], [DEFLATE, ""], ["", tls], [DEFLATE, tls]][flow].join(";")
}

#[test]
#[ignore = "needs Java and Maven"]
fn flume_receives_from_flumers_and_sends_to_it_plain_deflated_and_encrypted() {
    let [edge, middle, end] = [(); 3].map(|()| Scratch::new());
    let [to_flume, from_flume] = [(); 2].map(|()| [(); 4].map(|()| free_port()));
    let source = |flow, ports: [u16; 4]| {
        format!("type=avro;bind=127.0.0.1;port={};{}", ports[flow], layers(flow, SERVER))
    };
    let sink = |flow, ports: [u16; 4]| {
        format!("type=avro;hostname=127.0.0.1;port={};{}", ports[flow], layers(flow, CLIENT))
    };
    let file =
        |name: &str| format!("type=file;dataDirs={name}/data;checkpointDir={name}/checkpoint");

    end.write(
        "agent.conf",
        flows(|flow, name| {
            fs::create_dir(end.path(format!("out-{name}"))).unwrap();
            let files =
                format!("type=file_roll;sink.directory=out-{name};sink.serializer=header_and_text");
            [source(flow, from_flume) + ";requestTimeout=4000", file(name), files]
        }),
    );
    let args = ["agent", "-n", "a1", "-f", "agent.conf", "-Dflume.root.logger=DEBUG"];
    let mut collector = end.start(&args);
    let count = |agent: &Process, text: &str| agent.stderr().matches(text).count();
    collector.wait_until("it listens", |agent| count(agent, "listening on") == 4);
    let memory = "type=memory;capacity=10000";
    let conf = flows(|flow, _| [source(flow, to_flume), memory.into(), sink(flow, from_flume)]);
    let mut flume = Flume::fetch().start_agent(&middle, &conf);
    // Flume connects before it has anything to send, and must cope with being hung up on.
    collector.wait_until("it hangs up", |agent| count(agent, "the connection from") >= 4);

    // The long line takes Java several frames.
    let lines =
        (0..1000).map(|it| format!("{it} é{}", "x".repeat(if it == 7 { 20_000 } else { 9 })));
    edge.write("input", lines.clone().map(|line| line + "\n").collect::<String>());
    let reader = "type=exec;command=cat input;interceptors=i;interceptors.i.type=static;\
                  interceptors.i.key=clé;interceptors.i.value=v";
    let conf = flows(|flow, name| [reader.into(), file(name), sink(flow, to_flume)]);
    let mut sender = edge.start_agent(&conf);
    let expected: String = lines.map(|line| format!("{{clé=v}} {line}\n")).collect();
    for out in (0..4).map(|flow| end.path(format!("out-f{flow}"))) {
        flume.wait_until("all has arrived", |_| text_in(&out).len() >= expected.len());
        assert!(text_in(&out) == expected, "{out:?}");
    }
    sender.stop();
    assert_eq!(count(&sender, "keeps no sessions: at least once"), 4);
    assert_eq!(count(&collector, "WARN"), 0);
    assert_eq!(count(&flume, "Unable to deliver"), 0);
    Flume::stop(&mut flume);
}

#[test]
#[ignore = "needs Java and Maven"]
fn flumes_avro_client_sends_the_same_events_for_the_same_command_line() {
    let mut collector = Collector::start(WITH_HEADERS);
    collector.scratch.write("in", b"a\r\nb\rc\n\n \xc3\xa9 \xff\n1\n2\nlast");
    collector.scratch.write("headers", "zone = caf\\u00e9\n");
    let line = format!("-H 127.0.0.1 -p {} -F in -R headers", collector.port);
    let mut java = Flume::fetch().java(&collector.scratch);
    java.args(["-Dfile.encoding=UTF-8", "org.apache.flume.client.avro.AvroCLIClient"]);
    java.args(line.split(' '));
    let (_client, out) = (Process::start(java), collector.scratch.path("out"));
    collector.agent.wait_until("all has arrived", |_| text_in(&out).ends_with("last\n"));
    let flumes = collector.output();
    collector.client(&line, "").unwrap();
    collector.expect_output(&flumes.repeat(2));
}
