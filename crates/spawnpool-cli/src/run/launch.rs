//! Becomes the game, with the library preloaded.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::program::Obstacle;
use super::{RunOptions, inherited, library, program};
use crate::failure::Failure;
use crate::{output, units};

pub(crate) fn run(options: &RunOptions) -> Result<ExitCode, Failure> {
    let (name, arguments) = options.command.split_first().expect("the parser requires a program");
    let path = program::find(name)
        .ok_or_else(|| Failure::in_file(Path::new(name), 0, "there is no such program"))?;
    let mut game = Command::new(&path);
    inherited::restore_for(game.arg0(name).args(arguments));

    if examine(&path, options) {
        preload(&mut game, &path, options)?;
    }
    Err(Failure::in_file(&path, 0, format_args!("cannot run it: {}", game.exec())))
}

/// Warns of what is unusual about the program, and returns whether to give it the preload.
fn examine(path: &Path, options: &RunOptions) -> bool {
    let shown = |path: &Path| units::text(&path.to_string_lossy()).to_string();
    let warn =
        |file: &Path, rest: &str| _ = writeln!(io::stderr(), "warning: {} {rest}", shown(file));
    let refuse = |file: &Path, cause: &str| {
        let lost = if options.profile.is_some() { ", and nothing is recorded" } else { "" };
        warn(file, &format!("{cause}, so the preload cannot take effect{lost}"));
        false
    };
    match program::obstacle(path) {
        Some((file, Obstacle::Blocks(cause))) => return refuse(&file, cause),
        Some((file, Obstacle::PassesOn(cause))) => warn(
            &file,
            &format!(
                "{cause}, so the preload takes effect only in the programs that it starts, and only if it keeps \
                 LD_PRELOAD for them"
            ),
        ),
        None => match program::linked_allocator(path) {
            Some((file, library)) if program::is_sanitizer(&library) => {
                return refuse(&file, "is built with a sanitizer");
            }
            Some((file, library)) => warn(
                &file,
                &format!(
                    "links {}, an allocator of its own; ours takes the place of its standard functions, and a \
                     block from ours must not reach any of its others",
                    shown(&library)
                ),
            ),
            None => {}
        },
    }
    true
}

/// Sets the variables that the library reads.
fn preload(game: &mut Command, path: &Path, options: &RunOptions) -> Result<(), Failure> {
    let mut libraries = library::install(options.checks)?.into_os_string();
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        libraries.extend([":".into(), others]);
    }
    game.env("LD_PRELOAD", libraries);
    if options.no_huge_pages {
        game.env("SPAWNPOOL_RUN_NO_HUGE_PAGES", "1");
    }
    if let Some(profile) = &options.profile {
        output::refuse_to_replace(profile, [path])?;
        match prepare(profile) {
            // The game may change its folder and `exec` another, and its children inherit this.
            Ok(path) => {
                let mut request = OsString::from(format!("{}:", std::process::id()));
                request.push(path);
                game.env("SPAWNPOOL_RUN_PROFILE", request);
                game.envs(options.exact.then_some(("SPAWNPOOL_SAMPLE", "1")));
            }
            Err(error) => {
                _ = writeln!(io::stderr(), "spawnpool: cannot record to {profile:?}: {error}")
            }
        }
    }
    Ok(())
}

/// Empties the file that every process will add to, and gives its whole path.
fn prepare(profile: &Path) -> io::Result<PathBuf> {
    if profile.is_file() || !profile.exists() {
        let file = File::options().write(true).create(true).truncate(false).open(profile)?;
        let is_claimed = matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))
            || matches!(
                fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive),
                Err(Errno::AGAIN | Errno::ACCESS)
            );
        if is_claimed {
            return Err(io::Error::other("another process is recording to it"));
        }
        file.set_len(0)?;
    }
    std::path::absolute(profile)
}
