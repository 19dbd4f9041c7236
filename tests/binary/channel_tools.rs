//! `fsck`, `dump`, `cursor` and `dead-letters`, on channels that the library and the agent wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use flumers::{Batch, Channel, Edits, Event, FileConfig};
use serde_json::{Value, json};

use crate::support::{Job, Scratch, run};

fn open(scratch: &Scratch) -> Channel {
    let mut config = FileConfig::new(scratch.path("c"));
    config.minimum_required_space = 0;
    Channel::open(&config).unwrap()
}

/// The closed channel `c`, with `event 0` to `event 5` in three transactions.
fn six_events() -> Scratch {
    let scratch = Scratch::new();
    let channel = open(&scratch);
    let source = channel.producer("r1").unwrap();
    for next in [2, 4, 6] {
        let events = [next - 2, next - 1].map(|number| Event::new(format!("event {number}")));
        let ticket =
            source.submit(Batch::from_iter(&events), Edits::new().set("row", next.to_string()));
        ticket.unwrap().wait().unwrap();
    }
    channel.close().unwrap();
    scratch
}

fn files_of_channel(scratch: &Scratch) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = ["c/data", "c/checkpoint"].map(|dir| fs::read_dir(scratch.path(dir)).unwrap());
    let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

/// Flips a bit of `text` where it is stored, and returns that file.
fn damage(scratch: &Scratch, text: &str) -> PathBuf {
    let find = |(path, bytes): (PathBuf, Vec<u8>)| {
        Some((memchr::memmem::find(&bytes, text.as_bytes())?, path, bytes))
    };
    let (at, path, mut bytes) = files_of_channel(scratch).into_iter().find_map(find).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn fsck_describes_a_sound_channel_and_changes_nothing() {
    let scratch = six_events();
    let before = files_of_channel(&scratch);
    let text = run(&scratch, "fsck c", 0).stdout;
    for part in ["segments      1", "6 events", "r1: row at 6", "checkpoint    current"] {
        assert!(text.contains(part), "{text}");
    }
    assert!(text.ends_with("\nsound\n"));
    let report = &run(&scratch, "fsck --json c/data c/checkpoint", 0).json()["channels"][0];
    assert_eq!((&report["status"], &report["events_waiting"]), (&json!("sound"), &json!(6)));
    assert_eq!(report["cursors"], json!({ "r1": [{ "stream": "row", "position": "6" }] }));
    assert!(files_of_channel(&scratch) == before);
}

#[test]
fn fsck_takes_a_torn_tail_for_sound() {
    let scratch = six_events();
    fs::remove_dir_all(scratch.path("c/checkpoint")).unwrap();
    fs::create_dir(scratch.path("c/checkpoint")).unwrap();
    let segment = damage(&scratch, "event 5");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[4 * 4096..].fill(0);
    fs::write(segment, bytes).unwrap();
    let report = &run(&scratch, "fsck --json c", 0).json()["channels"][0];
    assert_eq!(report["torn_tail"]["offset"].as_u64().unwrap() / 4096, 2);
    assert_eq!(report["events_waiting"], 4);
}

#[test]
fn fsck_says_why_it_could_not_check() {
    let scratch = six_events();
    scratch.write("photos/cat.jpg", "meow");
    assert!(run(&scratch, "fsck nowhere", 2).stderr.contains("nowhere"));
    assert!(run(&scratch, "fsck --repair photos", 2).stderr.contains("photos"));
    assert_eq!(fs::read_dir(scratch.path("photos")).unwrap().count(), 1);
    assert!(run(&scratch, "fsck -f absent.conf -n a1", 2).stderr.contains("absent.conf"));
}

#[test]
fn a_repair_gives_up_exactly_what_fsck_and_the_dry_run_named() {
    for repair in ["fsck --repair c", "tool FCINTEGRITYTOOL -l c/data"] {
        let scratch = six_events();
        let segment = damage(&scratch, "event 2");
        let damaged = files_of_channel(&scratch);
        let fault = &run(&scratch, "fsck --json c", 1).json()["channels"][0]["faults"][0];
        assert_eq!(fault["events"], json!([{ "first": 2, "last": 3 }]));
        assert!(segment.ends_with(fault["file"].as_str().unwrap().rsplit('/').next().unwrap()));
        assert!((4096..=8192).contains(&fault["offset"].as_u64().unwrap()));
        assert!(run(&scratch, "fsck --repair --dry-run c", 1).stdout.contains("numbered 2 to 3"));
        let dump = run(&scratch, "dump --raw c", 1);
        assert_eq!(dump.stdout, "event 0\nevent 1\nevent 4\nevent 5\n");
        assert!(dump.stderr.contains("numbered 2 to 3"));
        assert!(files_of_channel(&scratch) == damaged);

        let said = run(&scratch, repair, 0).stdout;
        assert!(said.ends_with("repaired: 2 undelivered events are gone\n"), "{said}");
        let mut kept = fs::read_dir(scratch.path("c/data/quarantine")).unwrap();
        assert!(kept.any(|it| fs::read(it.unwrap().path()).unwrap() == damaged[&segment]));
        run(&scratch, "fsck c", 0);
        assert_eq!(run(&scratch, "dump --raw c", 0).stdout, dump.stdout);
    }
}

#[test]
fn a_live_channel_raises_no_false_alarm_and_is_not_repaired() {
    let scratch = Scratch::new();
    let mut job = Job::new(&scratch);
    job.write_some();
    let mut agent = job.start();
    agent.wait_until("it delivers", |_| job.delivered_bytes() > 0);
    let checks = std::thread::scope(|scope| {
        let checking = scope.spawn(|| {
            (0..40).map(|_| run(&scratch, "fsck -f agent.conf -n a1 --json", 0).json()).collect()
        });
        while !checking.is_finished() {
            job.write_some();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        checking.join().unwrap()
    });
    let mut cursors: Vec<Value> = checks;
    cursors.dedup_by_key(|report| report["channels"][0]["cursors"].clone());
    assert!(cursors.len() > 1, "the channel stood still");
    assert!(run(&scratch, "fsck -f agent.conf -n a1 --repair", 2).stderr.contains("in use by"));
    job.finish(agent);
}

#[test]
fn dump_prints_a_range_of_the_waiting_events_and_takes_none() {
    let scratch = six_events();
    let channel = open(&scratch);
    let (mut put, mut take) = (channel.put(), channel.take());
    put.push(&Event::new(&b"\xff\n"[..]).with_header("k", "\u{1b}[2J")).unwrap();
    put.commit().unwrap();
    take.next_event().unwrap();
    take.commit().unwrap();

    assert_eq!(run(&scratch, "dump c --raw --to 2", 0).stdout, "event 1\nevent 2\n");
    assert_eq!(run(&scratch, "dump c --raw --from 3 --limit 1", 0).stdout, "event 3\n");
    assert_eq!(
        run(&scratch, "dump c --from 5", 0).json_lines(),
        [
            json!({ "number": 5, "headers": {}, "body": "event 5" }),
            json!({ "number": 6, "headers": { "k": "\u{1b}[2J" }, "body_base64": "/wo=" }),
        ]
    );
    assert_eq!(channel.stats().waiting, 6);
}

#[test]
fn a_reset_cursor_has_one_file_read_again() {
    let scratch = Scratch::new();
    let job = Job::new(&scratch);
    scratch.write("logs/app.log.a", "from a\n");
    scratch.write("logs/app.log.b", "from b\n");
    let mut agent = job.start();
    agent.wait_until("both lines are out", |_| job.delivered_bytes() == 14);
    agent.stop();

    let positions = run(&scratch, "cursor show -f agent.conf -n a1 --json", 0).json_lines();
    let of_b = positions.iter().find(|it| it["stream"].as_str().unwrap().ends_with("app.log.b"));
    let of_b = of_b.unwrap();
    assert_eq!((&of_b["source"], &of_b["position"]), (&json!("tail"), &json!("byte 7")));
    let reset = "cursor reset -f agent.conf -n a1 --source";
    assert!(run(&scratch, &format!("{reset} tale"), 2).stderr.contains("tale"));
    assert!(run(&scratch, &format!("{reset} tail --stream c.log"), 2).stderr.contains("c.log"));
    run(&scratch, &format!("{reset} tail --stream {}", of_b["stream"].as_str().unwrap()), 0);

    let mut agent = job.start();
    agent.wait_until("one line is out again", |_| job.delivered_bytes() >= 21);
    agent.stop();
    let outputs = fs::read_dir(scratch.path("out")).unwrap();
    let text: String = outputs.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    assert_eq!([text.matches("from a").count(), text.matches("from b").count()], [1, 2]);
}

#[test]
fn dead_letters_are_listed_exported_replayed_once_and_dropped() {
    let scratch = six_events();
    let channel = open(&scratch);
    let mut sink = channel.consumer("k1").unwrap();
    while let Some(events) = sink.next_events(1).unwrap() {
        if events.iter().any(|event| matches!(event.body(), [.., b'1' | b'3' | b'5'])) {
            sink.mark_dead(&events, 0, "too odd\n");
        }
    }
    sink.submit(&Edits::new()).unwrap().wait().unwrap();
    channel.close().unwrap();

    let listed = run(&scratch, "dead-letters list c", 0).stdout;
    assert_eq!(listed.lines().filter(|it| it.ends_with(r"sink k1  7 bytes  too odd\n")).count(), 3);
    let exported = run(&scratch, "dead-letters export c --from 3 --to 3", 0).json();
    assert_eq!((&exported["body"], &exported["sink"]), (&json!("event 3"), &json!("k1")));

    for expected in ["put 2 events", "put 0 events"] {
        assert!(run(&scratch, "dead-letters replay c --to 3", 0).stdout.starts_with(expected));
    }
    assert_eq!(run(&scratch, "dump c --raw", 0).stdout, "event 1\nevent 3\n");
    assert!(run(&scratch, "dead-letters drop c", 2).stderr.contains("--all"));
    assert_eq!(run(&scratch, "dead-letters drop c --all", 0).stdout, "dropped 1 dead letters\n");
    assert_eq!(run(&scratch, "dead-letters list c", 0).stdout, "");
    run(&scratch, "fsck c", 0);
}
