//! Becomes the game, with the library preloaded.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::{RunOptions, inherited, library, program};
use crate::failure::Failure;
use crate::{output, units};

pub(crate) fn run(options: &RunOptions) -> Result<ExitCode, Failure> {
    let (name, arguments) = options.command.split_first().expect("the parser requires a program");
    let path = program::find(name)
        .ok_or_else(|| Failure::in_file(Path::new(name), 0, "there is no such program"))?;
    let mut game = Command::new(&path);
    inherited::restore_for(game.arg0(name).args(arguments));

    if let Some((file, obstacle)) = program::obstacle(&path) {
        let lost = if options.profile.is_some() { ", and nothing is recorded" } else { "" };
        let file = units::text(&file.to_string_lossy());
        writeln!(
            io::stderr(),
            "warning: {file} {obstacle}, so the preload cannot take effect{lost}"
        )
        .ok();
    } else {
        let mut preload = library::install(options.checks)?.into_os_string();
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preload.extend([":".into(), others]);
        }
        game.env("LD_PRELOAD", preload);
        if options.no_huge_pages {
            game.env("SPAWNPOOL_RUN_NO_HUGE_PAGES", "1");
        }
        if let Some((file, allocator)) = program::linked_allocator(&path) {
            let [file, allocator] =
                [file, allocator].map(|path| units::text(&path.to_string_lossy()).to_string());
            writeln!(
                io::stderr(),
                "warning: {file} links {allocator}, an allocator of its own; ours takes the place of its \
                 standard functions, and a block from ours must not reach any of its others"
            )
            .ok();
        }
        if let Some(profile) = &options.profile {
            output::refuse_to_replace(profile, [path.as_path()])?;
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
    }
    Err(Failure::in_file(&path, 0, format_args!("cannot run it: {}", game.exec())))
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
