//! Builds the module for each allocator, runs it under node, and prints a Markdown table.
//! It needs Rust's wasm32-unknown-unknown target.

use std::process::Command;

use measure::{Comparison, Limits, OURS, cargo_build, print_header, print_row, run_child};

const TARGET: &str = "wasm32-unknown-unknown";
const WORKLOADS: [&str; 5] = ["tasks", "spawn", "astar", "frame", "levels"];
/// Each with its feature.
const ALLOCATORS: [(&str, &str); 4] =
    [("`Global`", "global"), ("`Tracked`", "tracked"), ("default", ""), ("talc", "talc")];
/// A module's memory never shrinks, so its final size is its peak.
const HOST: &str = "
    const { exports } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(process.argv[1])));
    const start = performance.now(), checksum = exports.play(Number(process.argv[2]));
    console.log(`${performance.now() - start} ${exports.memory.buffer.byteLength / 2 ** 20} ${checksum}`);";

fn main() {
    let modules = ALLOCATORS.map(|(_, feature)| {
        let folder = cargo_build(
            "bench",
            "lto",
            &["--package", "wasm-heaps", "--lib", "--target", TARGET, "--features", feature],
        );
        let (built, kept) = (
            folder.with_file_name(TARGET).join("lto/wasm_heaps.wasm"),
            folder.join(format!("on-{feature}.wasm")),
        );
        std::fs::copy(built, &kept).map(|_| kept).expect("it was built")
    });
    let time = |run: &Vec<f64>| run[0];
    let shape = (modules.len(), WORKLOADS.len());
    let comparison = Comparison::run(shape, Limits::seconds(300), time, |who, case| {
        let mut node = Command::new("node");
        // A workload is one call, which would otherwise stay in the baseline compiler's code.
        node.args(["--no-liftoff", "--eval", HOST]).arg(&modules[who]);
        let output = run_child(node.arg(workloads::position(WORKLOADS[case]).to_string())).output;
        output.split_whitespace().map(|word| word.parse().expect("it is a number")).collect()
    });
    print_header("Time over `Global`'s, and peak MiB", &ALLOCATORS.map(|(name, _)| name));
    for (case, workload) in WORKLOADS.iter().enumerate() {
        assert!(comparison.agree(case, |run| run[2]), "{workload} differs");
        let cell = |who| {
            let time = match who {
                OURS => format!("{:.0} ms", comparison.median(who, case, time)),
                _ => comparison.ratio(who, case, time).to_string(),
            };
            format!("{time}, {:.1}", comparison.median(who, case, |run| run[1]))
        };
        print_row(workload, (0..modules.len()).map(cell));
    }
}
