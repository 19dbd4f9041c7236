//! Folders that are added, missing, or someone else's.

use super::*;
use crate::ErrorKind;
use crate::engine::channel::file::fault::FaultKind;

fn over(dirs: &[&str]) -> Rig {
    let mut rig = Rig::new();
    rig.config.data_dirs = dirs.iter().map(PathBuf::from).collect();
    fill(&rig.open(), 0..40, 1);
    rig
}

fn assert_refused_untouched(rig: &Rig, naming: &str) {
    let image = rig.image();
    let error = rig.try_open().unwrap_err().to_string();
    assert!(error.contains(naming), "{error}");
    assert!(rig.image() == image, "changed, although {error}");
}

#[test]
fn segments_spread_over_folders_which_may_be_added_reordered_or_moved() {
    let mut rig = over(&["/a", "/b"]);
    rig.config.data_dirs = ["/new", "/b", "/a"].map(PathBuf::from).to_vec();
    fill(&rig.open(), 40..80, 1);
    let image = rig.image();
    assert!(
        ["/a/segment", "/b/segment", "/new/segment"]
            .iter()
            .all(|dir| !image.names_with(dir).is_empty())
    );

    let moved = |(path, bytes): (PathBuf, _)| {
        (PathBuf::from(path.to_str().unwrap().replace("/a/", "/z/")), bytes)
    };
    let mut rig = rig.with(&Image(image.0.into_iter().map(moved).collect()));
    rig.config.data_dirs[2] = "/z".into();
    assert_eq!(drain(&rig.open()), all(0..80));
}

#[test]
fn a_missing_folder_stops_the_channel_until_a_repair_gives_it_up() {
    let whole = over(&["/a", "/b"]);
    let in_b = |frame: &Located| frame.file.starts_with("/b");
    let kept: Vec<u64> =
        whole.frames().into_iter().filter(|it| !in_b(it)).flat_map(|it| it.events).collect();
    let rig = whole.with(&whole.image().without(|file| file.starts_with("/b")));
    assert_refused_untouched(&rig, "\"/b\" is missing");
    assert!(rig.check().faults.iter().any(|fault| fault.kind == FaultKind::MissingFolder));
    rig.repair();
    assert_eq!(drain(&rig.open()), kept);

    let mut returned = rig.image().without(|file| file.starts_with("/b"));
    returned.0.extend(whole.image().without(|file| !file.starts_with("/b")).0);
    assert_refused_untouched(&rig.with(&returned), "/b");
}

#[test]
fn a_folder_left_out_of_the_list_is_not_given_up_while_it_has_events() {
    let mut rig = over(&["/a", "/b"]);
    rig.config.data_dirs.pop();
    assert_refused_untouched(&rig, "\"/b\" is missing");
    let refusal = repair(&rig.machine.host(), &rig.config, &|_, _| {}).unwrap_err();
    assert!(refusal.to_string().contains("still holds"), "{refusal}");

    for segment in rig.image().names_with("/b/segment") {
        rig.machine
            .disk
            .bystander()
            .rename(segment, &Path::new("/a").join(segment.file_name().unwrap()))
            .unwrap();
    }
    assert_eq!(rig.repair(), 0);
    assert_eq!(drain(&rig.open()), all(0..40));
}

#[test]
fn a_checkpoint_shows_that_the_only_data_folder_is_missing() {
    let rig = over(&["/a"]);
    let rig = rig.with(&rig.image().without(|file| file.starts_with("/a")));
    assert_refused_untouched(&rig, "belongs to a channel that is not in");
    assert_eq!(rig.repair(), 40);
    assert_eq!(drain(&rig.open()), all(0..0));
}

#[test]
fn one_identity_file_stands_in_for_the_other_and_none_never_means_empty() {
    let rig = over(&["/a"]);
    rig.remove(Path::new("/a/identity"));
    assert_eq!(rig.open().stats().waiting, 40);
    assert_eq!(rig.check().faults, []);
    rig.remove(Path::new("/a/identity"));
    rig.remove(Path::new("/a/identity.copy"));
    assert_refused_untouched(&rig, "neither copy");
}

#[test]
fn a_copy_of_a_folder_is_not_a_second_one() {
    let mut rig = over(&["/a"]);
    let mut image = rig.image();
    image.0.insert("/copy/identity".into(), image.0[Path::new("/a/identity")].clone());
    rig.config.data_dirs.push("/copy".into());
    assert_refused_untouched(&rig.with(&image), "copy of the other");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for file in ["/a/identity", "/c/checkpoint/flumers.checkpoint"] {
        let rig = over(&["/a"]);
        let mut image = rig.image();
        let (covered, checksum) =
            image.0.get_mut(Path::new(file)).unwrap().split_last_chunk_mut().unwrap();
        covered[8] = 2;
        *checksum = crc32fast::hash(covered).to_le_bytes();
        assert_refused_untouched(&rig.with(&image), "format version 2");
    }
}

#[test]
fn folders_are_locked_until_the_channel_closes() {
    let rig = over(&["/a"]);
    let first = rig.open();
    assert_eq!(rig.try_open().unwrap_err().kind(), ErrorKind::InUse);
    first.close().unwrap();
    assert_eq!(rig.open().stats().waiting, 40);
}
