//! Plays each game on each allocator, and prints Markdown tables. `compare.sh` installs what it needs.
//!
//! `games [GAME...]`. With no game named it also compares the counts with heaptrack's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use malloc::{ALLOCATORS, install};
use measure::{Comparison, Limits, OURS, print_header, print_row, repository, run_child};

const GAMES: [&str; 5] = ["wesnoth", "freeciv", "lua", "openttd", "crawl"];
const WAYS: [&str; 5] = [ALLOCATORS[0], ALLOCATORS[1], ALLOCATORS[2], ALLOCATORS[3], "`--profile`"];

fn script(game: &str) -> Command {
    Command::new(repository().join(format!("bench/games/scripts/{game}.sh")))
}

/// Gives the digest. `prefix` is the command that the game runs under.
fn play(game: &str, prefix: &str) -> String {
    run_child(script(game).args(prefix.split_whitespace())).output
}

/// The digest on glibc. One that another seed also gives would not show a game that went wrong.
fn expected_digest(game: &str) -> String {
    let digest = play(game, "");
    let other = run_child(script(game).env("SEED", "1000003")).output;
    assert_ne!(digest, other, "{game} gives one digest for two seeds");
    digest
}

fn recorded(folder: &str) -> String {
    format!("{folder}/spawnpool run --profile {folder}/profile --")
}

/// The game's own CPU seconds and peak MiB, and its digest.
fn timed(game: &str, prefix: &str, folder: &str) -> ([f64; 2], String) {
    // Freeciv plays as another user, who could not replace ours.
    ["times", "profile"].iter().for_each(|name| _ = fs::remove_file(Path::new(folder).join(name)));
    let digest = play(game, &format!("/usr/bin/time -f %U,%S,%M -o {folder}/times {prefix}"));
    let times = fs::read_to_string(format!("{folder}/times")).expect("`time` wrote it");
    let numbers: Vec<f64> =
        times.trim().split(',').map(|number| number.parse().expect("it is a number")).collect();
    ([numbers[0] + numbers[1], numbers[2] / 1024.0], digest)
}

fn table(title: &str, games: &[&str], runs: &Comparison<[f64; 2]>, figure: usize) {
    print_header(title, &WAYS);
    for (case, game) in games.iter().enumerate() {
        print_row(
            game,
            (0..WAYS.len()).map(|way| format!("{:.2}", runs.median(way, case, |run| run[figure]))),
        );
    }
    let mean = |way| {
        if way == OURS { "1".to_owned() } else { runs.mean(way, |run| run[figure]).to_string() }
    };
    print_row("over spawnpool, geometric mean", (0..WAYS.len()).map(mean));
}

fn counts(game: &str, folder: &str) {
    ["profile", "trace.zst"]
        .iter()
        .for_each(|name| _ = fs::remove_file(Path::new(folder).join(name)));
    play(game, &recorded(folder));
    let report = run_child(Command::new(format!("{folder}/spawnpool")).args([
        "report",
        "--json",
        &format!("{folder}/profile"),
    ]));
    let report: serde_json::Value = serde_json::from_str(&report.output).expect("it prints JSON");
    let ours = report["owners"][0]["allocs"].as_f64().expect("the heap is there");

    play(game, &format!("heaptrack --output {folder}/trace"));
    let summary = run_child(Command::new("heaptrack_print").args([
        "-p0",
        "-a0",
        "-T0",
        &format!("{folder}/trace.zst"),
    ]));
    let calls = |line: &str| {
        line.strip_prefix("calls to allocation functions: ")?.split(' ').next()?.parse().ok()
    };
    let theirs: f64 = summary.output.lines().find_map(calls).expect("it prints the count");
    println!("| {game} | {ours} | {theirs} | {:.3}% |", 100.0 * (ours - theirs).abs() / theirs);
}

fn main() -> std::io::Result<()> {
    let only: Vec<String> = std::env::args().skip(1).collect();
    let games: Vec<_> = GAMES
        .into_iter()
        .filter(|game| only.is_empty() || only.iter().any(|name| name == game))
        .collect();

    let folder =
        &format!("{}/spawnpool-games-{}", std::env::temp_dir().display(), std::process::id());
    fs::create_dir(folder)?;
    fs::set_permissions(folder, PermissionsExt::from_mode(0o1777))?;
    let prefixes = [&install(folder.as_ref())[..], &[recorded(folder)]].concat();

    let expected = Vec::from_iter(games.iter().map(|game| expected_digest(game)));
    let shape = (WAYS.len(), games.len());
    let runs = Comparison::run(
        shape,
        Limits::seconds(1800),
        |run: &[f64; 2]| run[0],
        |way, case| {
            let (figures, digest) = timed(games[case], &prefixes[way], folder);
            assert_eq!(digest, expected[case], "{} differs on {}", games[case], WAYS[way]);
            figures
        },
    );
    table("CPU seconds", &games, &runs, 0);
    table("Peak RSS, MiB", &games, &runs, 1);
    if only.is_empty() {
        println!("\n| Allocations | spawnpool | heaptrack | Difference |\n|---|---|---|---|");
        // Under heaptrack, Crawl is ended by an alarm of its own.
        games.iter().filter(|&&game| game != "crawl").for_each(|game| counts(game, folder));
    }
    fs::remove_dir_all(folder)
}
