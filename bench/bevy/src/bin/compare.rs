//! Runs the app each way, and prints a Markdown table.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use measure::{cargo_build, interleave, median};

/// Two processes of one program can differ by 4%, for as long as they run.
const LAUNCHES: usize = 8;
const ROUNDS: usize = 25;
const WAYS: [(&str, &str); 5] = [
    ("`Tracked`", "bevy-on-tracked"),
    ("`Tracked` and the plugin", "bevy-with-plugin"),
    ("`Global`", "bevy-on-global"),
    ("system allocator", "bevy-on-system"),
    ("mimalloc", "bevy-on-mimalloc"),
];

/// For each way, the frame time of each turn.
fn launch(built: &Path) -> Vec<Vec<f64>> {
    let mut apps = WAYS.map(|(_, program)| {
        let command =
            Command::new(built.join(program)).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut app = command.expect("it was built");
        (BufReader::new(app.stdout.take().expect("it is piped")).lines(), app)
    });
    // The machine's speed drifts within seconds, so all stay running and take short turns.
    let turns = interleave(WAYS.len(), ROUNDS, |way| {
        let (times, app) = &mut apps[way];
        writeln!(app.stdin.as_ref().expect("it is piped")).expect("it is running");
        times.next().and_then(|line| line.ok()?.parse().ok()).expect("it prints a number")
    });
    for (_, mut app) in apps {
        app.wait().expect("it ends with its input");
    }
    turns
}

fn main() {
    cargo_build("bench", "release", &["--package", "bevy-frames"]);
    let built = cargo_build(
        "bench",
        "release",
        &["--package", "bevy-frames", "--features", "plugin", "--bin", WAYS[1].1],
    );
    let launches = [(); LAUNCHES].map(|()| launch(&built));
    let times = |way: usize| launches.iter().flat_map(move |turns| turns[way].iter().copied());
    println!("| | ms for a frame | over `Tracked` |\n|---|---|---|");
    for (way, (title, _)) in WAYS.iter().enumerate() {
        let ratio = median(times(way).zip(times(0)).map(|(time, tracked)| time / tracked));
        println!("| {title} | {:.2} | {ratio:.3} |", median(times(way)));
    }
}
