//! Runs the app each way, and prints a Markdown table.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use measure::{Comparison, Limits, OURS, Ratio, cargo_build, median, print_header, print_row};

/// Two processes of one program can differ by 4%, for as long as they run. So the interval is over launches.
const LAUNCHES: usize = 8;
const ROUNDS: usize = 25;
const WAYS: [(&str, &str); 5] = [
    ("`Tracked`", "bevy-on-tracked"),
    ("`Tracked` and the plugin", "bevy-with-plugin"),
    ("`Global`", "bevy-on-global"),
    ("system allocator", "bevy-on-system"),
    ("mimalloc", "bevy-on-mimalloc"),
];

/// The frame time of each turn.
fn launch(built: &Path) -> Comparison<f64> {
    let mut apps = WAYS.map(|(_, program)| {
        let command =
            Command::new(built.join(program)).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut app = command.expect("it was built");
        (BufReader::new(app.stdout.take().expect("it is piped")).lines(), app)
    });
    // The machine's speed drifts within seconds, so all stay running and take short turns.
    let limits = Limits { least_rounds: ROUNDS, time: Duration::ZERO };
    let turns = Comparison::run(
        (WAYS.len(), 1),
        limits,
        |&time| time,
        |way, _| {
            let (times, app) = &mut apps[way];
            writeln!(app.stdin.as_ref().expect("it is piped")).expect("it is running");
            times.next().and_then(|line| line.ok()?.parse().ok()).expect("it prints a number")
        },
    );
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
    print_header("", &["ms for a frame", "over `Tracked`"]);
    for (way, (title, _)) in WAYS.iter().enumerate() {
        let time = median(launches.iter().flat_map(|turns| turns.runs(way, 0).copied()));
        let ratio = match way {
            OURS => "1".to_owned(),
            _ => Ratio::of(launches.iter().map(|turns| turns.mean(way, |&time| time).mean))
                .to_string(),
        };
        print_row(title, [format!("{time:.2}"), ratio]);
    }
}
