//! `spawnpool run`

#[cfg(has_preload)]
mod inherited;
#[cfg(has_preload)]
mod launch;
#[cfg(has_preload)]
mod library;
#[cfg(has_preload)]
mod program;

use std::ffi::OsString;
use std::path::PathBuf;

#[cfg(has_preload)]
pub(crate) use launch::run;

#[derive(clap::Args)]
#[command(
    after_help = "The game takes this command's place, so its status, signals, input and output are its own.\n\n\
    Example:\n  spawnpool run --profile game.jsonl -- ./game --level 3\n  spawnpool report game.jsonl"
)]
pub(crate) struct RunOptions {
    /// Record the game's heap, and that of every program it starts, for report, top and tune
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Record every call with its stack, which is slower and takes some 10 bytes for each
    #[arg(long, requires = "profile")]
    exact: bool,
    /// Stop at double frees, overruns and writes after free, and list what was never freed
    #[arg(long)]
    checks: bool,
    /// Ask for no transparent huge pages, which is slower and can be leaner
    #[arg(long)]
    no_huge_pages: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "GAME")]
    command: Vec<OsString>,
}

#[cfg(not(has_preload))]
pub(crate) fn run(
    _options: &RunOptions,
) -> Result<std::process::ExitCode, crate::failure::Failure> {
    Err(crate::failure::Failure::new("this command is for Linux with glibc, on x86-64 or AArch64"))
}
