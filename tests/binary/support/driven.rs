//! A Java program that answers a command on each line of its input, and ends with that.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use super::Scratch;

pub struct Driven {
    pipes: Mutex<(Child, BufReader<ChildStdout>)>,
    home: Scratch,
}

impl Driven {
    pub fn start(mut java: Command, home: Scratch) -> Driven {
        java.current_dir(home.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = java.stderr(File::create(home.path("log")).unwrap()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Driven { pipes: Mutex::new((child, answers)), home }
    }

    /// One of its files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path(name)
    }

    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        let answer = {
            let (child, answers) = &mut *self.pipes.lock().unwrap();
            writeln!(child.stdin.as_ref().unwrap(), "{command}").unwrap();
            answers.lines().map(Result::unwrap).find(|line| line.starts_with('='))
        };
        let answer = answer.unwrap_or_else(|| fs::read_to_string(self.path("log")).unwrap());
        let Some(answer) = answer.strip_prefix("=ok ") else { panic!("{command}: {answer}") };
        answer.to_owned()
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        // Waiting closes its input, and it ends its own children.
        let _ = self.pipes.get_mut().map(|(child, _)| child.wait());
    }
}
