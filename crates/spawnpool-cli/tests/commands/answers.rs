//! What `report` answers about a game in which each answer is planted.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Folder, assert_refused, stdout};

const GAME: &str = include_str!("planted.c");

impl Folder {
    /// It has the game, and its profile `p`.
    fn planted(options: &str) -> Self {
        let folder = Self::new();
        folder.compile(GAME, "-DSCREEN -shared -fPIC -o libscreen.so");
        folder.compile(GAME, "-L. -lscreen -Wl,-rpath,$ORIGIN");
        stdout(folder.run(&format!("run --profile p {options}-- ./game")));
        folder
    }

    /// By the innermost function.
    fn folded(&self, arguments: &str) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for line in stdout(self.run(&format!("report p --folded {arguments}"))).lines() {
            let (stack, number) = line.rsplit_once(' ').unwrap();
            *sums.entry(stack.rsplit(';').next().unwrap().into()).or_default() +=
                number.parse::<u64>().unwrap();
        }
        sums
    }

    pub(crate) fn tool(&self, line: &str) {
        stdout(Command::new("sh").args(["-c", line]).current_dir(&self.0).output().unwrap());
    }
}

fn function(entry: &Value) -> &str {
    entry["stack"][0].as_str().unwrap().split(' ').next().unwrap()
}

pub(crate) fn functions(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(function).collect()
}

fn sum_of_bytes(entries: &Value) -> u64 {
    entries.as_array().unwrap().iter().map(|entry| entry["bytes"].as_u64().unwrap()).sum()
}

#[test]
fn each_question_has_its_planted_answer_from_samples_and_from_every_call() {
    for options in ["", "--exact "] {
        let report = Folder::planted(options).json("report p");
        assert_eq!(
            [&report["frames"], &report["sampling"]["exact"]],
            [&json!(600), &json!(!options.is_empty())]
        );

        let peak = &report["peak"];
        let part = |key: &str| peak[key].as_u64().unwrap();
        assert_eq!(
            (&functions(&peak["stacks"])[..2], part("frame")),
            (&["unpack_cutscene", "load_level"][..], 300)
        );
        let rest = part("other_stacks_bytes") + part("padding_bytes") + part("unsampled_bytes");
        assert_eq!(sum_of_bytes(&peak["stacks"]) + rest, part("bytes"));
        assert_eq!(sum_of_bytes(&peak["budgets"]) + part("other_budgets_bytes"), part("bytes"));
        assert_eq!(part("bytes") >> 20, 24);

        assert_eq!(
            (functions(&report["leaks"][0]["sites"]), report["leaks"].get(1)),
            (vec!["remember_sound"], None)
        );
        let spike = &report["spikes"][0];
        assert_eq!(
            (&spike["frame"], functions(&spike["stacks"])),
            (&json!(300), vec!["unpack_cutscene"])
        );
        assert_eq!(report["spikes"].get(1), None);
        let owner = &report["owners"][0];
        assert_eq!([&owner["busiest_frame"], &owner["heaviest_frame"]], [300, 300], "{owner}");
        // The game's calls, and none of the recorder's.
        assert_eq!([&owner["allocs"], &owner["frees"]], [600 * 446 + 2, 600 * 445 - 500 + 1]);

        let busiest = ["format_label", "spawn_bullet", "list_visible"];
        assert_eq!(functions(&report["churn"])[..3], busiest);
        for (line, (calls, is_temporary)) in
            [(300.0, true), (100.0, false), (45.0, true)].into_iter().enumerate()
        {
            let line = &report["churn"][line];
            assert!(
                (line["calls_per_frame"].as_f64().unwrap() / calls - 1.0).abs() < 0.25,
                "{line}"
            );
            assert_eq!(
                line["temporary_calls"],
                if is_temporary { line["calls"].clone() } else { json!(0) }
            );
        }
        let remedies = &report["remedies"];
        assert_eq!(functions(remedies)[..3], busiest);
        assert_eq!([0, 1, 2].map(|at| &remedies[at]["remedy"]), ["frame_arena", "pool", "reserve"]);
        assert!(remedies[0]["scope_bytes"].as_u64().is_some_and(|bytes| bytes < 200), "{remedies}");
        assert_eq!([&remedies[1]["size"], &remedies[2]["bytes"]], [48, 4096]);
        assert!((400..750).contains(&remedies[1]["capacity"].as_u64().unwrap()), "{remedies}");
    }
}

