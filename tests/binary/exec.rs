//! The exec source, with real commands.

use std::fs;

use crate::support::lines::rolled_files;
use crate::support::{Process, Scratch, run, wait_until};

const AGENT: &str = "
a1.sources = r1\na1.channels = c1\na1.sinks = k1
a1.sources.r1.type = exec\na1.sources.r1.channels = c1\na1.channels.c1.type = memory
a1.sinks.k1.type = file_roll\na1.sinks.k1.sink.directory = out\na1.sinks.k1.channel = c1
";
const SHELL: &str = "shell = /bin/sh -c";
const NO_TIMEOUT: &str = "batchTimeout = 3600000";

fn conf(keys: &[&str]) -> String {
    keys.iter().fold(AGENT.to_owned(), |conf, key| conf + &*format!("a1.sources.r1.{key}\n"))
}

fn start(scratch: &Scratch, keys: &[&str]) -> Process {
    fs::create_dir_all(scratch.path("out")).unwrap();
    scratch.start_agent(&conf(keys))
}

fn output(scratch: &Scratch) -> String {
    rolled_files(&scratch.path("out")).unwrap().iter().flat_map(fs::read_to_string).collect()
}

#[test]
fn the_example_runs() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("out")).unwrap();
    let mut agent = scratch.start_agent(include_str!("../../conf/exec-to-files.conf"));
    agent.wait_until("it has run twice", |_| output(&scratch).matches("alive: ").count() >= 2);
    agent.stop();
    assert!(!agent.stderr().contains("WARN"), "{}", agent.stderr());
}

#[test]
fn without_a_shell_words_are_passed_as_they_stand() {
    let scratch = Scratch::new();
    let mut agent = start(&scratch, &["command = echo  $HOME | wc", NO_TIMEOUT]);
    agent.wait_until("it delivers", |_| output(&scratch) == "$HOME | wc\n");
    agent.wait_for_log("exited with status 0, and is not run again");
    agent.stop();
    assert!(agent.stderr().contains("set `shell = /bin/sh -c`"));
}

#[test]
fn a_failing_command_is_reported_and_run_again() {
    let scratch = Scratch::new();
    let command = "command = echo run >> runs; wc -l < runs; echo oops >&2; exit 3";
    let keys = [SHELL, command, "restart = true", "restartThrottle = 10", "logStdErr = true"];
    let mut agent = start(&scratch, &keys);
    agent.wait_until("it has run three times", |_| output(&scratch).starts_with("1\n2\n3\n"));
    agent.wait_for_log("exited with status 3, and will be run again");
    agent.wait_for_log(r#"says "oops""#);
    agent.stop();
}

#[test]
fn a_missing_program_is_named() {
    let scratch = Scratch::new();
    let mut agent = start(&scratch, &["command = ./absent -x"]);
    agent.wait_for_log(r#"cannot run "./absent": No such file"#);
    agent.stop();
}

#[test]
fn a_short_batch_waits_for_its_timeout_or_for_the_stop() {
    let command = "command = seq 3; exec sleep 600";
    let scratch = Scratch::new();
    let mut agent = start(&scratch, &[SHELL, command, "batchSize = 2", "batchTimeout = 50"]);
    agent.wait_until("the timeout passes", |_| output(&scratch) == "1\n2\n3\n");
    agent.stop();

    let scratch = Scratch::new();
    fs::create_dir(scratch.path("out")).unwrap();
    let conf = conf(&[SHELL, command, "batchSize = 2", NO_TIMEOUT]).replace("= memory", "= file");
    let mut agent = scratch.start_agent(&conf);
    agent.wait_until("the full batch arrives", |_| !output(&scratch).is_empty());
    assert_eq!(output(&scratch), "1\n2\n");
    agent.stop();
    let mut agent = scratch.start_agent(&conf.replace("seq 3;", ""));
    agent.wait_until("the rest arrives", |_| output(&scratch) == "1\n2\n3\n");
    agent.stop();
}

#[test]
fn a_full_channel_holds_the_command_back_and_loses_nothing() {
    let scratch = Scratch::new();
    let command = "command = touch began; seq -f %0999g 8000; touch ended";
    // The sink can't start while a file stands in the place of its folder.
    scratch.write("out", "");
    let mut agent = scratch.start_agent(&conf(&[SHELL, command]));
    agent.wait_until("the command runs", |_| scratch.path("began").exists());
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(!scratch.path("ended").exists(), "8 MB were read into a channel of 100 events");
    fs::remove_file(scratch.path("out")).unwrap();
    fs::create_dir_all(scratch.path("out")).unwrap();
    let expected: String = (1..=8000).map(|number| format!("{number:0999}\n")).collect();
    let out = scratch.path("out");
    agent.wait_until("all arrives", |_| crate::support::lines::bytes_in(&out) >= 8_000_000);
    agent.stop();
    assert!(output(&scratch) == expected);
}

#[test]
fn marks_and_padding_stay_out_of_lines_and_other_bytes_stay_in() {
    let scratch = Scratch::new();
    let long = vec![b'x'; 3 << 20];
    scratch.write("text", [b"\xef\xbb\xbfa\r\n\0\0caf\xe9\0\n", &long[..], b"\n\0\0"].concat());
    let mut agent = start(&scratch, &["command = cat text"]);
    agent.wait_for_log("is not run again");
    agent.stop();
    let files = rolled_files(&scratch.path("out")).unwrap();
    let written = Vec::from_iter(files.iter().flat_map(fs::read).flatten());
    assert!(written == [b"a\ncaf\xe9\n", &long[..], b"\n"].concat());
}

#[test]
fn a_stop_ends_a_command_that_never_pauses_and_keeps_what_it_printed() {
    let scratch = Scratch::new();
    // It can't be asked to end, and counts each line once the pipe has it.
    let line = "x".repeat(2000);
    scratch.write("print", format!("trap '' TERM; while echo {line}; do echo >> count; done"));
    let printed = || fs::metadata(scratch.path("count")).map_or(0, |it| it.len());
    scratch.write("out", "");
    let conf = conf(&["command = sh print"]).replace(
        "= memory",
        "= file\na1.channels.c1.capacity = 20\na1.channels.c1.transactionCapacity = 20",
    );
    let mut agent = scratch.start_agent(&conf);
    agent.wait_until("the channel is full", |_| printed() > 50);
    agent.stop();
    let events = run(&scratch, "dump -n a1 -f agent.conf", 0).stdout.matches(&line).count() as u64;
    assert!((printed()..=printed() + 1).contains(&events), "{events} of {}", printed());
}

fn is_alive(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn no_process_of_a_pipeline_outlives_the_agent() {
    // Each part ignores the request to end, and never notices that its reader has gone.
    let script = "trap '' TERM; echo $$ >> ids; exec sleep 120";
    let pipeline = "command = sh part | sh part & sh part";
    for (keys, parts) in [(&[SHELL, pipeline][..], 3), (&["command = timeout 120 sh part"], 1)] {
        for end in [Process::kill, Process::stop] {
            let scratch = Scratch::new();
            scratch.write("part", script);
            let ids = || fs::read_to_string(scratch.path("ids")).unwrap_or_default();
            let mut agent = start(&scratch, keys);
            agent.wait_until("every part runs", |_| ids().matches('\n').count() == parts);
            assert!(ids().lines().all(is_alive));
            end(&mut agent);
            wait_until("every part has ended", || !ids().lines().any(is_alive));
        }
    }
}
