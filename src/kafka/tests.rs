use std::borrow::Cow;

use super::*;
use crate::config::Section;
use crate::event::{Batch, Event};

fn read(side: Side, properties: &str) -> (Option<Settings>, String) {
    let prefix = if side == Side::Producer { "kafka.producer" } else { "kafka.consumer" };
    let lines = String::from_iter(properties.lines().map(|it| format!("{prefix}.{}\n", it.trim())));
    let text = format!("brokerList = a:1, b:2\n{lines}");
    let (settings, problems) =
        Section::parse_with_warnings(&text, &[], |it| Settings::configure(it, side, &[]));
    (settings, problems.to_string())
}

#[test]
fn java_properties_become_librdkafkas() {
    let (settings, problems) = read(
        Side::Producer,
        r#"max.request.size = 5000000
           buffer.memory = 2097152
           linger.ms = 100
           value.serializer = org.apache.kafka.common.serialization.ByteArraySerializer
           ssl.disableTLSHostnameVerification = true
           security.protocol = SASL_SSL
           sasl.mechanism = SCRAM-SHA-512
           sasl.jaas.config = a.b.ScramLoginModule required username=me password="p;w=\\"d";"#,
    );
    assert_eq!(problems, "");
    for (name, value) in [
        ("bootstrap.servers", "a:1,b:2"),
        ("message.max.bytes", "5000000"),
        ("queue.buffering.max.kbytes", "2048"),
        ("partitioner", "murmur2_random"),
        ("ssl.endpoint.identification.algorithm", "none"),
        ("sasl.username", "me"),
        ("sasl.password", "p;w=\"d"),
    ] {
        assert_eq!(settings.as_ref().unwrap().get(name), Some(value));
    }
}

#[test]
fn what_cannot_be_translated_is_named_and_no_secret_is_shown() {
    for (property, is_accepted, expected) in [
        ("partitioner.class = com.example.Mine", false, "`partitioner.class`: a Java partitioner"),
        ("sasl.login.callback.handler.class = a.B", false, "`sasl.login.callback.handler.class`"),
        ("compression.type = rar", false, "`compression.type`: Invalid value"),
        ("sasl.jaas.config = a.PlainLoginModule required password=\"hush", false, "a login module"),
        (
            "sasl.jaas.config = a.PlainLoginModule required password=hush;",
            false,
            "lacks `username`",
        ),
        ("security.protocol = SASL_SSL\nsasl.mechanism = PLAIN", false, "needs `sasl.jaas.config`"),
        ("ssl.enabled.protocols = TLSv1.2", true, "nothing like `ssl.enabled.protocols`"),
        ("compresion.type = lz4", true, "did you mean `compression.type`?"),
    ] {
        let (settings, problems) = read(Side::Producer, property);
        assert!(problems.contains(expected) && !problems.contains("hush"), "{problems}");
        assert_eq!(settings.is_some(), is_accepted, "{problems}");
    }
}

#[test]
fn zookeeper_alone_is_refused_with_the_key_to_set() {
    let read = |it: &Section| Settings::configure(it, Side::Consumer, &[]);
    let problems = Section::parse("zookeeperConnect = zk:2181", &[], read).unwrap_err().to_string();
    assert!(problems.contains("ZooKeeper") && problems.contains("set `kafka.bootstrap.servers"));
}

#[test]
fn a_jaas_file_gives_its_kafka_section_and_a_shell_gets_only_text() {
    let file = "\u{feff}Client { x.Other required; };\r\n/* ours: */ KafkaClient {\r\n // a note\r\n\
                com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true\r\n\
                keyTab=\"/a b/$(x)'.keytab\" principal=\"me@R\" serviceName=kafka;\r\n};";
    let command = r"kinit -k -t '/a b/$(x)'\''.keytab' -- 'me@R'";
    let expected = [("sasl.kerberos.kinit.cmd", command), ("sasl.kerberos.service.name", "kafka")];
    assert_eq!(jaas::file(file).unwrap(), expected.map(|(name, value)| (name, value.to_owned())));
}

#[test]
fn a_value_is_flumes_avro_event_or_else_comes_back_raw() {
    let layout = Section::parse("", &[], |it| Layout::configure(it, true)).unwrap();
    let (batch, mut buffer) =
        (Batch::from_iter(&[Event::new("hi").with_header("k", "v")]), Vec::new());
    let value = layout.record(batch.iter().next().unwrap(), "t", &mut buffer).unwrap().value;
    assert_eq!(value, b"\x02\x02k\x02v\x00\x04hi");
    let mut pairs = Vec::new();
    assert_eq!(unpack(Some(value), true, &mut pairs), Ok(&b"hi"[..]));
    for raw in [&value[..8], b"plain text", b""] {
        assert_eq!(unpack(Some(raw), true, &mut pairs), Err(raw));
    }
    assert_eq!(pairs, [(Cow::from("k"), Cow::from("v"))]);
}
