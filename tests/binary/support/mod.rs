//! What the tests of the binary share.

mod flume;
#[cfg(feature = "hdfs")]
mod hadoop;
mod image;
mod job;
#[path = "../../../src/crashtest/live/lines.rs"]
pub mod lines;
mod peer;
mod process;
mod scratch;

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use flume::Flume;
#[cfg(feature = "hdfs")]
pub use hadoop::Hadoop;
pub use image::{FileSystem, Image, PowerCut};
pub use job::Job;
pub use peer::JavaPeer;
pub use process::Process;
pub use scratch::Scratch;

/// How long anything may take on a loaded machine before a test gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition`, and says whether it came true in time.
pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "timed out waiting until {what}");
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A count that an environment variable can raise for a long run.
pub fn count_from_env(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |count| count.parse().expect(variable))
}
