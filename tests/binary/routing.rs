//! Interceptors, selectors and fan-out in a running agent. `FLUMERS_KILLS` sets the number of kills.

use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::lines::{Auditor, bytes_in, line, rolled_files};
use crate::support::{Flume, Process, Scratch, comes_true, count_from_env};

const EXAMPLE: &str = include_str!("../../conf/fan-out.conf");
const CHANNELS: [&str; 3] = ["all", "errors", "rest"];
const LEVELS: [&str; 3] = ["DEBUG", "ERROR", "INFO"];

/// The example's application, and what each of its folders should hold.
struct Application {
    scratch: Scratch,
    log: File,
    /// How many lines of each level it has written.
    lines: [u64; 3],
    expected: [String; 3],
    random: fastrand::Rng,
}

impl Application {
    fn new() -> Application {
        let scratch = Scratch::new();
        for folder in ["logs", "out/all", "out/errors", "out/rest"] {
            fs::create_dir_all(scratch.path(folder)).unwrap();
        }
        Application {
            log: File::create(scratch.path("logs/app.log")).unwrap(),
            scratch,
            lines: [0; 3],
            expected: Default::default(),
            random: fastrand::Rng::with_seed(count_from_env("FLUMERS_SEED", 1)),
        }
    }

    fn write(&mut self, levels: impl IntoIterator<Item = usize>) {
        let mut text = String::new();
        for level in levels {
            let line = line(LEVELS[level], self.lines[level]);
            self.lines[level] += 1;
            if level > 0 {
                [0, level].into_iter().for_each(|channel| self.expected[channel] += &line);
            }
            text += &line;
        }
        self.log.write_all(text.as_bytes()).unwrap();
    }

    /// Often of one level, so that some batches have nothing for a channel, or for any.
    fn write_up_to(&mut self, most: usize) {
        let (only, mut random) = (self.random.usize(..6), self.random.fork());
        let count = random.usize(1..most);
        self.write((0..count).map(|_| if only < 3 { only } else { random.usize(..3) }));
    }

    fn delivered_bytes(&self, channel: usize) -> usize {
        bytes_in(&self.scratch.path("out").join(CHANNELS[channel])) as usize
    }

    fn output(&self, channel: usize) -> String {
        let files = rolled_files(&self.scratch.path("out").join(CHANNELS[channel])).unwrap();
        files.iter().flat_map(fs::read_to_string).collect()
    }

    /// Writes a last line for each channel, and waits for it in these.
    fn flush(&mut self, agent: &mut Process, channels: &[usize]) {
        self.write([1, 2]);
        for &channel in channels {
            let last = self.expected[channel].split_inclusive('\n').next_back().unwrap();
            comes_true(|| {
                let may_be_whole = self.delivered_bytes(channel) >= self.expected[channel].len();
                !agent.is_running() || may_be_whole && self.output(channel).ends_with(last)
            });
        }
    }

    #[track_caller]
    fn assert_exact(&self, channel: usize) {
        let output = self.output(channel);
        for level in (1..3).filter(|&level| channel == 0 || channel == level) {
            let own = output.split_inclusive('\n').filter(|it| it.starts_with(LEVELS[level]));
            let mut auditor = Auditor::new(LEVELS[level], self.lines[level]);
            auditor.read(own.collect::<String>().as_bytes()).unwrap();
            println!("out/{}, {}: {}", CHANNELS[channel], LEVELS[level], auditor.finish());
        }
        assert!(output == self.expected[channel], "out/{} is not exact", CHANNELS[channel]);
    }

    /// The position that the source has exported.
    fn position(&self) -> Option<u64> {
        let text = fs::read(self.scratch.path("state/position.json")).ok()?;
        serde_json::from_slice::<Value>(&text).ok()?[0]["pos"].as_u64()
    }
}

/// The example, with frequent segments, checkpoints and rolls, so that kills land in them.
fn busy_example() -> String {
    let busy = CHANNELS.map(|name| {
        format!(
            "a1.channels.{name}.maxFileSize = 1048576
             a1.channels.{name}.checkpointInterval = 1000
             a1.channels.{name}.minimumRequiredSpace = 1048576
             a1.sinks.{name}.sink.rollInterval = 1\n"
        )
    });
    format!("{EXAMPLE}{}a1.sources.tail.writePosInterval = 20\n", busy.concat())
}

#[test]
fn three_channels_lose_and_repeat_nothing_through_kills() {
    let (mut app, conf) = (Application::new(), busy_example());
    let (kills, mut voids) = (count_from_env("FLUMERS_KILLS", 15), 0);
    for _ in 0..kills {
        let most = if app.random.u32(..4) == 0 { 10_000 } else { 50 };
        app.write_up_to(most);
        app.write([2]);
        let (before, mut agent) = (app.delivered_bytes(0), app.scratch.start_agent(&conf));
        // The other kills find a recovery.
        if app.random.u32(..4) > 0 {
            agent.wait_until("it delivers", |_| app.delivered_bytes(0) > before);
        }
        let longest = *app.random.choice(&[10_000, 40_000, 200_000]).unwrap();
        let end = Instant::now() + Duration::from_micros(app.random.u64(..longest));
        while Instant::now() < end {
            app.write_up_to(60);
            thread::sleep(Duration::from_millis(1));
        }
        agent.kill();
        let log = agent.stderr();
        assert!(!log.contains("ERROR") && !log.contains("twice"), "{log}");
        voids += u64::from(log.contains("did not reach all of"));
    }
    let mut agent = app.scratch.start_agent(&conf);
    app.flush(&mut agent, &[0, 1, 2]);
    agent.stop();
    println!("{kills} kills, of which {voids} left a batch in only some channels");
    (0..3).for_each(|channel| app.assert_exact(channel));
}

