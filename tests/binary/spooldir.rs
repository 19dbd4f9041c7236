//! The spooldir example under `kill -9`. `FLUMERS_KILLS` sets the number of kills for each policy.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::lines::{LogWriter, bytes_in};
use crate::support::{Scratch, count_from_env};

const EXAMPLE: &str = include_str!("../../conf/spooldir-to-files.conf");
const BUSY: &str = "
a1.sources.spool.pollDelay = 20
a1.sources.spool.batchSize = 7
a1.channels.disk.maxFileSize = 1048576
a1.channels.disk.minimumRequiredSpace = 1048576
";

struct Spooler<'a> {
    scratch: &'a Scratch,
    log: LogWriter,
    files: usize,
    random: fastrand::Rng,
}

impl Spooler<'_> {
    /// Writes a file elsewhere, and moves it in. One in ten is long enough to be killed inside, and
    /// one in three is packed.
    fn add_file(&mut self) {
        let most = if self.random.u32(..10) == 0 { 3000 } else { 30 };
        self.log.append(self.random.u64(1..most)).unwrap();
        self.log.rotate().unwrap();
        self.files += 1;
        let written = self.scratch.path(format!("logs/app.log.{}", self.files));
        if self.random.u32(..3) == 0 {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(&fs::read(&written).unwrap()).unwrap();
            fs::write(&written, gzip.finish().unwrap()).unwrap();
        }
        fs::rename(written, self.scratch.path(format!("spool/{:08}", self.files))).unwrap();
    }
}

/// In the end `folder` must hold a completed name for each file, or else nothing.
fn survives_kills(policy: &str, folder: &str, keeps_names: bool) {
    let (scratch, conf) = (Scratch::new(), format!("{EXAMPLE}{BUSY}a1.sources.spool.{policy}"));
    let out = scratch.path("out");
    fs::create_dir(&out).unwrap();
    fs::create_dir(scratch.path("spool")).unwrap();
    let mut spooler = Spooler {
        scratch: &scratch,
        log: LogWriter::create(&scratch.path("logs"), "app").unwrap(),
        files: 0,
        random: fastrand::Rng::with_seed(count_from_env("FLUMERS_SEED", 1)),
    };
    let kills = count_from_env("FLUMERS_KILLS", 12);
    for _ in 0..kills {
        (0..5).for_each(|_| spooler.add_file());
        let (before, mut agent) = (bytes_in(&out), scratch.start_agent(&conf));
        if spooler.random.u32(..4) > 0 {
            agent.wait_until("it delivers", |_| bytes_in(&out) > before);
        }
        let longest = *spooler.random.choice(&[3_000, 30_000, 100_000]).unwrap();
        let end = Instant::now() + Duration::from_micros(spooler.random.u64(..longest));
        while Instant::now() < end {
            spooler.add_file();
            thread::sleep(Duration::from_millis(2));
        }
        agent.kill();
        assert!(!agent.stderr().contains("ERROR"), "{}", agent.stderr());
    }

    spooler.add_file();
    let mut agent = scratch.start_agent(&conf);
    agent.wait_until("it has delivered all", |_| spooler.log.has_reached(&out));
    agent.wait_until("every file is completed", |_| {
        let entries = fs::read_dir(scratch.path(folder)).into_iter().flatten().flatten();
        let names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        let done = names.iter().filter(|name| name.ends_with(".COMPLETED")).count();
        done == names.len() && done == if keeps_names { spooler.files } else { 0 }
    });
    agent.stop();
    let audit = spooler.log.audit(&out).unwrap();
    assert!(audit.is_exact(), "{audit}");
    println!("{policy}: {kills} kills, {} files, {audit}", spooler.files);
}

#[test]
fn renamed_files_arrive_once_through_kills() {
    survives_kills("trackingPolicy = rename", "spool", true);
}

#[test]
fn deleted_files_arrive_once_through_kills() {
    survives_kills("deletePolicy = immediate", "spool", false);
}

#[test]
fn marked_files_arrive_once_through_kills() {
    survives_kills("trackingPolicy = tracker_dir", "spool/.flumespool", true);
}

#[test]
fn a_file_waits_for_as_long_as_its_writer_has_it_open() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    fs::create_dir(&out).unwrap();
    fs::create_dir(scratch.path("spool")).unwrap();
    let mut file = fs::File::create(scratch.path("spool/upload")).unwrap();
    file.write_all(b"one\ntw").unwrap();
    let mut agent = scratch.start_agent(&format!("{EXAMPLE}{BUSY}"));
    agent.wait_for_log("still open for writing");
    file.write_all(b"o\n").unwrap();
    drop(file);
    agent.wait_until("it delivers", |_| bytes_in(&out) >= 8);
    agent.stop();
    let written = fs::read_dir(&out).unwrap().map(|it| fs::read(it.unwrap().path()).unwrap());
    assert_eq!(Vec::from_iter(written.flatten()), b"one\ntwo\n");
}
