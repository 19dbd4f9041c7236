//! curl, logger, Python, rsyslog and Apache's Thrift library.

use std::net::TcpStream;
use std::process::Command;

use thrift::protocol::*;
use thrift::transport::{TFramedReadTransport, TFramedWriteTransport};

use super::Listening;
use crate::support::{Process, STORES};

const TLS: &str = "ssl=true;keystore=@chain.p12;keystore-password=changeit";

/// Runs a line of bash in the agent's folder, with `$PORT` and `$STORES` set.
#[track_caller]
fn shell(source: &Listening, line: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-ec", line]).env("PORT", source.port.to_string()).env("STORES", STORES);
    let output = bash.env("no_proxy", "*").current_dir(source.scratch.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs curl"]
fn curl_sends_json_lines_and_gzip_over_tls() {
    let mut source = Listening::start(&format!("type=http;{TLS}"));
    let said = shell(
        &source,
        r#"post() { curl -sS -o /dev/null -w '%{http_code} ' --cacert $STORES/ca.pem "$@" https://localhost:$PORT/; }
           post -d '[{"headers":{"a":"1"},"body":"é"}]'
           post -d 'not JSON'
           seq 300000 | gzip | post -H 'Content-Type: text/plain' -H 'Content-Encoding: gzip' -T - -X POST
           for try in 1 2; do post -H 'Content-Type: application/x-ndjson' -H 'Idempotency-Key: k' -d '{"n":1}'; done
           post -H 'Content-Type: text/plain' -d end"#,
    );
    assert_eq!(said, "200 400 200 200 200 200 ");
    let lines = source.lines_through("end");
    assert_eq!(lines.len(), 300_003);
    assert_eq!(
        [&lines[0], &lines[300_000], &lines[300_001]],
        ["{a=1} é", "{} 300000", r#"{} {"n":1}"#]
    );
}

#[test]
#[ignore = "needs logger"]
fn logger_is_understood_in_each_of_its_forms() {
    for (kind, ways) in
        [("syslogtcp", &["--tcp", "--tcp --octet-count"][..]), ("syslogudp", &["--udp"])]
    {
        let mut source = Listening::start(&format!("type={kind}"));
        for (way, format) in ways.iter().flat_map(|way| [(way, "--rfc3164"), (way, "--rfc5424")]) {
            let (text, before) =
                (format!("{way} {format}"), jiff::Timestamp::now().as_millisecond());
            shell(
                &source,
                &format!("logger {text} -n 127.0.0.1 -P $PORT -p local0.err -t app -- '{text}'"),
            );
            let line = source.lines_through(&text).pop().unwrap();
            let header =
                |name: &str| line.split([' ', '{', '}', ',']).find_map(|it| it.strip_prefix(name));
            assert_eq!(
                [header("Facility="), header("Severity=")],
                [Some("16"), Some("3")],
                "{line}"
            );
            let time: i64 = header("timestamp=").unwrap().parse().unwrap();
            assert!(
                (before - 1000..=jiff::Timestamp::now().as_millisecond()).contains(&time),
                "{line}"
            );
            assert!(header("host=").is_some() && line.contains("} app"), "{line}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn pythons_records_arrive_whole_with_their_tracebacks() {
    const PROGRAM: &str = "
import logging, logging.handlers, os, socket, sys
address = ('127.0.0.1', int(os.environ['PORT']))
log = logging.getLogger()
log.addHandler(logging.handlers.SysLogHandler(address, socktype=getattr(socket, sys.argv[1])))
for number in range(40):
    try:
        raise ValueError(number)
    except ValueError:
        log.exception('app: failed')
    log.warning('app: record %d', number)
";
    for (kind, socket) in [("syslogtcp", "SOCK_STREAM"), ("syslogudp", "SOCK_DGRAM")] {
        let mut source = Listening::start(&format!("type={kind}"));
        source.scratch.write("program.py", PROGRAM);
        shell(&source, &format!("python3 program.py {socket}"));
        let text = source.lines_through("record 39").join("\n");
        let events = Vec::from_iter(text.split("\n{"));
        assert!(events.len() == 80 && !text.contains(['\0']) && !text.contains("status"), "{text}");
        for (pair, number) in events.chunks(2).zip(0..) {
            assert!(pair[0].contains("app: failed\nTraceback"), "{}", pair[0]);
            assert!(pair[0].ends_with(&format!("\nValueError: {number}")), "{}", pair[0]);
            assert!(pair[1].ends_with(&format!("app: record {number}")), "{}", pair[1]);
            assert!(
                pair.iter().all(|it| it.contains("host=127.0.0.1") && it.contains("timestamp="))
            );
        }
    }
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_forwards_plainly_with_octet_counts_and_over_tls() {
    let encrypted =
        r#"StreamDriver="ossl" StreamDriverMode="1" StreamDriverAuthMode="x509/certvalid""#;
    let counted = r#"TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#;
    for (settings, options) in [("", ""), ("", counted), (TLS, &format!("{counted} {encrypted}"))] {
        let mut source = Listening::start(&format!("type=syslogtcp;{settings}"));
        let (home, port) = (source.scratch.path("").display().to_string(), source.port);
        source.scratch.write("input", String::from_iter((1..=5000).map(|n| format!("line {n}\n"))));
        source.scratch.write(
            "rsyslog.conf",
            format!(
                r#"global(workDirectory="{home}" DefaultNetstreamDriverCAFile="{STORES}/ca.pem")
                   module(load="imfile")
                   input(type="imfile" file="{home}/input" tag="app:" ruleset="on")
                   ruleset(name="on") {{ action(type="omfwd" target="127.0.0.1" port="{port}" protocol="tcp" {options}) }}"#
            ),
        );
        let mut rsyslog = Command::new("/usr/sbin/rsyslogd");
        rsyslog.args(["-n", "-iNONE", "-f"]).arg(source.scratch.path("rsyslog.conf"));
        let _rsyslog = Process::start(rsyslog);
        let lines = source.lines_through("line 5000");
        assert_eq!(lines.len(), 5000);
        for (line, number) in lines.iter().zip(1..) {
            assert!(
                line.ends_with(&format!(" line {number}")) && line.contains("timestamp="),
                "{line}"
            );
        }
    }
}

/// An `append` whose event has a field that Flume's lacks. Gives the status.
fn append(
    out: &mut dyn TOutputProtocol,
    input: &mut dyn TInputProtocol,
    body: &str,
) -> thrift::Result<i32> {
    let (field, anonymous) =
        (|of, id| TFieldIdentifier::new("", of, id), TStructIdentifier::new(""));
    out.write_message_begin(&TMessageIdentifier::new("append", TMessageType::Call, 300))?;
    out.write_struct_begin(&anonymous)?;
    out.write_field_begin(&field(TType::Struct, 1))?;
    out.write_struct_begin(&anonymous)?;
    out.write_field_begin(&field(TType::List, 99))?;
    out.write_list_begin(&TListIdentifier::new(TType::Double, 1))?;
    out.write_double(0.5)?;
    out.write_field_begin(&field(TType::String, 2))?;
    out.write_bytes(body.as_bytes())?;
    out.write_field_begin(&field(TType::Bool, 3))?;
    out.write_bool(true)?;
    out.write_field_begin(&field(TType::Map, 1))?;
    out.write_map_begin(&TMapIdentifier::new(TType::String, TType::String, 1))?;
    ["k", "é"].into_iter().try_for_each(|text| out.write_string(text))?;
    (0..2).try_for_each(|_| out.write_field_stop().and_then(|()| out.write_struct_end()))?;
    out.flush()?;
    assert_eq!(
        input.read_message_begin()?,
        TMessageIdentifier::new("append", TMessageType::Reply, 300)
    );
    input.read_struct_begin()?;
    assert_eq!(input.read_field_begin()?.id, Some(0));
    input.read_i32()
}

#[test]
fn apaches_thrift_library_is_answered_in_each_protocol() {
    let mut source = Listening::start("type=thrift");
    for protocol in ["compact", "strict", "old"] {
        let stream = TcpStream::connect(("127.0.0.1", source.port)).unwrap();
        let (out, input) =
            (TFramedWriteTransport::new(&stream), TFramedReadTransport::new(&stream));
        let status = match protocol {
            "compact" => append(
                &mut TCompactOutputProtocol::new(out),
                &mut TCompactInputProtocol::new(input),
                protocol,
            ),
            _ => {
                let mut out = TBinaryOutputProtocol::new(out, protocol == "strict");
                append(&mut out, &mut TBinaryInputProtocol::new(input, true), protocol)
            }
        };
        assert_eq!(status.unwrap(), 0);
    }
    assert_eq!(source.lines_through("old"), ["{k=é} compact", "{k=é} strict", "{k=é} old"]);
}
