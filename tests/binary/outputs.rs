//! The local files of `file_roll` and `hdfs`: their modes, their size, and other programs.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::{Process, Scratch, keys};

const FILE_ROLL: &str = "type = file_roll;sink.directory = out/a;sink.rollInterval = 0";
const HDFS: &str = "type = hdfs;hdfs.path = file:out/a;hdfs.fileType = DataStream;\
                    hdfs.rollInterval = 0;hdfs.rollSize = 0;hdfs.rollCount = 0";
const GZIP: &str = "hdfs.fileType = CompressedStream;hdfs.codeC = gzip";
const IN_FILES: &str = "type = file;dataDirs = data;checkpointDir = checkpoint";

/// From `app.log` to one sink.
fn conf(channel: &str, sink: &str) -> String {
    let source = "type = TAILDIR;filegroups = g;filegroups.g = app.log;positionFile = position.json;channels = c";
    [
        "a1.sources = r\na1.channels = c\na1.sinks = k\na1.sinks.k.channel = c\n".into(),
        keys("a1.sources.r.", source),
        keys("a1.channels.c.", channel),
        keys("a1.sinks.k.", sink),
    ]
    .concat()
}

fn log(scratch: &Scratch, text: &str) {
    let file = fs::File::options().append(true).create(true).open(scratch.path("app.log"));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

fn files(scratch: &Scratch) -> Vec<PathBuf> {
    let entries = fs::read_dir(scratch.path("out/a")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn bytes(scratch: &Scratch) -> Vec<u8> {
    files(scratch).iter().flat_map(fs::read).flatten().collect()
}

/// Logs each line once the one before has arrived.
fn trickle(scratch: &Scratch, agent: &mut Process, lines: impl IntoIterator<Item = String>) {
    for line in lines {
        let before = bytes(scratch).len();
        log(scratch, &line);
        agent.wait_until("the line arrives", |_| bytes(scratch).len() > before);
    }
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn files_and_folders_are_closed_to_others_unless_a_key_opens_them() {
    let avro = "sink.serializer = avro_event;sink.serializer.compressionCodec = deflate";
    for (sink, key) in [(format!("{FILE_ROLL};{avro}"), "sink"), (format!("{HDFS};{GZIP}"), "hdfs")]
    {
        for (umask, mode, expected) in [
            ("000", "", [0o640, 0o750]),
            ("077", "", [0o600, 0o700]),
            ("077", "0664", [0o664, 0o775]),
        ] {
            let (scratch, setting) = (Scratch::new(), format!("{key}.fileMode = {mode}"));
            let sink = if mode.is_empty() { sink.clone() } else { format!("{sink};{setting}") };
            scratch.write("agent.conf", conf(IN_FILES, &sink));
            let flumers = scratch.command(&[]);
            let mut command = Command::new("sh");
            command.arg("-c").arg(format!("umask {umask}; exec \"$0\" agent -n a1 -f agent.conf"));
            command.arg(flumers.get_program()).current_dir(scratch.path(""));
            command.envs(flumers.get_envs().filter_map(|(name, value)| Some((name, value?))));
            let mut agent = Process::start(command);
            trickle(&scratch, &mut agent, ["a\n".into(), "b\n".into()]);
            let open_len = bytes(&scratch).len();
            let modes = || {
                [files(&scratch)[0].clone(), scratch.path("out/a"), scratch.path("out")]
                    .map(|it| mode_of(&it))
            };
            assert_eq!(modes(), [expected[0], expected[1], expected[1]], "{sink}");
            agent.stop();
            assert!(bytes(&scratch).len() < open_len, "{sink}: it was not repacked");
            assert_eq!(modes(), [expected[0], expected[1], expected[1]], "{sink}");
        }
    }
}

#[test]
fn a_trickle_through_a_small_memory_channel_is_compressed_by_a_drain() {
    let scratch = Scratch::new();
    let lines =
        Vec::from_iter((0..40).map(|it| format!("INFO request {it} was served from the cache\n")));
    let mut agent = scratch.start_agent(&conf("type = memory", &format!("{HDFS};{GZIP}")));
    trickle(&scratch, &mut agent, lines.clone());
    assert!(scratch.command(&["drain", "-n", "a1"]).output().unwrap().status.success());
    let [file] = &files(&scratch)[..] else { panic!("{:?}", files(&scratch)) };
    let stored = fs::read(file).unwrap();
    let text = std::io::read_to_string(flate2::bufread::GzDecoder::new(&stored[..])).unwrap();
    assert_eq!((text, file.extension().unwrap()), (lines.concat(), "gz".as_ref()));
    assert!(stored.len() < lines.concat().len() / 5, "{} bytes", stored.len());
}

#[test]
fn a_thousand_open_gzip_files_take_little_memory() {
    let scratch = Scratch::new();
    let extractor = "interceptors = i;interceptors.i.type = regex_extractor;interceptors.i.regex = (.+);\
                     interceptors.i.serializers = s;interceptors.i.serializers.s.name = k";
    let sink = format!("{HDFS};{GZIP};hdfs.filePrefix = %{{k}}");
    log(&scratch, &String::from_iter((0..1000).map(|bucket| format!("{bucket}\n"))));
    let mut agent =
        scratch.start_agent(&(conf("type = memory", &sink) + &*keys("a1.sources.r.", extractor)));
    agent.wait_until("each has a file", |_| files(&scratch).len() == 1000);
    let status = fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kib < 100 << 10, "{kib} KiB");
}

#[test]
fn a_sink_that_keeps_failing_still_repacks_and_finishes_its_old_file() {
    let (scratch, conf) = (Scratch::new(), conf(IN_FILES, &format!("{HDFS};{GZIP}")));
    let mut agent = scratch.start_agent(&conf);
    trickle(&scratch, &mut agent, ["a\n".into(), "b\n".into(), "c\n".into()]);
    agent.kill();
    scratch.write("in-the-way", "");
    log(&scratch, "d\n");
    let blocked = conf.replace("file:out/a", "file:in-the-way/a");
    let mut agent = scratch.start_agent(&blocked);
    agent.wait_for_log("in-the-way");
    agent.wait_until(
        "it is finished",
        |_| matches!(&files(&scratch)[..], [file] if file.extension() == Some("gz".as_ref())),
    );
    let text = std::io::read_to_string(flate2::bufread::GzDecoder::new(&bytes(&scratch)[..]));
    assert!(text.unwrap().starts_with("a\nb\n"));
}

#[test]
fn a_line_that_was_added_while_the_agent_was_down_is_kept() {
    for sink in [FILE_ROLL, HDFS] {
        let (scratch, conf) = (Scratch::new(), conf(IN_FILES, sink));
        let mut agent = scratch.start_agent(&conf);
        // The second line arrives only after the first has been acknowledged.
        trickle(&scratch, &mut agent, ["a\n".into(), "b\n".into()]);
        agent.kill();
        let mut file = fs::File::options().append(true).open(&files(&scratch)[0]).unwrap();
        file.write_all(b"theirs\n").unwrap();
        let mut agent = scratch.start_agent(&conf);
        agent.wait_for_log("was moved or changed");
        agent.stop();
        let texts = Vec::from_iter(files(&scratch).iter().flat_map(fs::read_to_string));
        assert!(texts.contains(&"a\nb\ntheirs\n".into()), "{texts:?}");
    }
}

#[test]
fn a_schema_url_that_leads_to_a_pipe_or_a_device_is_a_dead_letter() {
    let scratch = Scratch::new();
    mknodat(CWD, scratch.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let sink =
        format!("{HDFS};serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder");
    let extractor = "interceptors = i;interceptors.i.type = regex_extractor;interceptors.i.regex = (file:.*);\
                     interceptors.i.serializers = s;interceptors.i.serializers.s.name = flume.avro.schema.url";
    let mut agent =
        scratch.start_agent(&(conf(IN_FILES, &sink) + &*keys("a1.sources.r.", extractor)));
    log(&scratch, &format!("file:pipe\nfile:/dev/zero\nfile:.\nfile:{}\n", "x".repeat(5000)));
    let letters =
        || scratch.command(&["dead-letters", "export", "--raw", "data"]).output().unwrap().stdout;
    agent.wait_until("all are dead letters", |_| letters().split(|it| *it == b'\n').count() > 4);
    agent.stop();
    assert!(!agent.stderr().contains("ERROR"), "{}", agent.stderr());
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_on_an_open_file_makes_no_hole_and_no_uncounted_repeat() {
    for (sink, mode) in [FILE_ROLL, HDFS]
        .into_iter()
        .flat_map(|sink| ["copytruncate", "create", "nocreate\ncompress"].map(|it| (sink, it)))
    {
        let scratch = Scratch::new();
        let patterns = format!("{0}/*-? {0}/*.tmp", scratch.path("out/a").display());
        scratch.write(
            "rotate.conf",
            format!("{patterns} {{\nrotate 99\nmissingok\nnotifempty\n{mode}\n}}\n"),
        );
        let text = || {
            let read = |path: &PathBuf| match (fs::read(path), path.extension()) {
                (Ok(it), Some(end)) if end == "gz" => {
                    std::io::read_to_string(flate2::bufread::GzDecoder::new(&it[..])).ok()
                }
                (found, _) => String::from_utf8(found.ok()?).ok(),
            };
            String::from_iter(files(&scratch).iter().flat_map(read))
        };
        let rotate = || {
            let mut command = Command::new("/usr/sbin/logrotate");
            command.args(["-f", "-s", "status", "rotate.conf"]).current_dir(scratch.path(""));
            command.spawn().unwrap()
        };
        let (mut agent, mut written) = (scratch.start_agent(&conf(IN_FILES, sink)), 0);
        for _ in 0..8 {
            let mut rotation = rotate();
            // What is written between the copy and the truncation is in neither file.
            if mode == "copytruncate" {
                rotation.wait().unwrap();
            }
            for _ in 0..30 {
                log(&scratch, &format!("{written}\n"));
                written += 1;
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(rotation.wait().unwrap().success());
            agent.wait_until("all have arrived", |_| {
                BTreeSet::from_iter(text().lines()).len() >= written
            });
        }
        agent.stop();
        let (text, log) = (text(), agent.stderr());
        let numbers = Vec::from_iter(text.lines().map(|line| line.parse::<usize>().unwrap()));
        assert_eq!(BTreeSet::from_iter(numbers.iter().copied()), BTreeSet::from_iter(0..written));
        let heads = log.lines().filter_map(|line| line.split_once(" events will be sent again"));
        let counted: usize =
            heads.map(|(head, _)| head.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
        assert!(
            numbers.len() - written <= counted && log.contains("by another program"),
            "{mode}: {log}"
        );
    }
}
