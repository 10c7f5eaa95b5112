//! Plays each game on each allocator, and prints Markdown tables. `compare.sh` installs what it needs.
//!
//! `games [ROUNDS [GAME...]]`. With no game named it also compares the counts with heaptrack's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use measure::{cargo_build, interleave, median, repository, run_child};

const GAMES: [&str; 5] = ["wesnoth", "freeciv", "lua", "openttd", "crawl"];
const WAYS: [&str; 6] = ["spawnpool", "glibc", "jemalloc", "tcmalloc", "mimalloc", "`--profile`"];
const PEERS: [&str; 3] = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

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

fn prefix(way: usize, folder: &str) -> String {
    match way {
        0 => format!("{folder}/spawnpool run --"),
        1 => String::new(),
        2..5 => format!("env LD_PRELOAD={}", PEERS[way - 2]),
        _ => format!("{folder}/spawnpool run --profile {folder}/profile --"),
    }
}

/// The game's own CPU seconds and peak MiB, and its digest.
fn timed(game: &str, way: usize, folder: &str) -> ([f64; 2], String) {
    // Freeciv plays as another user, who could not replace ours.
    ["times", "profile"].iter().for_each(|name| _ = fs::remove_file(Path::new(folder).join(name)));
    let digest =
        play(game, &format!("/usr/bin/time -f %U,%S,%M -o {folder}/times {}", prefix(way, folder)));
    let times = fs::read_to_string(format!("{folder}/times")).expect("`time` wrote it");
    let numbers: Vec<f64> =
        times.trim().split(',').map(|number| number.parse().expect("it is a number")).collect();
    ([numbers[0] + numbers[1], numbers[2] / 1024.0], digest)
}

fn table(title: &str, games: &[&str], figures: &[Vec<f64>]) {
    println!("\n| {title} | {} |\n|{}", WAYS.join(" | "), "---|".repeat(WAYS.len() + 1));
    let row = |title: &str, cell: &dyn Fn(usize) -> f64| {
        let cells: Vec<_> = (0..WAYS.len()).map(|way| format!("{:.2}", cell(way))).collect();
        println!("| {title} | {} |", cells.join(" | "));
    };
    games.iter().zip(figures).for_each(|(game, figures)| row(game, &|way| figures[way]));
    let mean = |way: usize| {
        figures.iter().map(|game| (game[way] / game[0]).ln()).sum::<f64>() / games.len() as f64
    };
    row("over spawnpool, geometric mean", &|way| mean(way).exp());
}

fn counts(game: &str, folder: &str) {
    ["profile", "trace.zst"]
        .iter()
        .for_each(|name| _ = fs::remove_file(Path::new(folder).join(name)));
    play(game, &prefix(WAYS.len() - 1, folder));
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
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let rounds = arguments
        .first()
        .map_or(5, |rounds| rounds.parse().expect("the number of rounds comes first"));
    let only = arguments.get(1..).unwrap_or_default();
    let games: Vec<_> = GAMES
        .into_iter()
        .filter(|game| only.is_empty() || only.iter().any(|name| name == game))
        .collect();

    let folder =
        &format!("{}/spawnpool-games-{}", std::env::temp_dir().display(), std::process::id());
    fs::create_dir(folder)?;
    fs::set_permissions(folder, PermissionsExt::from_mode(0o1777))?;
    fs::copy(cargo_build(".", "release", &[]).join("spawnpool"), format!("{folder}/spawnpool"))?;
    for peer in PEERS {
        let mut bindings = Command::new("sh");
        bindings
            .args(["-c", "LD_DEBUG=bindings ls / 2>&1 | grep \"symbol .malloc'\""])
            .env("LD_PRELOAD", peer);
        assert!(
            run_child(&mut bindings).output.contains(&format!("{peer} [0]: normal")),
            "{peer} has no effect"
        );
    }

    let (mut seconds, mut memory) = (Vec::new(), Vec::new());
    for game in &games {
        let expected = expected_digest(game);
        let runs = interleave(WAYS.len(), rounds, |way| {
            let (figures, digest) = timed(game, way, folder);
            assert_eq!(digest, expected, "{game} differs on {}", WAYS[way]);
            figures
        });
        let middles = |figure: usize| {
            runs.iter().map(|runs| median(runs.iter().map(|run| run[figure]))).collect()
        };
        seconds.push(middles(0));
        memory.push(middles(1));
    }
    table("CPU seconds", &games, &seconds);
    table("Peak RSS, MiB", &games, &memory);
    if only.is_empty() {
        println!("\n| Allocations | spawnpool | heaptrack | Difference |\n|---|---|---|---|");
        // Under heaptrack, Crawl is ended by an alarm of its own.
        games.iter().filter(|&&game| game != "crawl").for_each(|game| counts(game, folder));
    }
    fs::remove_dir_all(folder)
}
