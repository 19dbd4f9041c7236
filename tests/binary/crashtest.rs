//! `flumers crashtest`.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::lines::{bytes_in, line};
use crate::support::{Process, Scratch, wait_until};

/// Has what would be syntax in a configuration file.
const DIR: &str = "my disk, ${x} #1";

fn start(scratch: &Scratch, duration: &str) -> Process {
    scratch.write(Path::new(DIR).join("mine"), "kept");
    scratch.start(&["crashtest", "--dir", DIR, "--duration", duration, "--seed", "7"])
}

/// Waits for the end, and returns the last line.
#[track_caller]
fn verdict(test: &mut Process, status: i32) -> String {
    assert_eq!(test.wait_for_exit().code(), Some(status), "{}", test.stdout());
    test.stdout().lines().last().unwrap().to_owned()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Waits until an agent of the test has delivered something, and says where to.
fn wait_for_output(scratch: &Scratch, test: &mut Process) -> PathBuf {
    let mut out = None;
    test.wait_until("an agent delivers", |_| {
        let mut outs = entries(scratch.path(DIR)).map(|folder| folder.join("round/out"));
        out = outs.find(|out| bytes_in(out) > 0);
        out.is_some()
    });
    out.unwrap()
}

fn has_agent(scratch: &Scratch) -> bool {
    let dir = fs::canonicalize(scratch.path(DIR)).unwrap();
    entries("/proc").flat_map(|pid| fs::read_link(pid.join("cwd"))).any(|cwd| cwd.starts_with(&dir))
}

#[track_caller]
fn assert_cleaned_up(scratch: &Scratch) {
    assert!(!has_agent(scratch));
    assert_eq!(entries(scratch.path(DIR)).collect::<Vec<_>>(), [scratch.path(DIR).join("mine")]);
}

#[test]
fn passes_states_its_limits_and_cleans_up() {
    let scratch = Scratch::new();
    let mut test = start(&scratch, "1");
    let verdict = verdict(&mut test, 0);
    assert!(verdict.starts_with("PASS: ") && !verdict.starts_with("PASS: 0 kills"), "{verdict}");
    assert!(verdict.ends_with(" lines, 0 lost, 0 repeated, 0 torn, 0 out of order"), "{verdict}");
    assert!(test.stdout().contains("power loss") && test.stdout().contains("One fsync"));
    assert_cleaned_up(&scratch);
}

#[test]
fn fails_when_the_output_has_a_line_twice() {
    let scratch = Scratch::new();
    let mut test = start(&scratch, "1h");
    let out = wait_for_output(&scratch, &mut test);
    fs::write(out.join("0-0"), line("app", 0)).unwrap();
    let verdict = verdict(&mut test, 1);
    assert!(verdict.starts_with("FAIL: ") && verdict.contains(" 1 repeated"), "{verdict}");
    assert_cleaned_up(&scratch);
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let scratch = Scratch::new();
        let mut test = start(&scratch, "1h");
        wait_for_output(&scratch, &mut test);
        test.signal(signal);
        assert!(verdict(&mut test, 1).contains("interrupted"));
        assert_cleaned_up(&scratch);
    }
}

#[test]
fn even_a_killed_test_leaves_no_agent() {
    let scratch = Scratch::new();
    let mut test = start(&scratch, "1h");
    test.wait_until("an agent runs", |_| has_agent(&scratch));
    test.kill();
    wait_until("the agent is gone", || !has_agent(&scratch));
}

#[test]
fn a_missing_folder_is_named_and_not_made() {
    let scratch = Scratch::new();
    let verdict = verdict(&mut scratch.start(&["crashtest", "--dir", "unmounted"]), 1);
    assert!(verdict.starts_with("FAIL: cannot test in unmounted: No such file"), "{verdict}");
    assert!(!scratch.path("unmounted").exists());
}

#[test]
fn a_simulation_repeats_from_its_seed() {
    let scratch = Scratch::new();
    let [first, again, other] = ["7", "7", "27"].map(|seed| {
        let mut test = scratch.start(&["crashtest", "--simulate", "--runs", "20", "--seed", seed]);
        let passed = format!("PASS: 20 simulated runs from seed {seed} kept every promise");
        assert_eq!(verdict(&mut test, 0), passed);
        let counts = test.stdout();
        counts.lines().filter(|line| !line.contains("seed")).collect::<Vec<_>>().join("\n")
    });
    assert!(first.contains(" power cuts"), "{first}");
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn a_simulation_with_no_time_still_makes_one_run() {
    let scratch = Scratch::new();
    let mut test = scratch.start(&["crashtest", "--simulate", "--duration", "0"]);
    assert!(verdict(&mut test, 0).starts_with("PASS: 1 simulated run"));
}