#[test]
fn exact_figures_are_those_of_the_source_in_each_view_and_range() {
    let folder = Folder::planted("--exact ");
    let calls = folder.folded("allocs");
    assert_eq!(
        ["format_label", "spawn_bullet", "list_visible"].map(|name| calls[name]),
        [180_000, 60_000, 27_000]
    );
    assert_eq!(folder.folded("temporary").get("spawn_bullet"), None);
    assert_eq!(folder.folded("bytes --from 300 --to 300")["unpack_cutscene"], 20 << 20);
    assert_eq!(folder.folded("end")["spawn_bullet"], 500 * 48);
    assert_eq!(folder.folded("peak --from 301").get("unpack_cutscene"), None);
    assert_eq!(
        Vec::from_iter(folder.folded("growth --from 100 --to 199")),
        [("remember_sound".into(), 25_600)]
    );
    let deepest = format!("main;{}format_label 1800\n", "draw_widget;".repeat(100));
    assert!(stdout(folder.run("report p --folded allocs")).contains(&deepest));

    let change = folder.json("report p --from 100 --to 199")["change"].take();
    assert_eq!(
        (functions(&change["stacks"]), &change["stacks"][0]["change_bytes"]),
        (vec!["remember_sound"], &json!(25_600))
    );
    assert_refused(folder.run("report p --from 9 --to 8"), "--from must be at most --to");
    assert_refused(folder.run("report p --from 700"), "0 to 599");
}

#[test]
fn against_names_the_stack_that_grew_and_can_be_narrowed() {
    let folder = Folder::planted("");
    stdout(folder.run("run --profile worse ./game faster"));
    let output = folder
        .run("report worse --against p --json --measure live_bytes --owner default --tolerance 5");
    let found = serde_json::from_slice::<Value>(&output.stdout).unwrap()["regressions"].take();
    assert_eq!(
        (output.status.code(), functions(&found[0]["stacks"]), found.get(1)),
        (Some(1), vec!["remember_sound"], None)
    );
    stdout(folder.run("report worse --against p --measure peak_bytes --tolerance 5"));
    assert_refused(folder.run("report worse --against p --owner nobody"), "nobody");
}