#[test]
fn lines_that_are_all_filtered_out_are_not_read_again() {
    let (mut app, conf) = (Application::new(), busy_example());
    app.write([0; 500]);
    let (end, mut agent) = (app.log.metadata().unwrap().len(), app.scratch.start_agent(&conf));
    agent.wait_until("its position is at the end", |_| app.position() == Some(end));
    agent.kill();

    // Now only the channels know, and whatever is read again gets through.
    fs::remove_file(app.scratch.path("state/position.json")).unwrap();
    let mut agent = app.scratch.start_agent(&conf.replace("= ^DEBUG", "= ^TRACE"));
    app.flush(&mut agent, &[0]);
    agent.stop();
    app.assert_exact(0);
}

#[test]
fn a_full_channel_repeats_nothing_in_the_others() {
    let mut app = Application::new();
    let conf = busy_example()
        + "a1.channels.errors.capacity = 100\na1.channels.errors.transactionCapacity = 100\n";
    app.write([1, 2].repeat(500));
    let mut agent = app.scratch.start_agent(&format!("{conf}a1.sinks = all rest"));
    agent.wait_until("the small channel is full", |_| app.output(0).lines().count() >= 200);
    // Long enough for several attempts. The result is the same after any number.
    thread::sleep(Duration::from_millis(500));
    agent.stop();
    assert_eq!(app.output(0).lines().count(), 200);

    let mut agent = app.scratch.start_agent(&conf);
    app.flush(&mut agent, &[0, 1, 2]);
    agent.stop();
    (0..3).for_each(|channel| app.assert_exact(channel));
}

#[test]
fn optional_channels_get_what_fits_and_hold_nothing_up() {
    let mut app = Application::new();
    let conf = busy_example()
        + "a1.channels = all errors rest stuck
           a1.channels.stuck.type = memory\na1.channels.stuck.keep-alive = 1000
           a1.sources.tail.channels = all errors rest stuck
           a1.sources.tail.selector.mapping.ERROR = all
           a1.sources.tail.selector.optional.ERROR = errors stuck\n";
    let mut agent = app.scratch.start_agent(&conf);
    for _ in 0..3 {
        app.write([1, 2].repeat(200));
        // The source falls idle each time, and must not keep its last batch from them.
        app.flush(&mut agent, &[0, 1, 2]);
        (0..3).for_each(|channel| app.assert_exact(channel));
    }
    agent.wait_for_log("drops events meant for an optional channel");
    agent.stop();
}

/// What Java answers for each line of these tables.
fn answers(scratch: &Scratch, tables: &[String]) -> Vec<Value> {
    let mut java = Flume::fetch().java(scratch);
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/flume/Answers.java");
    let output = java.args(["-Dfile.encoding=UTF-8", program]).args(tables).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    rows(&String::from_utf8(output.stdout).unwrap())
}

fn rows(table: &str) -> Vec<Value> {
    table.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs Java 17 and Maven"]
fn the_recorded_answers_are_those_of_real_flume() {
    let tables = ["routing", "joda", "java-regex"]
        .map(|name| format!("{}/tests/golden/{name}.jsonl", env!("CARGO_MANIFEST_DIR")));
    let recorded =
        rows(&tables.iter().map(|it| fs::read_to_string(it).unwrap()).collect::<String>());
    let answers = answers(&Scratch::new(), &tables);
    assert_eq!(answers.len(), recorded.len());
    answers.iter().zip(&recorded).for_each(|(answer, recorded)| assert_eq!(answer, recorded));
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_host_interceptor_names_this_machine_as_real_flume_does() {
    let scratch = Scratch::new();
    let settings = "interceptors = ip name\ninterceptors.ip.type = host\ninterceptors.name.type = host\n\
                    interceptors.name.useIP = false\ninterceptors.name.hostHeader = name";
    scratch.write("case", json!({"settings": settings, "events": [{"body": ""}]}).to_string());
    let answer = answers(&scratch, &["case".into()]).remove(0);

    let settings: String = settings.lines().map(|line| format!("a1.sources.r.{line}\n")).collect();
    let mut agent = scratch.start_agent(&format!(
        "a1.sources = r\na1.channels = c\na1.sinks = k\na1.channels.c.type = memory
         a1.sources.r.type = seq\na1.sources.r.totalEvents = 1\na1.sources.r.channels = c
         a1.sinks.k.type = logger\na1.sinks.k.channel = c\n{settings}"
    ));
    agent.wait_for_log("Event: {");
    agent.stop();
    let log = agent.stderr();
    for header in ["host", "name"] {
        let value = answer["java"]["a"][0][header].as_str().unwrap_or_default();
        let is_there = [',', '}'].iter().any(|end| log.contains(&format!("{header}={value}{end}")));
        // Where the machine's name has no address, Flume sets no header.
        assert!(is_there || value.is_empty(), "{header}={value}\n{log}");
    }
}
