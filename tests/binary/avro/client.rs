//! `flumers avro-client`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use super::collector::{Collector, keys};
use crate::support::free_port;

pub const WITH_HEADERS: &str = "sinks.out.sink.serializer=header_and_text";

fn numbers(count: u32) -> String {
    (0..count).map(|number| format!("{number:099}\n")).collect()
}

#[test]
fn takes_flume_ng_command_lines() {
    let mut collector = Collector::start(WITH_HEADERS);
    let port = collector.port;
    collector.scratch.write("in", "\u{feff}a\r\nb\rc\n\nd");
    collector.scratch.write("headers", "\u{feff}# A comment\r\nzone = caf\\u00e9\r\n");
    for line in [
        format!("--conf conf -H 127.0.0.1 -p {port} -Dflume.root.logger=INFO,console -Xmx20m"),
        format!("--host localhost --port {port} --filename in --headerFile headers"),
        format!("-host 127.0.0.1 -port {port} -c conf -R headers"),
    ] {
        assert_eq!(collector.client(&line, "typed\n"), Ok(String::new()));
    }
    let with_zone = ["a", "b", "c", "", "d", "typed"].map(|it| format!("{{zone=café}} {it}\n"));
    collector.expect_output(&format!("{{}} typed\n{}", with_zone.concat()));
}

#[test]
fn sends_the_lines_of_a_file_however_it_was_saved() {
    let mut collector = Collector::start("");
    let long = "x".repeat(9 << 20);
    let text = "\u{feff}上\r\n\0\0\0\0b\r\n\x1a";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let line = format!("-H 127.0.0.1 -p {} -F in", collector.port);
    fs::write(collector.scratch.path("in"), &gzip[..gzip.len() - 1]).unwrap();
    assert!(collector.client(&line, "").unwrap_err().contains("cut off"));
    for file in [utf16, gzip, long.clone().into_bytes()] {
        fs::write(collector.scratch.path("in"), file).unwrap();
        assert_eq!(collector.client(&line, ""), Ok(String::new()));
    }
    collector.expect_output(&format!("上\nb\n上\nb\n{long}\n"));
}

#[test]
fn sends_each_line_of_a_pipe_as_it_comes() {
    let mut collector = Collector::start("");
    let args = ["avro-client", "-H", "127.0.0.1", "-p", &collector.port.to_string()];
    let mut client = collector.scratch.command(&args).stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = client.stdin.take().unwrap();
    pipe.write_all(b"first\n").unwrap();
    collector.expect_output("first\n");
    pipe.write_all(numbers(3000).as_bytes()).unwrap();
    drop(pipe);
    assert!(client.wait().unwrap().success());
    collector.expect_output(&format!("first\n{}", numbers(3000)));
}

#[test]
fn sends_a_folder_oldest_first_and_renames_only_what_was_stored() {
    let mut collector = Collector::start("channels.c.maxEventSize=10");
    let files = [("b", "1\n2\n"), ("a", "3\n"), ("c", "4\nmuch too long\n5"), (".hidden", "x")];
    for (age, (name, content)) in (0..).zip(files) {
        collector.scratch.write(format!("spool/{name}"), content);
        let file = File::open(collector.scratch.path("spool").join(name)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age)).unwrap();
    }
    let line = format!("-H 127.0.0.1 -p {} --dirname spool", collector.port);
    let said = collector.client(&line, "").unwrap_err();
    assert!(said.contains("status: 1") && said.contains("1 lines are too large"), "{said}");
    collector.expect_output("1\n2\n3\n4\n5\n");
    let names = fs::read_dir(collector.scratch.path("spool")).unwrap().flatten();
    let mut names: Vec<_> = names.map(|entry| entry.file_name()).collect();
    names.sort();
    assert_eq!(names, [".hidden", "a.COMPLETED", "b.COMPLETED", "c"]);

    collector.scratch.write("spool/a", "again");
    assert!(collector.client(&line, "").unwrap_err().contains("a.COMPLETED\" exists already"));
}

#[test]
fn fails_over_and_balances_as_its_properties_say() {
    let [mut first, second] = [(); 2].map(|()| Collector::start(""));
    let send = |first: &Collector, kind: &str, input: &str| {
        let hosts = [free_port(), first.port, second.port].map(|port| format!("127.0.0.1:{port}"));
        let [dead, a, b] = hosts;
        let settings =
            format!("client.type={kind};hosts=x a b;hosts.x={dead};hosts.a={a};hosts.b={b}");
        first.scratch.write("client.properties", keys("", &settings));
        first.client("--rpcProps client.properties", input)
    };
    assert!(send(&first, "default", "lost").unwrap_err().contains("0 events were stored"));
    assert!(send(&first, "default_failover", "moved").unwrap().contains("cannot deliver"));
    first.expect_output("moved\n");

    send(&first, "default_loadbalance", &numbers(8000)).unwrap();
    let expected = numbers(8000) + "moved\n";
    let both = || first.output() + &*second.output();
    crate::support::wait_until("all has arrived", || both().len() >= expected.len());
    let mut lines: Vec<_> = both().split_inclusive('\n').map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines.concat(), expected);
    assert!(first.output().len() > "moved\n".len() && !second.output().is_empty());
}

#[test]
fn takes_its_truststore_from_a_property() {
    let settings = keys("sources.in.", super::access::SERVER).replace('\n', ";");
    let mut collector = Collector::start(&settings);
    collector
        .scratch
        .write("p", format!("hosts=h\nhosts.h=localhost:{}\nssl=true", collector.port));
    fs::copy(format!("{}/trust.jks", crate::support::STORES), collector.scratch.path("trust.jks"))
        .unwrap();
    collector.client("-P p -Djavax.net.ssl.trustStore=trust.jks", "secret").unwrap();
    collector.expect_output("secret\n");
}

#[test]
fn says_why_it_could_not_send() {
    let collector = Collector::start("");
    let (alive, dead) = (collector.port, free_port());
    collector.scratch.write("bad", "hosts = h\nhosts.h = nowhere\nk = \\u12");
    for (line, status, cause) in [
        (format!("-H 127.0.0.1 -p {dead}"), 1, "refused"),
        (format!("-H 127.0.0.1 -p {alive} -F missing"), 1, "cannot read \"missing\""),
        (format!("-H 127.0.0.1 -p {alive} -R missing"), 2, "missing"),
        (format!("-H 127.0.0.1 -p {alive} -R bad"), 2, "the header \"k\""),
        (format!("-H 127.0.0.1 -p {alive} -F a --dirname b"), 2, "cannot be used with"),
        ("-P bad".into(), 2, "expected `host:port`"),
        ("-H 127.0.0.1".into(), 2, "--port"),
    ] {
        let said = collector.client(&line, "").unwrap_err();
        assert!(said.contains(&format!("status: {status}")) && said.contains(cause), "{said}");
    }
}
