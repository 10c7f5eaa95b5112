//! The commands, run as a user would.

#[cfg(has_preload)]
mod answers;
mod game;
#[cfg(has_preload)]
mod guest;
#[cfg(target_os = "linux")]
mod oversized;
mod profiles;
#[cfg(has_preload)]
mod recorded_games;
#[cfg(has_preload)]
mod resident;
#[cfg(has_preload)]
mod run;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(has_preload)]
mod verdicts;

use std::process::{Command, Output};

fn spawnpool(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spawnpool"));
    command.args(arguments.split(' '));
    command
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(output: Output, message: &str) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{stderr}");
    assert!(stderr.contains(message) && !stderr.contains('\x1b'), "{stderr}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_past_a_limit_is_refused_within_1_gib_of_addresses() {
    for oversized::Case { command, message, text } in oversized::CASES {
        let (folder, mut shell) = (Folder::new(), Command::new("sh"));
        folder.write("small", oversized::MAP).write("big", text());
        shell.args([
            "-c",
            &format!("ulimit -v 1048576 && exec \"$0\" {command}"),
            env!("CARGO_BIN_EXE_spawnpool"),
        ]);
        let output = shell.current_dir(&folder.0).output().unwrap();
        assert!(output.stderr.starts_with(b"error: big:"), "{message}: {output:?}");
        assert_refused(output, message);
    }
}

#[test]
fn each_command_has_an_example_and_is_completed_by_each_shell() {
    let print = |arguments: &str| stdout(spawnpool(arguments).output().unwrap());
    let scripts =
        ["bash", "zsh", "fish", "powershell"].map(|shell| print(&format!("completions {shell}")));
    for command in ["demo", "paths", "run", "report", "top", "tune", "completions"] {
        let help = print(&format!("{command} --help"));
        assert!(help.split_once("Example").unwrap().1.contains(&format!("spawnpool {command}")));
        assert!(
            scripts.iter().all(|script| script.contains(command) && script.contains("headroom"))
        );
    }
    assert!(print("--help").contains("Examples:"));
    assert_eq!(print("--version"), concat!("spawnpool ", env!("CARGO_PKG_VERSION"), "\n"));
}

/// An empty folder to run commands in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = spawnpool(arguments);
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.0.path());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&stdout(self.run(&format!("{arguments} --json")))).unwrap()
    }
}
