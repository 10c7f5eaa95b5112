//! Plays the games under any command. `compare.sh` installs what they need.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use measure::{repository, run_child};

const GAMES: [&str; 5] = ["wesnoth", "freeciv", "lua", "openttd", "crawl"];

/// Those that the arguments name, or else all.
pub fn chosen_games() -> Vec<&'static str> {
    let is_chosen =
        |game: &&str| std::env::args().len() == 1 || std::env::args().any(|name| name == *game);
    GAMES.into_iter().filter(is_chosen).collect()
}

/// One that any user may write to, since Freeciv plays as another.
pub fn new_folder() -> std::io::Result<String> {
    let folder =
        format!("{}/spawnpool-games-{}", std::env::temp_dir().display(), std::process::id());
    fs::create_dir(&folder)?;
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o1777)).map(|()| folder)
}

fn script(game: &str) -> Command {
    Command::new(repository().join(format!("bench/games/scripts/{game}.sh")))
}

/// Gives the digest. `prefix` is the command that the game runs under.
fn play(game: &str, prefix: &str) -> String {
    run_child(script(game).args(prefix.split_whitespace())).output
}

/// The digest on glibc. One that another seed also gives would not show a game that went wrong.
pub fn expected_digest(game: &str) -> String {
    let digest = play(game, "");
    let other = run_child(script(game).env("SEED", "1000003")).output;
    assert_ne!(digest, other, "{game} gives one digest for two seeds");
    digest
}

/// The game's CPU seconds, peak MiB and seconds on the clock, and its digest.
pub fn timed(game: &str, prefix: &str, folder: &str) -> ([f64; 3], String) {
    // Another user could not replace ours.
    ["times", "profile", "trace.zst"]
        .iter()
        .for_each(|name| _ = fs::remove_file(Path::new(folder).join(name)));
    let digest = play(game, &format!("/usr/bin/time -f %U,%S,%M,%e -o {folder}/times {prefix}"));
    let times = fs::read_to_string(format!("{folder}/times")).expect("`time` wrote it");
    let numbers: Vec<f64> =
        times.trim().split(',').map(|number| number.parse().expect("it is a number")).collect();
    ([numbers[0] + numbers[1], numbers[2] / 1024.0, numbers[3]], digest)
}
