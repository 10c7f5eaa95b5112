//! The commands on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{Folder, spawnpool};

struct Terminal {
    screen: File,
    child: Child,
    shown: Vec<u8>,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = openpt(flags).unwrap();
        unlockpt(&screen).unwrap();
        tcsetwinsize(&screen, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let end = || ioctl_tiocgptpeer(&screen, flags).unwrap();
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        let take_it = || {
            rustix::process::setsid()?;
            // SAFETY: it has no preconditions. A command that hangs then fails its test.
            unsafe { libc::alarm(120) };
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: it makes three system calls and nothing else.
        let child = unsafe { command.pre_exec(take_it) }.spawn().unwrap();
        Self { screen: screen.into(), child, shown: Vec::new() }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown).into()
    }

    /// Returns false once the command has ended.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 1 << 16];
        let count = self.screen.read(&mut bytes).unwrap_or(0);
        self.shown.extend(&bytes[..count]);
        count > 0
    }

    fn wait_for(&mut self, text: &str) -> &mut Self {
        while !self.text().contains(text) {
            assert!(self.read(), "no {text:?} in {:?}", self.text());
        }
        self
    }

    /// Gives the status, and all that was shown.
    fn end_with(&mut self, key: &str) -> (Option<i32>, String) {
        self.screen.write_all(key.as_bytes()).unwrap();
        while self.read() {}
        (self.child.wait().unwrap().code(), self.text())
    }
}

#[test]
fn the_hud_and_the_help_have_colours_unless_no_color_is_set() {
    for no_color in ["", "1"] {
        let start = |arguments| {
            let mut command = spawnpool(arguments);
            command.env("NO_COLOR", no_color);
            Terminal::start(command)
        };
        let (status, hud) = start("demo --actors 64").wait_for("▒").end_with("q");
        assert!(status == Some(0) && hud.contains("\x1b[?1049l") && hud.contains("Nothing leaked"));
        assert_eq!(hud.contains("[38;5;"), no_color.is_empty());
        assert_eq!(start("--no-such-flag").end_with("").1.contains('\x1b'), no_color.is_empty());
    }
}

#[test]
fn long_work_shows_its_progress() {
    let mut terminal = Terminal::start(spawnpool("demo --json --actors 16 --frames 1000000000000"));
    assert!(terminal.wait_for("left").end_with("\x03").1.contains("playing ["));
}

#[test]
fn top_follows_a_profile_as_it_grows() {
    let folder = Folder::new();
    let (header, rest) = include_str!("../fixtures/profile-v1.jsonl").split_once('\n').unwrap();
    folder.write("game", format!("{header}\n"));
    let mut terminal = Terminal::start(folder.command("top game"));
    assert!(!terminal.wait_for("owners").text().contains("tasks"));
    let mut file = File::options().append(true).open(folder.0.path().join("game")).unwrap();
    file.write_all(rest.as_bytes()).unwrap();
    assert_eq!(terminal.wait_for("tasks").end_with("q").0, Some(0));
}
