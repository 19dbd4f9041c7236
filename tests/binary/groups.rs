//! An edge agent with two collectors, from the files of `conf/`. `FLUMERS_KILLS` sets the number
//! of kills.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::lines::{Audit, Auditor, LogWriter, bytes_in, line, rolled_files};
use crate::support::{Process, Scratch, count_from_env, free_port, wait_until};

const FAILOVER: &str = include_str!("../../conf/failover.conf");
const LOAD_BALANCE: &str = include_str!("../../conf/load-balance.conf");
/// The agents' folders.
const FOLDERS: [&str; 3] = ["one", "two", "edge"];
const EDGE: usize = 2;

struct Site {
    scratch: Scratch,
    conf: String,
    ports: [u16; 2],
    log: LogWriter,
    lines: u64,
    agents: Vec<Process>,
    /// What the agents that were replaced had logged.
    history: String,
}

impl Site {
    /// Starts the example on free ports, with segments and checkpoints that kills can land in.
    fn start(example: &str) -> Site {
        let (scratch, ports) = (Scratch::new(), [free_port(), free_port()]);
        let mut conf = example.replace("= 4141\n", &format!("= {}\n", ports[0]));
        conf = conf.replace("= 4142\n", &format!("= {}\n", ports[1]));
        for key in
            ["maxFileSize=1048576", "minimumRequiredSpace=1048576", "checkpointInterval=1000"]
        {
            conf += &format!("edge.channels.disk.{key}\ncollector.channels.disk.{key}\n");
        }
        scratch.write("agents.conf", &conf);
        let log = LogWriter::create(&scratch.path("edge/logs"), "app").unwrap();
        let (agents, history) = Default::default();
        let mut site = Site { scratch, conf, ports, log, lines: 0, agents, history };
        for (agent, sign) in ["listening on", "listening on", "started"].into_iter().enumerate() {
            site.agents.push(site.launch(agent));
            site.agents[agent].wait_for_log(sign);
        }
        site
    }

    fn launch(&self, agent: usize) -> Process {
        let mut command = self.scratch.command(&["agent", "-f", "../agents.conf", "-n"]);
        match self.ports.get(agent) {
            Some(port) => command.args(["collector", &format!("-Dport={port}")]),
            None => command.arg("edge"),
        };
        let folder = self.scratch.path(FOLDERS[agent]);
        fs::create_dir_all(folder.join("out")).unwrap();
        command.current_dir(folder);
        Process::start(command)
    }

    fn ensure_running(&mut self, agent: usize) {
        self.history += &self.agents[agent].stderr();
        self.agents[agent] = self.launch(agent);
    }

    fn edit(&mut self, change: impl FnOnce(&str) -> String) {
        self.conf = change(&self.conf);
        self.scratch.write("agents.conf", &self.conf);
    }

    fn append(&mut self, lines: u64) {
        self.log.append(lines).unwrap();
        self.lines += lines;
    }

    fn bytes_at(&self, collector: usize) -> u64 {
        bytes_in(&self.scratch.path(FOLDERS[collector]).join("out"))
    }

    fn output_of(&self, collector: usize) -> String {
        let files = rolled_files(&self.scratch.path(FOLDERS[collector]).join("out")).unwrap();
        files.into_iter().flat_map(File::open).flat_map(std::io::read_to_string).collect()
    }

    /// Writes a line, and says which collector it reaches.
    fn probe(&mut self) -> usize {
        self.append(1);
        let (last, mut found) = (line("app", self.lines - 1), None);
        wait_until("the line arrives", || {
            found = (0..2).find(|&collector| self.output_of(collector).contains(&last));
            found.is_some()
        });
        found.unwrap()
    }

    /// Writes lines until a collector gets more.
    fn feed(&mut self, collectors: &[usize]) {
        let bytes = |site: &Site| collectors.iter().map(|&it| site.bytes_at(it)).sum::<u64>();
        let before = bytes(self);
        wait_until("a collector gets lines", || {
            self.append(1);
            bytes(self) > before
        });
    }

    /// Kills the first collector of a failover group while it owes a reply for one new line.
    /// If `is_stored`, the line is in its channel; otherwise it never saw it.
    fn strand_a_line(&mut self, is_stored: bool) {
        assert_eq!(self.probe(), 0);
        self.agents[0].signal(Signal::STOP);
        self.append(1);
        wait_until("the edge has sent the line", || unread_bytes(self.ports[0]) > 0);
        if is_stored {
            self.agents[EDGE].signal(Signal::STOP);
            self.agents[0].signal(Signal::CONT);
            wait_until("it is stored", || self.output_of(0).contains(&line("app", self.lines - 1)));
            self.agents[EDGE].kill();
        }
        self.agents[0].kill();
        if is_stored {
            self.ensure_running(EDGE);
        }
        self.agents[EDGE].wait_for_log("events wait to learn if it has them");
    }

    fn audit(&self) -> Audit {
        let mut auditor = Auditor::new("app", self.lines);
        (0..2).for_each(|collector| auditor.read(self.output_of(collector).as_bytes()).unwrap());
        // Two collectors have no order between them.
        Audit { out_of_order: 0, ..auditor.finish() }
    }

    /// Waits for every line, stops the agents, and gives all that they logged.
    #[track_caller]
    fn finish_exactly(&mut self) -> String {
        self.stop_once_all_is_there();
        // A collector that was just revived may have cut lines, and not yet written them again.
        if self.audit().lost > 0 {
            self.agents = Vec::from_iter((0..FOLDERS.len()).map(|agent| self.launch(agent)));
            self.stop_once_all_is_there();
        }
        assert!(self.audit().is_exact(), "{}", self.audit());
        std::mem::take(&mut self.history)
    }

