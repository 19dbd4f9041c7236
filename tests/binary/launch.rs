//! What a Flume installation has round its agent: `flume-ng`, `flume-env.sh` and filters.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Process, Scratch, keys, text_in};

/// An agent that writes one event, with `value` as its header.
fn labelling(scratch: &Scratch, value: &str, more: &str) {
    let conf = "sources=r;channels=c;sinks=k;channels.c.type=memory;sources.r.channels=c;sources.r.type=seq;\
                sources.r.totalEvents=1;sources.r.interceptors=i;sources.r.interceptors.i.type=static;\
                sinks.k.channel=c;sinks.k.type=file_roll;sinks.k.sink.directory=out;sinks.k.sink.serializer=header_and_text";
    scratch.write(
        "a.conf",
        keys("a1.", &format!("{conf};sources.r.interceptors.i.value={value};{more}")),
    );
    fs::create_dir_all(scratch.path("out")).unwrap();
}

fn label(scratch: &Scratch, command: Command) -> (String, String) {
    let mut agent = Process::start(command);
    agent.wait_until("it delivers", |_| text_in(&scratch.path("out")).ends_with('\n'));
    agent.stop();
    (text_in(&scratch.path("out")), agent.stderr())
}

#[test]
fn a_start_script_runs_through_a_link_with_flume_env() {
    const ENV: &str = "# Ours\nexport SITE=\"north ${BASE}\"\nJAVA_OPTS=\"$JAVA_OPTS -Xmx1g -Dteam=ops -Dstage=test\"\n";
    for text in [ENV.to_owned(), format!("\u{feff}{}", ENV.replace('\n', "\r\n"))] {
        let scratch = Scratch::new();
        labelling(&scratch, "${env:SITE}/${sys:team}/${sys:stage}/${sys:inherited:-no}", "");
        scratch.write("my $(conf)/flume-env.sh", text);
        symlink(env!("CARGO_BIN_EXE_flumers"), scratch.path("flume-ng")).unwrap();
        let script = |line: &str| {
            let mut bash = Command::new("bash");
            bash.args(["-c", &format!("exec ./flume-ng {line} --conf 'my $(conf)'")])
                .current_dir(scratch.path(""));
            bash.env("BASE", "1").env("JAVA_OPTS", "-Dinherited=yes").env("HOME", scratch.path(""));
            bash
        };
        let line = "agent -name a1 -f a.conf -Xms1g -Dstage=live";
        let printed =
            |line: &str| String::from_utf8(script(line).output().unwrap().stdout).unwrap();
        assert!(
            printed(&format!("{line} --dryrun"))
                .starts_with("flumers agent -Dteam=... -Dstage=...")
        );
        assert!(printed("version").starts_with("flumers "));
        assert_eq!(label(&scratch, script(line)).0, "{key=north 1/ops/live/no} 0\n");
    }
}

#[test]
fn filters_give_values_and_a_check_runs_no_command() {
    let scratch = Scratch::new();
    scratch.write("vault", "echo $1 >> asked\n[ $1 = slow ] && exec sleep 100\necho \"$1 hush\"\necho more\n[ $1 != bad ]");
    let filters = "configfilters=v x;configfilters.v.type=env;configfilters.x.type=external;\
                   configfilters.x.command=sh vault;configfilters.x.timeout=1";
    labelling(&scratch, r#"${v['A']}-${v["A"]}-${x[db]}-${x['db']}"#, filters);
    let mut check = scratch.command(&["check", "-f", "a.conf"]);
    check.env("A", "1");
    assert!(check.output().unwrap().status.success() && !scratch.path("asked").exists());

    let agent = || scratch.command(&["agent", "-n", "a1", "-f", "a.conf"]);
    let mut with_variable = agent();
    with_variable.env("A", "1");
    let (label, log) = label(&scratch, with_variable);
    assert_eq!(label, "{key=1-1-db hush-db hush} 0\n");
    assert_eq!(fs::read_to_string(scratch.path("asked")).unwrap(), "db\n");
    assert!(!log.contains("hush"), "{log}");

    for (value, cause) in [
        ("${x[bad]}", "ended with exit status: 1"),
        ("${x[slow]}", "did not end within"),
        ("${v[UNSET]}", "no such variable"),
    ] {
        labelling(&scratch, value, filters);
        let refusal = agent().output().unwrap();
        let log = String::from_utf8(refusal.stderr).unwrap();
        assert!(refusal.status.code() == Some(2) && log.contains(cause), "{log}");
        assert!(!log.contains("hush"), "{log}");
    }
}
