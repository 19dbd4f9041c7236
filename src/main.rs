//! The `flumers` command.

fn main() -> std::process::ExitCode {
    flumers::cli::run(std::env::args_os())
}
