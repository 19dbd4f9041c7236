//! Channels that releases have written, from `tests/formats`. Those files never change.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use super::*;
use crate::Event;
use crate::engine::channel::file::record::Record;
use crate::engine::channel::{Ranges, letters};
use crate::engine::wal::{HEADER_LEN, Kind as FrameKind};

fn version(number: u32) -> Fixture {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{number}"));
    let (mut files, mut paths) = (BTreeMap::new(), vec![top.clone()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let name = Path::new("/c").join(path.strip_prefix(&top).unwrap());
            files.insert(name, fs::read(path).unwrap());
        }
    }
    Fixture::new().with(&Image(files))
}

#[test]
fn version_1_has_every_kind_of_frame_and_change() {
    let fixture = version(1);
    let (image, frames, mut changes) = (fixture.image(), fixture.frames(), HashSet::new());
    for frame in frames.iter().filter(|frame| frame.kind == FrameKind::Record) {
        let payload = frame.bytes.start as usize + HEADER_LEN..frame.bytes.end as usize;
        let record = Record::decode(&image.0[&frame.file][payload]).unwrap();
        changes.extend(record.changes.iter().map(std::mem::discriminant));
    }
    let kinds = BTreeSet::from_iter(frames.iter().map(|frame| frame.kind as u32));
    assert_eq!((kinds.len(), changes.len()), (3, 11));
}

#[test]
fn version_1_opens_whole_with_its_checkpoint_and_without() {
    let whole = version(1);
    for fixture in [whole.with(&whole.image().without(|it| it.starts_with("/c/checkpoint"))), whole]
    {
        assert_eq!(fixture.check().faults, []);
        let channel = fixture.open();
        let stats = channel.stats();
        assert_eq!((stats.damaged_ranges, stats.lost_events, stats.possible_duplicates), (1, 1, 2));
        assert_eq!(cursor(&channel), 13);
        assert_eq!(channel.consumer("sink").unwrap().state().unwrap()[&b"last"[..]], b"5");

        let mut sender = channel.consumer("sender").unwrap();
        assert_eq!(sender.pinned(), 1);
        sender.release_pinned(0, &Edits::new()).unwrap().wait().unwrap();
        let mut take = channel.take();
        let events = Vec::from_iter(std::iter::from_fn(|| take.next_event().unwrap()));
        take.commit().unwrap();
        let first = Event::new("0").with_header("file", "a.log").with_header("own", "\u{e9}");
        assert_eq!(events[0], first);
        assert_eq!(Vec::from_iter(events.iter().map(|it| number(&it.body))), [0, 6, 8, 9, 12]);

        let (host, every) = (fixture.machine.host(), Ranges::from_iter(Some(0..u64::MAX)));
        let dead = letters(&host, &fixture.config, &every).unwrap().map(|it| it.unwrap().unwrap());
        let dead = Vec::from_iter(dead.map(|it| (number(&it.event.body), it.note.reason)));
        assert_eq!(dead, [(4, "unfit".into()), (7, "rejected".into())]);
    }
}