#[test]
fn names_come_from_debug_files_or_the_profile_and_never_from_another_build() {
    let folder = Folder::planted("");
    let top = |options: &str| {
        let output = folder.run(&format!("report p --json{options}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        (
            report["peak"]["stacks"][0]["stack"][0].as_str().unwrap().to_owned(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    let named = top("");
    assert!(
        named.0.starts_with("unpack_cutscene at ") && named.0.ends_with("game.c:19"),
        "{named:?}"
    );
    folder.tool(
        "mkdir -p symbols/deep && objcopy --only-keep-debug game symbols/deep/any && strip game",
    );
    assert!(top("").0.starts_with("game+0x"));
    assert_eq!(top(" --debug-dir symbols"), named);

    folder.compile("void innocent(void) {} int main(void) {}", "");
    let (call, warning) = top("");
    assert!(call.starts_with("game+0x") && warning.contains("another build"), "{call} {warning}");
    top(" --debug-dir symbols --store-names");
    folder.tool("rm -r symbols game");
    assert_eq!(top(""), named);
}

#[test]
fn a_growing_list_is_blamed_on_the_code_that_grows_it() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>\n#include <unistd.h>\nvoid *list;\n\
        void start_up(void) { list = malloc(64); }\n\
        void update(int count) { list = realloc(list, 64 * count); }\n\
        int main(void) { start_up(); for (int at = 1; at < 1500; at++) update(at), usleep(1000); }";
    stdout(folder.compile(source, "").run("run --profile p ./game"));
    assert_eq!(functions(&folder.json("report p")["leaks"][0]["sites"]), ["update"]);

    stdout(folder.command("run --profile p ./game").env("SPAWNPOOL_SAMPLE", "0").output().unwrap());
    let leak = folder.json("report p")["leaks"][0].take();
    assert_eq!([&leak["sites"], &leak["too_few_samples"]], [&json!([]), &json!(true)]);
    assert!(stdout(folder.run("report p")).contains("To see the line, record with stacks."));
}

#[test]
fn padding_counts_from_the_size_that_was_asked_for() {
    let folder = Folder::new();
    let source =
        "#include <stdlib.h>\nint main(void) { for (int at = 0; at < 10000; at++) malloc(17); }";
    stdout(folder.compile(source, "-w").run("run --profile p ./game"));
    let padding = folder.json("report p")["padding"][0].take();
    let kilobytes = |key: &str| padding[key].as_u64().unwrap() / 1000;
    assert_eq!(["requested_bytes", "padding_bytes"].map(kilobytes), [170, 150]);
}

#[test]
fn bursts_late_leaks_and_a_crowd_of_threads_are_measured_from_samples() {
    let folder = Folder::planted("");
    let source = "#include <pthread.h>\n#include <stdlib.h>\nvoid SDL_GL_SwapWindow(void *);\n\
        void *work(void *_) { for (int at = 0; at < 50000; at++) free(malloc(64)); }\n\
        void burst(void) { for (int at = 0; at < 5000; at++) free(malloc(200)); }\n\
        void late(void) { malloc(10000); }\n\
        int main(void) {\n\
            pthread_t workers[64];\n\
            for (int at = 0; at < 64; at++) pthread_create(workers + at, 0, work, 0);\n\
            for (int at = 0; at < 64; at++) pthread_join(workers[at], 0);\n\
            for (int frame = 0; frame < 2000; frame++, SDL_GL_SwapWindow(0)) {\n\
                if (frame % 200 == 9) burst();\n\
                if (frame >= 1300) late();\n\
            }\n\
        }";
    stdout(
        folder.compile(source, "-w -L. -lscreen -Wl,-rpath,$ORIGIN").run("run --profile p ./game"),
    );
    assert!((2_400_000..4_000_000).contains(&folder.folded("allocs")["work"]));
    let report = folder.json("report p");
    assert_eq!(
        [&report["leaks"][0]["sites"], &report["remedies"]].map(functions),
        [["late"], ["burst"]]
    );
    assert!(
        (750_000..1_400_000).contains(&report["remedies"][0]["bytes"].as_u64().unwrap()),
        "{report}"
    );
}

#[test]
fn buffers_that_each_frame_makes_anew_are_not_left_behind_by_a_range() {
    let folder = Folder::planted("");
    let source = "#include <stdlib.h>\nvoid SDL_GL_SwapWindow(void *);\nvoid *tiles[200];\n\
        void draw(void) { for (int at = 0; at < 200; at++) free(tiles[at]), tiles[at] = malloc(65536); }\n\
        int main(void) { for (int frame = 0; frame < 20000; frame++, SDL_GL_SwapWindow(0)) draw(); }";
    folder.compile(source, "-w -L. -lscreen -Wl,-rpath,$ORIGIN");
    stdout(folder.run("run --profile p ./game"));
    let whole = folder.json("report p")["peak"]["bytes"].as_u64();
    let changes = [9, 11, 13, 15, 17].map(|from| {
        let report = folder.json(&format!("report p --from {from}000 --to {from}500"));
        assert!(report["peak"]["bytes"].as_u64() <= whole, "{report}");
        report["change"]["budgets"][0]["change_bytes"].as_i64().unwrap_or(0)
    });
    // A range with no sample at one end can miss by more than its samples show.
    assert!(changes.iter().filter(|change| change.abs() < 65536).count() >= 4, "{changes:?}");
}
