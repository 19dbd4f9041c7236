//! What Flume's start script does before Java runs, for a link named `flume-ng`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use super::output::{self, REFUSED};

const LINK: &str = "flume-ng";
/// The program's name once `flume-env.sh` has run.
const SOURCED: &str = "flume-ng+env";

/// The file is a bash script, so bash runs it, and then becomes this program again. One that was
/// saved on Windows is cleaned first. As in Flume, an inherited `JAVA_OPTS` is not used.
const SOURCE_AND_RETURN: &str = r#"
unset JAVA_OPTS
__text=$(<"$1") __command=("${@:2}")
__clean=${__text#$'\xef\xbb\xbf'}
__clean=${__clean//$'\r'/}
if [[ $__clean == "$__text" ]]; then source "$1"; else eval "$__clean"; fi
export JAVA_OPTS FLUME_JAVA_OPTS
exec -a "$0" "${__command[@]}"
"#;

/// Gives the command line to run. An error has been shown, and is the exit status.
pub(super) fn prepare(mut arguments: Vec<OsString>) -> Result<Vec<OsString>, ExitCode> {
    let name = arguments.first().and_then(|program| Path::new(program).file_name());
    let variables: &[&str] = match name.and_then(OsStr::to_str) {
        Some(SOURCED) => &["JAVA_OPTS", "FLUME_JAVA_OPTS"],
        Some(LINK) => match script_of(&arguments) {
            None => &["FLUME_JAVA_OPTS"],
            Some(script) => {
                let error = source(&script, &arguments[1..]);
                return Err(output::fail(
                    REFUSED,
                    format_args!("cannot run {script:?} with bash: {error}"),
                ));
            }
        },
        _ => return Ok(arguments),
    };
    match arguments.get(1).and_then(|command| command.to_str()) {
        Some("agent" | "node" | "avro-client" | "check") => {
            let options = Vec::from_iter(variables.iter().filter_map(env::var_os));
            let words = options.iter().flat_map(|it| it.as_bytes().split(u8::is_ascii_whitespace));
            let properties = words.filter(|word| word.starts_with(b"-D") && word.len() > 2);
            // Those on the command line come later, and win.
            arguments.splice(2..2, properties.map(|word| OsStr::from_bytes(word).into()));
        }
        Some("version" | "tool") => {
            if let Some(at) = conf_flag(&arguments) {
                arguments.drain(at..at + 2);
            }
        }
        _ => {}
    }
    if arguments.extract_if(.., |it| *it == "-d" || *it == "--dryrun").count() == 0 {
        return Ok(arguments);
    }
    // A property may be a password.
    let shown =
        arguments[1..].iter().map(|it| it.to_string_lossy()).map(|it| match it.split_once('=') {
            Some((key, _)) if key.starts_with("-D") => format!("{key}=..."),
            _ => it.into_owned(),
        });
    Err(output::print(|out| writeln!(out, "flumers {}", Vec::from_iter(shown).join(" "))))
}

fn conf_flag(arguments: &[OsString]) -> Option<usize> {
    arguments.windows(2).rposition(|pair| ["-c", "--conf", "-conf"].iter().any(|it| pair[0] == *it))
}

fn script_of(arguments: &[OsString]) -> Option<PathBuf> {
    let joined = arguments.iter().rev().find_map(|it| it.as_bytes().strip_prefix(b"--conf="));
    let folder = (conf_flag(arguments).map(|at| arguments[at + 1].clone()))
        .or_else(|| joined.map(|it| OsStr::from_bytes(it).into()))
        .or_else(|| env::var_os("FLUME_CONF_DIR"))?;
    // The dot keeps bash from searching its PATH.
    Some(Path::new(".").join(folder).join("flume-env.sh")).filter(|script| script.exists())
}

/// Returns only if it fails.
fn source(script: &Path, arguments: &[OsString]) -> io::Error {
    match fs::File::open(script).and_then(|_| env::current_exe()) {
        Err(error) => error,
        Ok(program) => {
            let mut bash = Command::new("bash");
            bash.args(["-c", SOURCE_AND_RETURN, SOURCED])
                .arg(script)
                .arg(program)
                .args(arguments)
                .exec()
        }
    }
}
