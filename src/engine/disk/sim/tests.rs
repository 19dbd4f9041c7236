use std::collections::BTreeSet;
use std::io::ErrorKind;

use proptest::prelude::*;

use super::*;
use crate::engine::disk::{Access, File, Mode, RealDisk};
use crate::engine::host::sim::Machine;

fn disk(seed: u64) -> SimDisk {
    Machine::new(seed).disk
}

fn create(disk: &dyn Disk, path: &str) -> Box<dyn File> {
    disk.open(path.as_ref(), Mode::Create(Access::Private)).unwrap()
}

/// A file whose name and content are durable.
fn stored(disk: &SimDisk, path: &str, bytes: &[u8]) -> Box<dyn File> {
    let process = disk.process();
    process.replace(path.as_ref(), bytes, Access::Private).unwrap();
    create(&*process, path)
}

fn read(disk: &SimDisk, path: &str) -> Vec<u8> {
    disk.bystander().read(path.as_ref(), u64::MAX).unwrap()
}

fn names(disk: &SimDisk) -> String {
    let entries = disk.bystander().list("/".as_ref()).unwrap();
    entries.iter().map(|entry| entry.name.to_str().unwrap()).collect()
}

/// Everything that `observe` can see after `prepare` and a power cut.
fn outcomes<T: Ord>(prepare: impl Fn(&SimDisk), observe: impl Fn(&SimDisk) -> T) -> BTreeSet<T> {
    let outcome = |seed| {
        let disk = disk(seed);
        prepare(&disk);
        disk.cut_power(Survival::Random);
        observe(&disk)
    };
    (0..400).map(outcome).collect()
}

/// A letter for each sector of `/f`, which must not be torn inside.
fn sectors(disk: &SimDisk) -> String {
    let letter = |sector: &[u8]| {
        assert!(sector.iter().all(|&byte| byte == sector[0]));
        if sector[0] == 0 { '0' } else { char::from(sector[0]) }
    };
    read(disk, "/f").chunks(512).map(letter).collect()
}

fn set<const N: usize>(items: [&str; N]) -> BTreeSet<String> {
    items.map(String::from).into()
}

#[test]
fn unsynced_sectors_land_in_any_combination_and_version() {
    let prepare = |disk: &SimDisk| {
        let file = stored(disk, "/f", &[b'a'; 1024]);
        file.write_all_at(&[b'b'; 1024], 0).unwrap();
        file.write_all_at(&[b'c'; 512], 0).unwrap();
    };
    assert_eq!(outcomes(prepare, sectors), set(["aa", "ab", "ba", "bb", "ca", "cb"]));
}

#[test]
fn length_and_data_land_separately() {
    let append =
        |disk: &SimDisk| stored(disk, "/f", &[b'a'; 512]).write_all_at(&[b'b'; 1024], 512).unwrap();
    assert_eq!(outcomes(append, sectors), set(["a", "a00", "a0b", "ab0", "abb"]));
    let cut = |disk: &SimDisk| stored(disk, "/f", &[b'a'; 1024]).set_len(512).unwrap();
    assert_eq!(outcomes(cut, sectors), set(["a", "aa"]));
}

#[test]
fn an_ordered_volume_keeps_a_prefix() {
    let prepare = |disk: &SimDisk| {
        disk.mount("/v", Volume { ordered: true, ..Volume::default() }).unwrap();
        let file = stored(disk, "/v/f", b"a");
        file.write_all_at(b"b", 1).unwrap();
        file.write_all_at(b"c", 2).unwrap();
    };
    let text = |disk: &SimDisk| String::from_utf8(read(disk, "/v/f")).unwrap();
    assert_eq!(outcomes(prepare, text), set(["a", "ab", "abc"]));
}

#[test]
fn syncing_a_file_keeps_its_bytes_but_not_its_name() {
    let prepare = |disk: &SimDisk| {
        let file = create(&*disk.process(), "/f");
        file.write_all_at(&[b'a'; 512], 0).unwrap();
        file.sync().unwrap();
    };
    let observe = |disk: &SimDisk| if names(disk) == "f" { sectors(disk) } else { "gone".into() };
    assert_eq!(outcomes(prepare, observe), set(["a", "gone"]));
}

