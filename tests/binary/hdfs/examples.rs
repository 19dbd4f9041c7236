//! The files of `conf/` that write to HDFS, unchanged but for a port.

use std::fs;
use std::io::Write;

use super::run::is_unfinished;
use crate::support::lines::line;
use crate::support::{Hadoop, Process, Scratch, free_port};

fn start(scratch: &Scratch, hadoop: &Hadoop, agent: &str) -> Process {
    let mut command = scratch.command(&["agent", "-n", agent, "-f", "agent.conf", "-c"]);
    command.arg(hadoop.path("site"));
    Process::start(command)
}

fn lines(stream: &str, numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| line(stream, number)).collect()
}

#[test]
#[ignore = "needs Hadoop"]
fn two_edges_with_three_labelled_commands_reach_a_folder_for_each_label_and_day() {
    const LABELS: [&str; 3] = ["access", "nginx", "web"];
    let hadoop = Hadoop::shared();
    let conf = include_str!("../../../conf/edges-to-hdfs.conf");
    let conf = conf.replace("4141", &free_port().to_string());
    let homes = [(); 3].map(|()| Scratch::new());
    homes.iter().for_each(|home| home.write("agent.conf", &conf));
    let streams = || (0..2).flat_map(|edge| LABELS.map(|it| (edge, it, format!("{it}{edge}"))));
    for (edge, label, stream) in streams() {
        homes[edge].write(format!("logs/{label}.log"), lines(&stream, 0..1));
    }
    let mut collector = start(&homes[2], &hadoop, "collector");
    let mut edges = [0, 1].map(|edge| start(&homes[edge], &hadoop, "edge"));

    // Open files can be read as far as they are synced.
    let arrived = |label: &str, stream: &str| {
        let files = hadoop.list(&format!("/source/logs/{label}")).into_keys();
        let text = files.filter(|it| !it.contains("/.")).flat_map(|path| hadoop.read(&path));
        let text = String::from_utf8(text.collect()).unwrap();
        String::from_iter(text.split_inclusive('\n').filter(|it| it.starts_with(stream)))
    };
    for (edge, label, stream) in streams() {
        // `tail` starts at the last ten lines, so more are added only once it is known to follow.
        collector.wait_until("a first line is there", |_| !arrived(label, &stream).is_empty());
        let log =
            fs::File::options().append(true).open(homes[edge].path(format!("logs/{label}.log")));
        log.unwrap().write_all(lines(&stream, 1..500).as_bytes()).unwrap();
    }
    let is_whole = || streams().all(|(_, label, it)| arrived(label, &it) == lines(&it, 0..500));
    collector.wait_until("every line is there", |_| is_whole());
    edges.iter_mut().for_each(Process::stop);
    collector.stop();
    assert!(is_whole());
    let named = regex::Regex::new(r"^/source/logs/\w+/20\d{6}/events\.\d{13}$").unwrap();
    assert!(hadoop.list("/source").keys().all(|path| named.is_match(path)));
}

#[test]
#[ignore = "needs Hadoop"]
fn spooled_files_arrive_gzipped_under_their_names() {
    let (hadoop, scratch) = (Hadoop::shared(), Scratch::new());
    scratch.write("agent.conf", include_str!("../../../conf/spooldir-to-hdfs.conf"));
    ["one", "two"].iter().for_each(|it| scratch.write(format!("spool/{it}"), lines(it, 0..3000)));
    let mut agent = start(&scratch, &hadoop, "a1");
    agent.wait_until("both are finished", |_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        hadoop.list("/spooled").keys().filter(|path| !is_unfinished(path)).count() == 2
    });
    agent.stop();
    for (path, name) in hadoop.list("/spooled").keys().zip(["one", "two"]) {
        assert!(path.starts_with(&format!("/spooled/{name}.")) && path.ends_with(".gz"));
        assert!(hadoop.read(path) == lines(name, 0..3000).as_bytes());
    }
}
