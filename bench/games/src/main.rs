//! Plays each game on each allocator, and prints Markdown tables.
//!
//! `games [GAME...]`

use games::{chosen_games, expected_digest, new_folder, timed};
use malloc::{ALLOCATORS, install};
use measure::{Comparison, Limits, OURS, print_header, print_row};

fn table(title: &str, games: &[&str], runs: &Comparison<[f64; 3]>, figure: usize) {
    print_header(title, &ALLOCATORS);
    for (case, game) in games.iter().enumerate() {
        print_row(
            game,
            (0..ALLOCATORS.len())
                .map(|way| format!("{:.2}", runs.median(way, case, |run| run[figure]))),
        );
    }
    let mean = |way| {
        if way == OURS { "1".to_owned() } else { runs.mean(way, |run| run[figure]).to_string() }
    };
    print_row("over spawnpool, geometric mean", (0..ALLOCATORS.len()).map(mean));
}

fn main() -> std::io::Result<()> {
    let (games, folder) = (chosen_games(), &new_folder()?);
    let prefixes = install(folder.as_ref());
    let expected = Vec::from_iter(games.iter().map(|game| expected_digest(game)));
    let shape = (ALLOCATORS.len(), games.len());
    let runs = Comparison::run(
        shape,
        Limits::seconds(1800),
        |run: &[f64; 3]| run[0],
        |way, case| {
            let (figures, digest) = timed(games[case], &prefixes[way], folder);
            assert_eq!(digest, expected[case], "{} differs on {}", games[case], ALLOCATORS[way]);
            figures
        },
    );
    table("CPU seconds", &games, &runs, 0);
    table("Peak RSS, MiB", &games, &runs, 1);
    std::fs::remove_dir_all(folder)
}