#[test]
fn changes_to_names_are_lost_independently_until_the_folder_is_synced() {
    let prepare = |disk: &SimDisk| {
        let process = disk.process();
        drop((stored(disk, "/a", b""), stored(disk, "/d", b"")));
        create(&*process, "/c");
        process.rename("/a".as_ref(), "/b".as_ref()).unwrap();
        process.remove("/d".as_ref()).unwrap();
    };
    assert_eq!(outcomes(prepare, names), set(["a", "ac", "acd", "ad", "b", "bc", "bcd", "bd"]));
    let synced = |disk: &SimDisk| {
        prepare(disk);
        disk.process().sync_dir("/".as_ref()).unwrap();
    };
    assert_eq!(outcomes(synced, names), set(["bc"]));
}

#[test]
fn rotation_never_loses_the_old_file() {
    let prepare = |disk: &SimDisk| {
        stored(disk, "/a", b"old");
        disk.process().rename("/a".as_ref(), "/b".as_ref()).unwrap();
        create(&*disk.process(), "/a");
    };
    assert_eq!(outcomes(prepare, names), set(["a", "ab", "b"]));
}

#[test]
fn an_unsynced_folder_takes_its_synced_files_with_it() {
    let disk = disk(1);
    disk.process().create_dir("/d".as_ref(), Access::Shared).unwrap();
    stored(&disk, "/d/f", b"synced");
    assert_eq!(disk.cut_power(Survival::Nothing).names, 1);
    assert_eq!(names(&disk), "");
}

#[test]
fn a_failed_sync_leaves_pages_readable_that_no_later_sync_writes() {
    let prepare = |disk: &SimDisk| {
        let file = stored(disk, "/f", &[b'a'; 512]);
        file.write_all_at(&[b'b'; 512], 0).unwrap();
        disk.fault_next(Call::Sync, "/f", Fault::Io);
        file.sync().unwrap_err();
        file.sync().unwrap();
        assert_eq!(sectors(disk), "b");
    };
    assert_eq!(outcomes(prepare, sectors), set(["a", "b"]));
    let evicted = |seed| {
        let disk = disk(seed);
        prepare(&disk);
        disk.evict(true);
        sectors(&disk)
    };
    assert_eq!((0..50).map(evicted).collect::<BTreeSet<_>>(), set(["a", "b"]));
    let rewritten = |disk: &SimDisk| {
        prepare(disk);
        let file = create(&*disk.process(), "/f");
        file.write_all_at(&read(disk, "/f"), 0).unwrap();
        file.sync().unwrap();
    };
    assert_eq!(outcomes(rewritten, sectors), set(["b"]));
}

#[test]
fn a_kill_keeps_the_cache_frees_locks_and_silences_the_dead() {
    let disk = disk(1);
    let (dead, file) = (disk.process(), stored(&disk, "/f", b"a"));
    file.write_all_at(b"b", 0).unwrap();
    assert!(file.try_lock().unwrap());
    assert!(!create(&*disk.process(), "/f").try_lock().unwrap());
    disk.fault_at(disk.calls(), Fault::Kill);
    file.sync().unwrap_err();
    file.write_at(b"c", 0).unwrap_err();
    dead.remove("/f".as_ref()).unwrap_err();
    assert!(create(&*disk.process(), "/f").try_lock().unwrap());
    assert_eq!(read(&disk, "/f"), b"b");
    disk.cut_power(Survival::Nothing);
    assert_eq!(read(&disk, "/f"), b"a");
}

