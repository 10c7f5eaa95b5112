//! Builds and runs the programs that are measured.

use std::io::read_to_string;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

/// A program that ran and succeeded.
pub struct Finished {
    /// All that it printed.
    pub output: String,
    /// Its peak resident memory.
    pub peak_mib: f64,
    /// From its start to its end.
    pub seconds: f64,
}

impl Finished {
    /// The number on the line that it printed as `NAME NUMBER`.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.output
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

/// Whether the variable `MEASURE_WITHOUT_HUGE_PAGES` turns them off for every program.
pub fn is_without_huge_pages() -> bool {
    std::env::var_os("MEASURE_WITHOUT_HUGE_PAGES").is_some()
}

/// Runs `command` to its end, and panics if it fails.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
pub fn run_child(command: &mut Command) -> Finished {
    #[cfg(target_os = "linux")]
    if is_without_huge_pages() {
        // SAFETY: the call takes no pointers. Children inherit the setting.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) }, 0);
    }
    let start = Instant::now();
    let mut child = command
        .stdout(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let output = read_to_string(child.stdout.take().expect("it is piped")).expect("it prints text");
    let mut status = -1;
    // SAFETY: zeroes are a valid `rusage`, and both pointers are to our own variables.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{command:?} failed");
    Finished {
        output,
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
        seconds: start.elapsed().as_secs_f64(),
    }
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Builds in a workspace of the checkout, and gives the folder of the programs.
pub fn cargo_build(workspace: &str, profile: &str, arguments: &[&str]) -> PathBuf {
    cargo_build_in(&repository().join(workspace), profile, arguments)
}

/// The same in any workspace.
pub fn cargo_build_in(workspace: &Path, profile: &str, arguments: &[&str]) -> PathBuf {
    let target = workspace.join("target");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args(["build", "--quiet", "--profile", profile]);
    run_child(cargo.arg("--target-dir").arg(&target).args(arguments));
    target.join(profile)
}
