//! Plays a plan from three seeds on a fourth, and times `report` and `tune` on long profiles.

use std::process::Command;

use measure::{cargo_build, median, run_child};
use serde_json::Value;

fn main() -> std::io::Result<()> {
    let built = cargo_build(".", "release", &[]);
    let folder = built.join("profiles");
    std::fs::create_dir_all(&folder)?;
    let run = |arguments: String| {
        run_child(
            Command::new(built.join("spawnpool")).args(arguments.split(' ')).current_dir(&folder),
        )
    };

    println!(
        "| `--pools` | Overflows | Reserved KiB | Reserved over peak | The same with no plan |\n|---|---|---|---|---|"
    );
    for pools in ["all", "group", "actor"] {
        let demo = format!("demo --json --frames 2000 --pools {pools} --seed");
        (1..=3).for_each(|seed| _ = run(format!("{demo} {seed} --profile {seed}.jsonl")));
        run("tune 1.jsonl 2.jsonl 3.jsonl --output plan.toml".into());
        let [[overflows, reserved, peak], [_, plain_reserved, plain_peak]] =
            [" --plan plan.toml", ""].map(|plan| {
                let summary: Value = serde_json::from_str(&run(format!("{demo} 4{plan}")).output)
                    .expect("it prints JSON");
                ["overflows", "reserved_bytes", "peak_bytes"]
                    .map(|key| summary[key].as_f64().expect("it has the key"))
            });
        let kib = reserved / 1024.0;
        println!(
            "| {pools} | {overflows} | {kib:.0} | {:.2} | {:.2} |",
            reserved / peak,
            plain_reserved / plain_peak
        );
    }

    println!("\n| Command | Profile MB | Seconds | Peak RSS MiB |\n|---|---|---|---|");
    for frames in [100, 1000] {
        let mut demo = Command::new(built.join("spawnpool"));
        demo.args(["demo", "--json", "--profile", "long.jsonl", "--frames", &frames.to_string()]);
        run_child(demo.env("SPAWNPOOL_SAMPLE", "exact").current_dir(&folder));
        let megabytes = folder.join("long.jsonl").metadata()?.len() as f64 / 1e6;
        for command in ["report long.jsonl", "tune long.jsonl --output plan.toml"] {
            let (seconds, memory): (Vec<_>, Vec<_>) =
                (0..3).map(|_| run(command.into())).map(|run| (run.seconds, run.peak_mib)).unzip();
            let name = command.split(' ').next().unwrap_or_default();
            println!(
                "| `{name}` | {megabytes:.0} | {:.2} | {:.1} |",
                median(seconds),
                median(memory)
            );
        }
    }
    std::fs::remove_dir_all(folder)
}
