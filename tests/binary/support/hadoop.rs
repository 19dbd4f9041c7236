//! Hadoop's own servers, run by `tests/peers/hadoop/Cluster.java`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{JavaPeer, Scratch};

/// It ends when its input does, so also with the tests' process.
pub struct Hadoop {
    pipes: RefCell<(Child, BufReader<ChildStdout>)>,
    home: Scratch,
}

impl Hadoop {
    pub fn start(args: &[&str]) -> Hadoop {
        Hadoop::start_with(JavaPeer::quick_java, args)
    }

    pub fn start_with(jvm: fn(&JavaPeer) -> Command, args: &[&str]) -> Hadoop {
        let (peer, home) = (JavaPeer::fetch("hadoop"), Scratch::new());
        let mut java = jvm(&peer);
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

    pub fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        let rows = self.ask(&format!("list {folder}"));
        let rows = rows.split(' ').filter_map(|row| row.rsplit_once('='));
        rows.map(|(path, len)| (path.to_owned(), len.parse().unwrap())).collect()
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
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
