//! The agents of one file of `conf/`, each in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::support::lines::{Audit, Auditor, LogWriter, bytes_in, line, rolled_files};
use crate::support::{Process, Scratch, comes_true, free_port};

pub const TWO_HOPS: &str = include_str!("../../../conf/two-hops.conf");

pub struct Layout {
    pub scratch: Scratch,
    pub conf: String,
    /// The collector's.
    pub port: u16,
}

/// An edge's application, and how many lines it has written.
pub struct Log {
    stream: String,
    writer: LogWriter,
    pub lines: u64,
}

impl Layout {
    /// Only the ports differ from the example's, since those may be taken.
    pub fn new(example: &str) -> Layout {
        let (scratch, port) = (Scratch::new(), free_port());
        let conf = example.replace("= 4141\n", &format!("= {port}\n"));
        let conf = conf.replace("= 4142\n", &format!("= {}\n", free_port()));
        fs::create_dir_all(scratch.path("collector/out")).unwrap();
        Layout { scratch, conf, port }
    }

    /// Starts an agent in `folder`, whose name is the agent's and perhaps a number.
    pub fn start(&self, folder: &str) -> Process {
        self.scratch.write(format!("{folder}/agent.conf"), &self.conf);
        self.run(folder, &["agent"])
    }

    /// Runs a command on the agent in `folder`.
    pub fn run(&self, folder: &str, args: &[&str]) -> Process {
        let agent = folder.trim_end_matches(char::is_numeric);
        let mut command = self.scratch.command(args);
        command.args(["-n", agent, "-f", "agent.conf"]).current_dir(self.scratch.path(folder));
        Process::start(command)
    }

    pub fn listening_collector(&self) -> Process {
        let mut collector = self.start("collector");
        collector.wait_for_log("listening on");
        collector
    }

    pub fn log_of(&self, folder: &str) -> Log {
        let writer = LogWriter::create(&self.scratch.path(folder).join("logs"), folder).unwrap();
        Log { stream: folder.into(), writer, lines: 0 }
    }

    pub fn delivered_bytes(&self) -> u64 {
        bytes_in(&self.out())
    }

    pub fn output(&self) -> String {
        let files = rolled_files(&self.out()).unwrap().into_iter().flat_map(File::open);
        files.flat_map(std::io::read_to_string).collect()
    }

    /// Writes one more line, and waits for it. That shows that every agent on its way has recovered.
    pub fn flush(&self, log: &mut Log) {
        log.append(1);
        let (last, mut size) = (line(&log.stream, log.lines - 1), 0);
        let has_arrived = comes_true(|| {
            let before = std::mem::replace(&mut size, self.delivered_bytes());
            size != before && self.output().contains(&last)
        });
        assert!(has_arrived, "{}: {}", log.stream, self.audit(log));
    }

    pub fn audit(&self, log: &Log) -> Audit {
        let (output, start) = (self.output(), format!("{} ", log.stream));
        let own: String =
            output.split_inclusive('\n').filter(|it| it.starts_with(&start)).collect();
        let mut auditor = Auditor::new(&log.stream, log.lines);
        auditor.read(own.as_bytes()).unwrap();
        auditor.finish()
    }

    fn out(&self) -> PathBuf {
        self.scratch.path("collector/out")
    }
}

impl Log {
    pub fn append(&mut self, lines: u64) {
        self.writer.append(lines).unwrap();
        self.lines += lines;
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes()
    }
}
