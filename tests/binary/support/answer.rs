//! A command that runs to its end.

use serde_json::Value;

use super::Scratch;

pub struct Answer {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[track_caller]
pub fn run(scratch: &Scratch, line: &str, expected_status: i32) -> Answer {
    let output = scratch.command(&Vec::from_iter(line.split(' '))).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let answer = Answer { status: output.status.code().unwrap(), stdout, stderr };
    assert_eq!(answer.status, expected_status, "{line}:\n{}{}", answer.stdout, answer.stderr);
    answer
}
