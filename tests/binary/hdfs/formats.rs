//! Java's readers on every format and codec, in files that were closed and in recovered ones.

use std::fs;

use super::run::is_unfinished;
use crate::support::lines::line;
use crate::support::{Hadoop, Process, Scratch};

const CODECS: [&str; 8] = ["gzip", "bzip2", "deflate", "snappy", "lz4", "zstandard", "lzo", "lzop"];
const AVRO_CODECS: [&str; 6] = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"];

fn formats() -> Vec<String> {
    let mut formats = vec![
        "hdfs.fileType = DataStream".to_owned(),
        "hdfs.writeFormat = Text".into(),
        "hdfs.writeFormat = Writable".into(),
    ];
    for codec in CODECS {
        formats.push(format!("hdfs.fileType = CompressedStream; hdfs.codeC = {codec}"));
        formats.push(format!(
            "hdfs.fileType = SequenceFile; hdfs.writeFormat = Text; hdfs.codeC = {codec}"
        ));
    }
    let avro = "hdfs.fileType = DataStream; serializer = avro_event; serializer.compressionCodec";
    formats.extend(AVRO_CODECS.map(|codec| format!("{avro} = {codec}")));
    formats.retain(|it| cfg!(feature = "zstd") || !it.ends_with("zstandard"));
    formats.retain(|it| cfg!(feature = "xz") || !it.ends_with("xz"));
    formats
}

/// One source, and a channel and a sink for each format.
fn conf(formats: &[String]) -> String {
    let list = |letter| String::from_iter((0..formats.len()).map(|n| format!(" {letter}{n}")));
    let mut conf = format!(
        "a1.sources = r\na1.channels = {0}\na1.sinks = {1}\na1.sources.r.channels = {0}
         a1.sources.r.type = TAILDIR\na1.sources.r.positionFile = position.json
         a1.sources.r.filegroups = g\na1.sources.r.filegroups.g = logs/app.log\n",
        list('c'),
        list('k'),
    );
    for (n, format) in formats.iter().enumerate() {
        let channel = format!("type = file; dataDirs = c{n}; checkpointDir = p{n}");
        conf.extend(channel.split("; ").map(|it| format!("a1.channels.c{n}.{it}\n")));
        let sink = format!(
            "type = hdfs; channel = c{n}; hdfs.path = /formats/{n}; hdfs.retryInterval = 1; \
             hdfs.rollInterval = 0; hdfs.rollSize = 0; hdfs.rollCount = 2000; {format}"
        );
        conf.extend(sink.split("; ").map(|it| format!("a1.sinks.k{n}.{it}\n")));
    }
    conf
}

fn start(scratch: &Scratch, hadoop: &Hadoop, conf: &str) -> Process {
    scratch.write("agent.conf", conf);
    let mut command = scratch.command(&["agent", "-n", "a1", "-f", "agent.conf"]);
    command.env("HADOOP_CONF_DIR", hadoop.path("site"));
    Process::start(command)
}

fn copy_folder(from: &std::path::Path, to: &std::path::Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten().filter(|it| it.path().is_file()) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
#[ignore = "needs Hadoop"]
fn every_format_is_read_back() {
    let (hadoop, scratch, formats) = (Hadoop::shared(), Scratch::new(), formats());
    let text = |lines: u64| String::from_iter((0..lines).map(|number| line("app", number)));
    let conf = conf(&formats);
    let wait_for = |agent: &mut Process, finished: usize, open: usize| {
        agent.wait_until("the files are there", |_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let files = hadoop.list("/formats");
            let in_use = files.keys().filter(|it| it.ends_with(".tmp")).count();
            let done = files.keys().filter(|it| !is_unfinished(it)).count();
            [done, in_use, files.len()]
                == [finished, open, finished + open].map(|it| it * formats.len())
        });
    };
    let append = |lines: std::ops::Range<u64>| {
        let file = fs::File::options().append(true).open(scratch.path("logs/app.log"));
        let more = String::from_iter(lines.map(|number| line("app", number)));
        std::io::Write::write_all(&mut file.unwrap(), more.as_bytes()).unwrap();
    };
    let is_drained = || {
        let report = scratch.command(&["fsck", "-n", "a1", "-f", "agent.conf"]).output().unwrap();
        String::from_utf8(report.stdout).unwrap().matches(" 0 events").count() == formats.len()
    };

    // The first file of each is closed by its writer. The second is open at the kill.
    scratch.write("logs/app.log", text(2100));
    let mut agent = start(&scratch, &hadoop, &conf);
    wait_for(&mut agent, 1, 1);
    agent.wait_until("all is acknowledged", |_| is_drained());
    let all = |letter| (0..formats.len()).map(move |n| format!("{letter}{n}"));
    all('c').for_each(|it| copy_folder(&scratch.path(&it), &scratch.path(it + ".old")));

    // Putting the older logs back makes the last group one that was written but not acknowledged.
    let before = hadoop.list("/formats");
    append(2100..2200);
    agent.wait_until("each file has grown", |_| {
        let now = hadoop.list("/formats");
        before.iter().filter(|(path, _)| is_unfinished(path)).all(|(path, len)| now[path] > *len)
    });
    agent.kill();
    all('c').for_each(|it| copy_folder(&scratch.path(format!("{it}.old")), &scratch.path(it)));
    all('p').for_each(|it| fs::remove_dir_all(scratch.path(it)).unwrap());
    let _ = fs::remove_file(scratch.path("position.json"));

    let mut agent = start(&scratch, &hadoop, &conf);
    wait_for(&mut agent, 2, 1);
    agent.wait_until("all is acknowledged", |_| is_drained());
    agent.stop();
    for (n, format) in formats.iter().enumerate() {
        let files = hadoop.list(&format!("/formats/{n}"));
        let read = Vec::from_iter(files.keys().flat_map(|path| hadoop.read(path)));
        assert!(files.len() == 3 && read == text(2200).as_bytes(), "{format}: {files:?}");
    }
}

#[test]
#[ignore = "needs Hadoop"]
fn bodies_are_written_under_a_schema_from_hdfs() {
    let (hadoop, scratch) = (Hadoop::shared(), Scratch::new());
    scratch.write("word.avsc", r#""string""#);
    hadoop.ask(&format!("write /word.avsc {}", scratch.path("word.avsc").display()));
    // A string's length comes first, doubled.
    scratch.write("logs/app.log", "\x06one\nno datum\n\x08four\n");
    let format = "hdfs.fileType = DataStream; hdfs.path = /bodies; hdfs.rollCount = 2; \
                  serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder; \
                  serializer.schemaURL = hdfs://myha01/word.avsc";
    let mut agent = start(&scratch, &hadoop, &conf(&[format.into()]));
    let finished = || hadoop.list("/bodies").into_keys().find(|path| !is_unfinished(path));
    agent.wait_until("a file is finished", |_| finished().is_some());
    agent.stop();
    assert_eq!(hadoop.read(&finished().unwrap()), b"one\nfour\n");
    let letters = scratch.command(&["dead-letters", "export", "--raw", "c0"]).output().unwrap();
    assert_eq!(letters.stdout, b"no datum\n");
}
