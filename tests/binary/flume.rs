//! flumers beside Apache Flume.

use std::fs;

use crate::support::lines::LogWriter;
use crate::support::{Flume, Scratch};

const MAIN_JOB: &str = include_str!("../../conf/taildir-to-files.conf");

#[test]
#[ignore = "needs Java and Maven"]
fn flume_runs_the_main_jobs_file_with_the_same_result() {
    let flume = Flume::fetch();
    for is_java in [true, false] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        fs::create_dir(&out).unwrap();
        let mut log = LogWriter::create(&scratch.path("logs"), "app").unwrap();
        log.append(1_000).unwrap();
        let mut agent = match is_java {
            true => flume.start_agent(&scratch, MAIN_JOB),
            false => scratch.start_agent(MAIN_JOB),
        };
        agent.wait_until("it has delivered all", |_| log.has_reached(&out));
        Flume::stop(&mut agent);
        let audit = log.audit(&out).unwrap();
        assert!(audit.is_exact(), "{audit}");
    }
}
