//! `flumers generate`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;

use super::output::{self, REFUSED};

/// Make man pages or shell completions
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Write a man page for each command
    Man {
        /// The folder for the pages, such as ~/.local/share/man/man1
        dir: PathBuf,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell to make it for
        shell: Shell,
    },
}

pub(super) fn run(args: Args, mut command: clap::Command) -> ExitCode {
    match args {
        Args::Man { dir } => {
            let made = std::fs::create_dir_all(&dir);
            match made.and_then(|()| clap_mangen::generate_to(command, &dir)) {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => {
                    output::fail(REFUSED, format_args!("cannot write to {dir:?}: {error}"))
                }
            }
        }
        Args::Completions { shell } => {
            // The generator panics if it can't write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "flumers", &mut script);
            output::print(|out| out.write_all(&script))
        }
    }
}
