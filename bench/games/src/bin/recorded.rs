//! What a recording costs each game, how near its estimates are, and exact mode beside heaptrack.
//!
//! `recorded [GAME...]`

use std::collections::HashMap;
use std::process::Command;

use games::{chosen_games, expected_digest, new_folder, timed};
use measure::{Comparison, Limits, Ratio, cargo_build, print_header, print_row, run_child};

const EXACT_ROUNDS: usize = 2;

struct Bench<'a> {
    folder: &'a str,
    games: Vec<(&'a str, String)>,
}

impl Bench<'_> {
    fn play(&self, case: usize, options: Option<&str>) -> [f64; 3] {
        let (folder, (game, expected)) = (self.folder, &self.games[case]);
        let options =
            options.map_or(String::new(), |more| format!("--profile {folder}/profile {more}"));
        let (figures, digest) =
            timed(game, &format!("{folder}/spawnpool run {options} --"), folder);
        assert_eq!(digest, *expected, "{game} differs with {options}");
        figures
    }

    fn report(&self, options: &[&str]) -> String {
        let mut command = Command::new(format!("{}/spawnpool", self.folder));
        run_child(command.args(["report", "profile"]).args(options).current_dir(self.folder)).output
    }

    /// The calls and the bytes of the last profile, for each run of innermost calls, a whole stack too.
    fn sums(&self) -> [HashMap<String, f64>; 2] {
        ["allocs", "bytes"].map(|view| {
            let mut sums = HashMap::new();
            for line in self.report(&["--folded", view]).lines() {
                let (stack, number) = line.rsplit_once(' ').expect("it ends with a number");
                let starts = stack.match_indices(';').rev().take(3).map(|(at, _)| at);
                for start in starts.chain([0, stack.len()]) {
                    *sums.entry(stack[start..].into()).or_default() +=
                        number.parse::<f64>().expect("it is one");
                }
            }
            sums
        })
    }

    fn default_cost(&self) {
        let play = |way, case| self.play(case, (way == 1).then_some(""));
        let runs = Comparison::run(
            (2, self.games.len()),
            Limits::seconds(600),
            |run: &[f64; 3]| run[0],
            play,
        );
        print_header("`--profile`, over `run` alone", &["CPU time", "Peak RSS"]);
        for (case, (game, _)) in self.games.iter().enumerate() {
            print_row(game, [0, 1].map(|figure| runs.ratio(1, case, |run| run[figure])));
        }
        print_row("geometric mean", [0, 1].map(|figure| runs.mean(1, |run| run[figure])));
    }

    /// Of the stacks that have a tenth of all: how many there are, and the worst estimate.
    fn worst_estimate(&self, case: usize) -> String {
        let exact = self.sums();
        self.play(case, Some(""));
        let errors = exact.iter().zip(self.sums()).flat_map(|(exact, estimated)| {
            let large = exact.iter().filter(|&(_, &sum)| sum >= exact[""] / 10.0);
            large.map(move |(stack, sum)| (estimated.get(stack).unwrap_or(&0.0) / sum - 1.0).abs())
        });
        let errors = Vec::from_iter(errors);
        format!("{:.0}% of {}", 100.0 * errors.iter().copied().fold(0.0, f64::max), errors.len())
    }

    fn heaptracks_calls(&self) -> String {
        let mut command = Command::new("heaptrack_print");
        let summary =
            run_child(command.args(["-p0", "-a0", "-T0", "trace.zst"]).current_dir(self.folder))
                .output;
        let calls = |line: &str| {
            Some(line.strip_prefix("calls to allocation functions: ")?.split(' ').next()?.into())
        };
        summary.lines().find_map(calls).expect("it prints the count")
    }

    fn exact_mode(&self) {
        let titles = [
            "Calls",
            "heaptrack's",
            "Seconds added",
            "heaptrack's",
            "Ours over its",
            "Worst estimate",
        ];
        print_header("`--exact`", &titles);
        let mut ratios = Vec::new();
        for (case, &(game, _)) in self.games.iter().enumerate() {
            let (mut ours, mut theirs, mut their_calls) = (0.0, 0.0, None);
            for _ in 0..EXACT_ROUNDS {
                // Under heaptrack, Crawl is ended by an alarm of its own.
                if game != "crawl" {
                    let clock =
                        |prefix: &str| timed(game, prefix, self.folder).0[2] / EXACT_ROUNDS as f64;
                    theirs +=
                        -clock("env") + clock(&format!("heaptrack --output {}/trace", self.folder));
                    their_calls = Some(self.heaptracks_calls());
                }
                ours += (-self.play(case, None)[2] + self.play(case, Some("--exact"))[2])
                    / EXACT_ROUNDS as f64;
            }
            let report: serde_json::Value =
                serde_json::from_str(&self.report(&["--json"])).expect("it prints JSON");
            ratios.extend(their_calls.as_ref().map(|_| ours / theirs));
            let [theirs, ratio] = [theirs, ours / theirs]
                .map(|figure| their_calls.as_ref().map(|_| format!("{figure:.2}")));
            let [calls, ours] =
                [report["owners"][0]["allocs"].to_string(), format!("{ours:.2}")].map(Some);
            let cells = [calls, their_calls, ours, theirs, ratio, Some(self.worst_estimate(case))];
            print_row(game, cells.map(Option::unwrap_or_default));
        }
        print_row(
            "geometric mean",
            ["", "", "", "", &format!("{:.2}", Ratio::of(ratios).mean), ""],
        );
    }
}

fn main() -> std::io::Result<()> {
    let folder = &new_folder()?;
    std::fs::copy(
        cargo_build(".", "release", &[]).join("spawnpool"),
        format!("{folder}/spawnpool"),
    )?;
    let games = chosen_games().into_iter().map(|game| (game, expected_digest(game))).collect();
    let bench = Bench { folder, games };
    bench.default_cost();
    bench.exact_mode();
    std::fs::remove_dir_all(folder)
}