    #[track_caller]
    fn stop_once_all_is_there(&mut self) {
        wait_until("every line has arrived", || {
            self.bytes_at(0) + self.bytes_at(1) >= self.log.bytes() && self.audit().lost == 0
        });
        for agent in self.agents.iter_mut().rev() {
            agent.wait_for_log("started");
            agent.stop();
            self.history += &agent.stderr();
        }
    }
}

/// What waits in the sockets that were accepted on `port`.
fn unread_bytes(port: u16) -> u64 {
    let (table, local) = (fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{port:04X}"));
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let queues = rows.filter(|row| row[1].ends_with(&local)).map(|row| row[4]);
    queues.map(|queue| u64::from_str_radix(&queue[9..], 16).unwrap()).sum()
}

#[test]
fn failover_uses_the_standby_only_while_the_preferred_collector_is_down() {
    let mut site = Site::start(FAILOVER);
    assert_eq!([site.probe(), site.probe(), site.probe()], [0, 0, 0]);
    site.agents[0].stop();
    site.feed(&[1]);
    site.agents[EDGE].wait_for_log("sink `two` takes over from `one`");
    site.ensure_running(0);
    wait_until("the preferred collector is back", || site.probe() == 0);
    site.agents[EDGE].wait_for_log("sink `one` is back");
    assert_eq!([site.probe(), site.probe(), site.probe()], [0, 0, 0]);
    site.finish_exactly();
}

#[test]
fn load_balancing_uses_both_collectors_and_whichever_is_left() {
    for selector in ["round_robin", "random"] {
        let mut site = Site::start(&LOAD_BALANCE.replace("round_robin", selector));
        for (down, up) in [(0, 1), (1, 0)] {
            site.feed(&[down]);
            site.agents[down].kill();
            site.feed(&[up]);
            site.ensure_running(down);
        }
        site.finish_exactly();
    }
}

#[test]
fn sinks_without_a_group_share_their_channel() {
    let ungrouped = FAILOVER.lines().filter(|line| !line.contains("sinkgroups"));
    let mut site = Site::start(&ungrouped.map(|line| format!("{line}\n")).collect::<String>());
    site.feed(&[0]);
    site.feed(&[1]);
    site.agents[0].kill();
    site.feed(&[1]);
    site.ensure_running(0);
    site.finish_exactly();
}

#[test]
fn only_the_pinned_events_wait_for_a_dead_collector() {
    let mut site = Site::start(FAILOVER);
    site.strand_a_line(false);
    assert_eq!([site.probe(), site.probe()], [1, 1]);
    site.agents[EDGE].kill();
    site.ensure_running(EDGE);
    assert_eq!(site.probe(), 1);
    assert_eq!(site.audit().lost, 1);
    site.ensure_running(0);
    assert!(!site.finish_exactly().contains("may arrive twice"));
}

#[test]
fn a_renamed_sink_still_asks_its_collector() {
    let mut site = Site::start(FAILOVER);
    site.strand_a_line(true);
    site.edit(|conf| conf.replace(".one", ".first").replace("= one two", "= first two"));
    site.agents[EDGE].wait_for_log("added sink `first`");
    assert_eq!(site.probe(), 1);
    site.ensure_running(0);
    site.agents[EDGE].wait_for_log("finished the work of the removed sink `one`");
    site.feed(&[0]);
    assert!(!site.finish_exactly().contains("may arrive twice"));
}

#[test]
fn the_events_pinned_to_a_removed_sink_are_released_and_counted() {
    for is_reloaded in [true, false] {
        let mut site = Site::start(FAILOVER);
        site.strand_a_line(false);
        if !is_reloaded {
            site.agents[EDGE].kill();
        }
        site.edit(|conf| conf.replace("= one two", "= two"));
        if !is_reloaded {
            site.ensure_running(EDGE);
        }
        site.agents[EDGE].wait_for_log("may arrive twice: their destination has left");
        site.ensure_running(0);
        site.finish_exactly();
        let mut config = flumers::FileConfig::new(site.scratch.path("edge/state"));
        config.minimum_required_space = 1 << 20;
        let stats = flumers::Channel::open(&config).unwrap().stats();
        assert!(stats.pinned == 0 && stats.possible_duplicates >= 1, "{stats:?}");
    }
}

fn survives_kills(example: &str) {
    let mut site = Site::start(example);
    let mut random = fastrand::Rng::with_seed(count_from_env("FLUMERS_SEED", 1));
    let kills = count_from_env("FLUMERS_KILLS", 10);
    let mut stream = |site: &mut Site| {
        let end = Instant::now() + Duration::from_micros(random.u64(..150_000));
        while Instant::now() < end {
            site.append(random.u64(1..40));
            thread::sleep(Duration::from_millis(1));
        }
        random.fork()
    };
    for _ in 0..kills {
        let mut random = stream(&mut site);
        let victim = random.usize(..FOLDERS.len());
        site.agents[victim].kill();
        stream(&mut site);
        site.ensure_running(victim);
        // Most kills find events flowing, often to a collector that is back. Others find a recovery.
        match random.u32(..5) {
            0 => {}
            1 | 2 => site.feed(&[0]),
            _ => site.feed(&[0, 1]),
        }
    }
    let log = site.finish_exactly();
    assert!(!log.contains("may arrive twice"), "{log}");
    let (doubts, shares) =
        (log.matches("were in doubt").count(), [0, 1].map(|it| site.bytes_at(it)));
    println!("{kills} kills, {doubts} doubts settled, {shares:?} bytes: {}", site.audit());
}

#[test]
fn kills_behind_failover_lose_and_repeat_nothing() {
    survives_kills(FAILOVER);
}

#[test]
fn kills_behind_load_balancing_lose_and_repeat_nothing() {
    survives_kills(LOAD_BALANCE);
}
