//! Which changes to real files count as an edit, and when.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use super::fixture::wait_until;
use crate::agent::{Agent, Edit, Watch};
use crate::config::CONF_DIR_PROPERTY;

fn text(capacity: u64) -> String {
    format!(
        "a1.channels = c\na1.sinks = k\na1.sinks.k.type = null\na1.sinks.k.channel = c
         a1.channels.c.type = memory\na1.channels.c.transactionCapacity = {capacity}\n"
    )
}

struct Watching {
    folder: TempDir,
    watch: Watch,
    now: Instant,
}

impl Watching {
    fn after(prepare: impl FnOnce(&dyn Fn(&str) -> PathBuf)) -> Watching {
        let folder = TempDir::new().unwrap();
        prepare(&|name| folder.path().join(name));
        let builder = Agent::builder("a1").file(folder.path().join("agent.conf"));
        let watch =
            Watch::new(builder.property(CONF_DIR_PROPERTY, folder.path().to_str().unwrap()));
        Watching { folder, watch, now: Instant::now() }
    }

    fn new() -> Watching {
        Watching::after(|path| fs::write(path("agent.conf"), text(10)).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    fn look(&mut self) -> Option<Edit> {
        self.now += Watch::INTERVAL;
        self.watch.look(self.now)
    }

    fn capacity(&self) -> Option<usize> {
        Some(self.watch.plan().0?.channels[0].transaction_capacity())
    }

    /// Waits for one edit. The system may take a while to say that the file was closed.
    #[track_caller]
    fn edited(&mut self) -> Option<usize> {
        wait_until(|| self.look() == Some(Edit::Complete));
        self.assert_quiet();
        self.capacity()
    }

    #[track_caller]
    fn assert_quiet(&mut self) {
        (0..8).for_each(|_| assert_eq!(self.look(), None));
    }
}

#[test]
fn each_way_of_saving_is_one_edit() {
    let mut watching = Watching::new();
    let file = watching.path("agent.conf");
    watching.write("agent.conf", text(11));
    assert_eq!(watching.edited(), Some(11));

    watching.write("new", text(12));
    File::open(watching.path("new")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::rename(watching.path("new"), &file).unwrap();
    assert_eq!(watching.edited(), Some(12));

    // As vim does it, with a moment in which there is no file.
    fs::rename(&file, watching.path("agent.conf~")).unwrap();
    assert_eq!(watching.look(), None);
    watching.write("agent.conf", text(13));
    assert_eq!(watching.edited(), Some(13));

    // As Notepad does it.
    watching.write("agent.conf", format!("\u{feff}{}", text(14).trim_end().replace('\n', "\r\n")));
    assert_eq!(watching.edited(), Some(14));
}

#[test]
fn an_update_of_a_kubernetes_config_map_is_one_edit() {
    let publish = |path: &dyn Fn(&str) -> PathBuf, capacity| {
        let version = format!("..{capacity}");
        fs::create_dir(path(&version)).unwrap();
        fs::write(path(&version).join("agent.conf"), text(capacity)).unwrap();
        symlink(&version, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
    };
    let mut watching = Watching::after(|path| {
        publish(path, 10);
        symlink("..data/agent.conf", path("agent.conf")).unwrap();
    });
    for capacity in [11, 12] {
        publish(&|name| watching.path(name), capacity);
        fs::remove_dir_all(watching.path(&format!("..{}", capacity - 1))).unwrap();
        assert_eq!(watching.edited(), Some(capacity as usize));
    }
}

#[test]
fn the_same_contents_are_no_edit() {
    let mut watching = Watching::new();
    watching.write("agent.conf", "");
    assert_eq!(watching.look(), None);
    watching.write("agent.conf", text(10));
    watching.assert_quiet();
}

#[test]
fn a_file_that_keeps_changing_is_left_alone() {
    let mut watching = Watching::new();
    for capacity in 20..40 {
        watching.write("agent.conf", text(capacity));
        assert_eq!(watching.look(), None);
    }
    assert_eq!(watching.edited(), Some(39));
}

#[test]
fn a_missing_empty_or_odd_file_is_reported_once_and_watched_further() {
    let mut watching = Watching::new();
    let file = watching.path("agent.conf");
    watching.write("agent.conf", "");
    assert_eq!(watching.edited(), None);
    fs::remove_file(&file).unwrap();
    assert_eq!(watching.edited(), None);
    symlink("/dev/zero", &file).unwrap();
    assert_eq!(watching.edited(), None);
    assert!(watching.watch.plan().1.to_string().contains("it is not a file"));
    fs::remove_file(&file).unwrap();
    watching.write("agent.conf", text(11));
    assert_eq!(watching.edited(), Some(11));
}

#[test]
fn a_file_cut_inside_a_line_waits_for_the_operators_word() {
    let mut watching = Watching::new();
    watching.write("agent.conf", "");
    assert_eq!(watching.edited(), None);
    watching.write("agent.conf", text(10).strip_suffix("0\n").unwrap());
    wait_until(|| watching.look().inspect(|it| assert_ne!(*it, Edit::Complete)).is_some());
    watching.assert_quiet();
    watching.watch.reread();
    assert_eq!(watching.capacity(), Some(1));
    watching.assert_quiet();
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_still_open_for_writing_waits_however_sound_it_is() {
    let mut watching = Watching::new();
    let mut file = File::create(watching.path("agent.conf")).unwrap();
    file.write_all(text(11).as_bytes()).unwrap();
    wait_until(|| watching.watch.sees_a_writer());
    watching.look();
    watching.now += Duration::from_secs(3600);
    assert!(matches!(watching.look(), Some(Edit::Unfinished(why)) if why.contains("still open")));
    watching.assert_quiet();
    file.write_all(text(12).as_bytes()).unwrap();
    drop(file);
    assert_eq!(watching.edited(), Some(12));
}

#[test]
fn a_mapping_file_counts_once_it_appears_and_only_when_an_edit_is_complete() {
    let mapping =
        |events| format!("x.Queue.type = memory\nx.Queue.transactionCapacity = {events}\n");
    let agent = text(1).replace("memory", "x.Queue").replace("a1.channels.c.transaction", "#");
    let mut watching = Watching::after(|path| fs::write(path("agent.conf"), agent).unwrap());
    assert_eq!(watching.capacity(), None);
    watching.write("classes.properties", mapping(20));
    assert_eq!(watching.edited(), Some(20));
    watching.write("classes.properties", mapping(30));
    assert_eq!(watching.capacity(), Some(20));
    watching.watch.reread();
    assert_eq!(watching.capacity(), Some(30));
}
