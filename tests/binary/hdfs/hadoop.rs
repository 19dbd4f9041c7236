//! Hadoop's own servers, run by `tests/peers/hadoop/Cluster.java`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, MutexGuard};

use super::run::{Destination, Run};
use crate::support::{JavaPeer, Scratch};

/// It ends when its input does, so also with the tests' process.
pub struct Hadoop {
    pipes: RefCell<(Child, BufReader<ChildStdout>)>,
    home: Scratch,
}

/// The one cluster with two NameNodes, for one test at a time.
pub struct Turn(MutexGuard<'static, Option<Hadoop>>);

impl Hadoop {
    pub fn shared() -> Turn {
        static SHARED: Mutex<Option<Hadoop>> = Mutex::new(None);
        let mut turn = SHARED.lock().unwrap_or_else(|poisoned| {
            // A failed test may have left it broken.
            SHARED.clear_poison();
            let mut turn = poisoned.into_inner();
            *turn = None;
            turn
        });
        turn.get_or_insert_with(|| Hadoop::start(&[]));
        Turn(turn)
    }

    pub fn start(args: &[&str]) -> Hadoop {
        let (peer, home) = (JavaPeer::fetch("hadoop"), Scratch::new());
        let mut java = peer.quick_java();
        java.args(["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        java.arg("--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED");
        java.arg(peer.file("Cluster.java")).args(args).current_dir(home.path(""));
        java.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = java.stderr(File::create(home.path("log")).unwrap()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let hadoop = Hadoop { pipes: RefCell::new((child, answers)), home };
        hadoop.ask("list /");
        hadoop
    }

    /// One of its files, such as the folder `site` or a keytab.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path(name)
    }

    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        let (child, answers) = &mut *self.pipes.borrow_mut();
        writeln!(child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer = answers.lines().map(Result::unwrap).find(|line| line.starts_with('='));
        let answer = answer.unwrap_or_else(|| fs::read_to_string(self.path("log")).unwrap());
        let Some(answer) = answer.strip_prefix("=ok ") else { panic!("{command}: {answer}") };
        answer.to_owned()
    }

    /// A run into `folder` on the default file system.
    pub fn run(&self, folder: &str) -> Run<'_> {
        let mut run = Run::new(self, "", folder);
        run.site = self.path("site");
        run
    }
}

impl Destination for Hadoop {
    fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        let rows = self.ask(&format!("list {folder}"));
        let rows = rows.split(' ').filter_map(|row| row.rsplit_once('='));
        rows.map(|(path, len)| (path.to_owned(), len.parse().unwrap())).collect()
    }

    fn read(&self, path: &str) -> Vec<u8> {
        self.ask(&format!("read {path} decoded"));
        fs::read(self.path("decoded")).unwrap()
    }
}

impl Drop for Hadoop {
    fn drop(&mut self) {
        let child = &mut self.pipes.get_mut().0;
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl std::ops::Deref for Turn {
    type Target = Hadoop;

    fn deref(&self) -> &Hadoop {
        self.0.as_ref().unwrap()
    }
}
