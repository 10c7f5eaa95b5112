//! `spawnpool completions`

use std::io::{self, Write};
use std::process::ExitCode;

use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(spawnpool completions bash)\n  \
    spawnpool completions fish > ~/.config/fish/completions/spawnpool.fish")]
pub(crate) struct CompletionsOptions {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

pub(crate) fn run(
    options: &CompletionsOptions,
    mut command: clap::Command,
) -> Result<ExitCode, Failure> {
    // Not straight to the output, where a closed pipe would be a panic.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "spawnpool", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
