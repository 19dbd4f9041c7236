//! Files that are packed.

use super::contents::{events_of, golden, golden_events};
use super::*;
use crate::format::archive::Archive;

#[test]
fn an_archive_gives_the_events_of_its_content_whatever_its_name() {
    for archive in Archive::built() {
        let file = [archive.pack(b"\xFF\xFEa\0\r\0\n\0b"), archive.pack(b"\0\n\0c\0")].concat();
        assert_eq!(events_of("", &file), ["a", "b", "c"].map(Event::new), "{archive:?}");
        assert_eq!(events_of("", &archive.pack(b"")), []);
    }
    let avro = Archive::Gzip.pack(&golden("visits-null.avro"));
    assert_eq!(events_of("deserializer = AVRO", &avro), golden_events("visits-hash.jsonl"));
    assert_eq!(events_of("deserializer = BLOB", &avro), [Event::new(avro)]);
    assert_eq!(events_of("", b"BZh9 is text\n"), [Event::new("BZh9 is text")]);
}

#[test]
fn half_an_archive_waits_and_holds_up_no_other_file() {
    let (mut fixture, file) =
        (Fixture::new("deletePolicy = immediate"), Archive::Gzip.pack(b"a\nb\n"));
    for len in [0, 2, file.len() / 2, file.len() - 1] {
        fixture.write("a.gz", &file[..len]);
        fixture.write("other", "other");
        assert_eq!(fixture.run_patiently(), ["other"]);
        assert_eq!((fixture.names(""), fixture.set_aside()), (vec!["a.gz".into()], 1));
    }
    fixture.write("a.gz", &file);
    assert_eq!([fixture.run(), fixture.run()].concat(), ["a", "b"]);
    assert_eq!((fixture.names("").len(), fixture.metrics.read_failures.get()), (0, 0));
}

#[test]
fn nothing_of_a_damaged_archive_is_delivered_until_it_is_replaced() {
    let (mut fixture, file) = (Fixture::new("batchSize = 1"), Archive::Gzip.pack(b"a\nb\n"));
    let mut damaged = file.clone();
    damaged[file.len() - 6] ^= 1;
    fixture.write("a.gz", damaged);
    assert_eq!(fixture.run_patiently(), NOTHING);
    assert_eq!((fixture.set_aside(), fixture.metrics.read_failures.get()), (1, 1));
    fixture.replace("a.gz", file);
    assert_eq!(fixture.run_patiently(), ["a", "b"]);
}

#[test]
fn a_disk_error_in_an_archive_is_no_damage() {
    let mut fixture = Fixture::new("batchSize = 1");
    fixture.write("a.gz", Archive::Gzip.pack(b"a\nb\n"));
    fixture.pass(1);
    let spool = fixture.source();
    spool.list().and_then(|()| spool.open_group()).unwrap();
    fixture.machine.disk.fault_next(Call::Read, "a.gz", Fault::Io);
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.run_patiently(), ["a", "b"]);
}

#[test]
fn a_large_archive_is_checked_and_resumed_in_steps_and_unpacked_twice_for_each_start() {
    let lines = Vec::from_iter((0..600).map(|number| format!("{number:010000}")));
    let (mut fixture, file) = (Fixture::new("batchSize = 500"), lines.join("\n"));
    let members = file.as_bytes().chunks(1 << 20).flat_map(|part| Archive::Gzip.pack(part));
    fixture.write("a.gz", Vec::from_iter(members));
    fixture.pass(1);
    assert_eq!((fixture.step(), fixture.source().preparing.is_some()), (Progress::Busy, true));
    let mut taken = Vec::new();
    while taken.len() < 450 {
        fixture.step();
        taken.extend(fixture.take_events());
    }
    assert!(taken.len() < lines.len());
    fixture.kill();
    fixture.source();
    let reads = fixture.machine.disk.calls_of(Call::Read);
    fixture.work();
    // The first bytes, and for each pass the small file and its end.
    assert!(fixture.machine.disk.calls_of(Call::Read) - reads <= 5);
    taken.extend(fixture.take_events());
    assert!(taken.iter().map(|event| &event.body).eq(lines.iter().map(String::as_bytes)));
    assert_eq!(fixture.names(""), ["a.gz.COMPLETED"]);
}
