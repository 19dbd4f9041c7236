//! A real Apache Flume 1.11 agent.

use std::process::Command;

use rustix::process::Signal;

use super::{JavaPeer, Process, Scratch};

/// Has the core components (avro, thrift, http, spooldir, file_roll and so on), TAILDIR, the file
/// channel, and the http and hdfs sinks. Its log is the process's stderr.
pub struct Flume(JavaPeer);

impl Flume {
    pub fn fetch() -> Flume {
        Flume(JavaPeer::fetch("flume"))
    }

    /// A JVM that works in `scratch` and has it as its home. Add a class to run.
    pub fn java(&self, scratch: &Scratch) -> Command {
        let mut java = self.0.quick_java();
        java.current_dir(scratch.path(""));
        java.arg("-Xmx256m").arg(format!("-Duser.home={}", scratch.path("").display()));
        java
    }

    /// Writes `flume.conf`, and starts its agent `a1`. Returns when Flume begins to start its
    /// sources, which is a moment before they listen.
    pub fn start_agent(&self, scratch: &Scratch, conf: &str) -> Process {
        scratch.write("flume.conf", conf);
        let mut java = self.java(scratch);
        java.arg("org.apache.flume.node.Application");
        java.args(["--name", "a1", "--conf-file", "flume.conf", "--no-reload-conf"]);
        let mut agent = Process::start(java);
        agent.wait_for_log(if conf.contains("a1.sources.") {
            "Starting Source"
        } else {
            "Starting Sink"
        });
        agent
    }

    /// Sends SIGTERM, and waits for the JVM, whose exit code then says nothing.
    pub fn stop(agent: &mut Process) {
        agent.signal(Signal::TERM);
        agent.wait_for_exit();
    }
}
