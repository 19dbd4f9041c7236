//! Apache Flume 1.11 between two flumers agents.

use super::{Listening, conf};
use crate::support::{Flume, Scratch, free_port, post};

const SERVER: &str = "ssl=true;keystore=@server.jks;keystore-password=changeit";
const CLIENT: &str = "ssl=true;truststore=@trust.jks;truststore-password=changeit";

fn through_flume(first_hop: [&str; 2], second_hop: [&str; 2], bodies: &[String]) -> Vec<String> {
    let (scratch, port) = (Scratch::new(), free_port());
    let towards = |sink: &str, port: u16| sink.replace("PORT", &port.to_string());
    let mut end = Listening::start(second_hop[1]);
    let middle = conf(first_hop[1], port, &towards(second_hop[0], end.port));
    let _flume = Flume::fetch().start_agent(&scratch, &middle);
    let edge = Listening::feeding("type=http", &towards(first_hop[0], port));
    let events = bodies.iter().map(|body| serde_json::json!({"headers": {"k": "é"}, "body": body}));
    assert_eq!(post(edge.port, "", serde_json::Value::from_iter(events).to_string()).unwrap(), 200);
    end.lines_through(&bodies[bodies.len() - 1])
}

#[test]
#[ignore = "needs Java and Maven"]
fn thrift_goes_both_ways_compact_and_binary_with_tls() {
    let bodies = Vec::from_iter((0..1000).map(|number| format!("event {number}")));
    for (both, client, server) in [("", "", ""), ("protocol=binary", CLIENT, SERVER)] {
        let sink = format!("type=thrift;hostname=127.0.0.1;port=PORT;{both};{client}");
        let hop = [&*sink, &format!("type=thrift;{both};{server}")];
        let expected = Vec::from_iter(bodies.iter().map(|body| format!("{{k=é}} {body}")));
        assert!(through_flume(hop, hop, &bodies) == expected);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn http_goes_both_ways() {
    let sink =
        "type=http;endpoint=http://127.0.0.1:PORT/?id=7;rollback.200=false;backoff.200=false";
    let blob =
        "type=http;handler=org.apache.flume.source.http.BLOBHandler;handler.mandatoryParameters=id";
    let bodies = ["one", "two é"].map(String::from);
    assert_eq!(through_flume([sink, blob], [sink, blob], &bodies), ["{id=7} one", "{id=7} two é"]);
}