#[test]
fn allocated_space_can_be_written_on_a_full_disk() {
    let disk = disk(1);
    disk.mount("/small", Volume { capacity: 3 * 4096, ..Volume::default() }).unwrap();
    let process = disk.process();
    let (reserved, other) = (create(&*process, "/small/a"), create(&*process, "/small/b"));
    reserved.allocate(8192).unwrap();
    assert_eq!(other.write_at(&[1; 5000], 0).unwrap(), 4096);
    assert_eq!(other.write_at(&[1], 4096).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(reserved.allocate(8193).unwrap_err().kind(), ErrorKind::StorageFull);
    reserved.write_all_at(&[1; 8192], 0).unwrap();
    create(&*process, "/elsewhere").allocate(1 << 39).unwrap();
    let moved = process.rename("/small/a".as_ref(), "/a".as_ref());
    assert_eq!(moved.unwrap_err().kind(), ErrorKind::CrossesDevices);

    process.remove("/small/a".as_ref()).unwrap();
    assert_eq!(process.free_space("/small".as_ref()).unwrap(), 0);
    drop(reserved);
    assert_eq!(process.free_space("/small".as_ref()).unwrap(), 8192);
}

#[test]
fn an_inode_number_is_reused_once_its_file_is_unnamed_and_closed() {
    let disk = disk(1);
    let process = disk.process();
    let old = stored(&disk, "/a", b"kept");
    let before = old.stat().unwrap();
    process.remove("/a".as_ref()).unwrap();
    assert_eq!((old.stat().unwrap().links, old.read_at(&mut [0; 9], 0).unwrap()), (0, 4));
    assert_ne!(create(&*process, "/b").stat().unwrap().inode, before.inode);
    drop(old);
    disk.renumber_devices();
    let after = create(&*process, "/c").stat().unwrap();
    assert_eq!(after.inode, before.inode);
    assert_ne!(after.device, before.device);
}

#[test]
fn damage_outlasts_a_power_cut() {
    let disk = disk(1);
    stored(&disk, "/f", &[1; 1024]);
    disk.flip_bit("/f", 0, 1).unwrap();
    disk.zero("/f", 2..3).unwrap();
    disk.make_unreadable("/f", 600).unwrap();
    disk.cut_power(Survival::Everything);
    let (file, mut bytes) = (create(&*disk.process(), "/f"), [0; 1024]);
    assert_eq!(file.read_at(&mut bytes, 0).unwrap(), 512);
    assert_eq!(bytes[..4], [3, 1, 0, 1]);
    assert!(file.read_at(&mut bytes, 700).is_err() && file.map().is_err());
    file.write_all_at(&[2; 512], 512).unwrap();
    assert_eq!(file.map().unwrap()[600], 2);
}

#[test]
fn odds_fail_the_program_and_spare_bystanders() {
    let disk = disk(1);
    let file = stored(&disk, "/f", &[1; 100]);
    disk.set_odds(Odds { short: 1.0, error: 0.0 });
    assert!(file.write_at(&[1; 100], 0).unwrap() < 100);
    assert!(file.read_at(&mut [0; 100], 0).unwrap() < 100);
    disk.set_odds(Odds { short: 0.0, error: 1.0 });
    let calls = disk.calls();
    assert!(file.stat().is_err());
    assert_eq!(read(&disk, "/f"), [1; 100]);
    assert_eq!((disk.calls(), disk.errors()), (calls + 1, 1));
}

#[test]
fn another_program_can_act_between_two_calls() {
    let disk = disk(1);
    let (file, other) = (stored(&disk, "/f", b"abc"), create(&*disk.bystander(), "/f"));
    disk.before_call(disk.calls() + 1, move || other.set_len(1).unwrap());
    assert_eq!([file.stat().unwrap().len, file.stat().unwrap().len], [3, 1]);
}

/// Does one operation, and describes the result and the state of the file after it.
fn perform(disk: &dyn Disk, root: &Path, (action, name, at, len): (u8, u8, u64, usize)) -> String {
    let (path, other) = (root.join(name.to_string()), root.join((len % 3).to_string()));
    let open = || disk.open(&path, Mode::Write);
    let result = match action {
        0 => disk.open(&path, Mode::CreateNew(Access::Private)).map(drop),
        1 => disk.open(&path, Mode::Create(Access::Private)).map(drop),
        2 => disk.rename(&path, &other),
        3 => disk.remove(&path),
        4 => open().and_then(|file| file.set_len(at)),
        5 => open().and_then(|file| file.allocate(at + 1)),
        _ => open().and_then(|file| file.write_all_at(&vec![at as u8; len], at)),
    };
    let content = disk.read(&path, u64::MAX).map(|bytes| (bytes.len(), crc32fast::hash(&bytes)));
    format!("{:?} {:?}", result.map_err(|error| error.kind()), content.ok())
}

proptest! {
    #![proptest_config(crate::testing::seeded(40))]

    #[test]
    fn without_faults_it_agrees_with_a_real_disk(
        operations in prop::collection::vec((0..10u8, 0..3u8, 0..9000u64, 0..9000usize), 0..40),
    ) {
        let (real, simulated) = (tempfile::tempdir().unwrap(), disk(1));
        for operation in operations {
            let expected = perform(&RealDisk, real.path(), operation);
            prop_assert_eq!(perform(&*simulated.process(), "/".as_ref(), operation), expected);
            if operation.3 % 4 == 0 {
                simulated.cut_power(Survival::Everything);
            }
        }
    }
}
