//! What `flume-ng` accepts on a command line and an ordinary parser does not.

use std::ffi::OsString;

/// Long options that Flume also takes with one dash.
const LONG_OPTIONS: [&str; 5] = ["-name", "-conf", "-conf-file", "-no-reload-conf", "-classpath"];
const CLIENT_OPTIONS: [&str; 8] =
    ["-host", "-port", "-rpcProps", "-filename", "-dirname", "-headerFile", "-conf", "-classpath"];
const JVM_FLAGS: [&str; 4] = ["-X", "-agentlib", "-agentpath", "-javaagent"];

/// Drops JVM flags from an `agent` or `avro-client` command line, and gives its long options two dashes.
pub(super) fn normalise(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let long_options: &[&str] = match arguments.get(1).and_then(|command| command.to_str()) {
        Some("agent" | "node") => &LONG_OPTIONS,
        Some("avro-client") => &CLIENT_OPTIONS,
        _ => return arguments,
    };
    let normalise = |argument: OsString| {
        let text = argument.to_str().unwrap_or_default();
        let option = text.split_once('=').map_or(text, |(option, _)| option);
        if JVM_FLAGS.iter().any(|flag| text.starts_with(flag)) {
            None
        } else if long_options.contains(&option) {
            Some(format!("-{text}").into())
        } else {
            Some(argument)
        }
    };
    arguments.into_iter().filter_map(normalise).collect()
}
