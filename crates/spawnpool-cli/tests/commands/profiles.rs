//! `report`, `top` and `tune`.

use serde_json::json;

use crate::{Folder, assert_refused, stdout};

const VERSION_1: &str = include_str!("../fixtures/profile-v1.jsonl");
const VERSION_2: &str = include_str!("../fixtures/profile-v2.jsonl");
const VERSION_3: &str = include_str!("../fixtures/profile-v3.jsonl");

#[test]
fn a_profile_of_version_1_opens_whole() {
    let folder = Folder::new();
    let report = folder.write("p", VERSION_1).json("report p");
    let game = json!({
        "path": "game", "name": "game", "kind": "budget", "depth": 0, "count": 1, "limit": 4096,
        "count_over_limit": 0, "count_ever_over_limit": 0,
        "live_bytes": 320, "reserved_bytes": 2304, "peak_bytes": 2560, "allocs": 50, "frees": 40,
        "refused": 1, "overflows": 2, "allocs_per_frame": 15.0, "most_allocs_in_a_frame": 18,
    });
    assert_eq!((&report["owners"][0], &report["owners"][3]["path"]), (&game, &json!("game/tasks")));
    assert_eq!(
        [&report["frames"], &report["seconds"], &report["complete"]],
        [&json!(3), &json!(0.048), &json!(true)]
    );
    assert_eq!(
        (&report["padding"][0]["padding_bytes"], &report["padding"][1]["padding_bytes"]),
        (&json!(112), &json!(800))
    );
    assert_eq!(report["sites"][0]["stack"][0], "game::think at src/ai.rs:7");
    assert!(stdout(folder.run("top p")).contains("  tasks [pool] x2"));

    let plan: toml::Table = stdout(folder.run("tune p --headroom 50")).parse().unwrap();
    let expected = toml::toml! {
        format = "spawnpool-plan"
        version = 2
        heap = { classes = [8], capacities = [150] }
        pool.tasks = { classes = [24, 48], capacities = [15, 3] }
        object_pool.shots = { capacity = 15 }
        arena.search = { bytes = 1500 }
    };
    assert_eq!(plan, expected);
}

#[test]
fn a_profile_of_version_2_opens_whole() {
    let folder = Folder::new();
    let report = folder.write("p", VERSION_2).json("report p");
    let (peak, spike) = (&report["peak"], &report["spikes"][0]);
    assert_eq!([&report["frames"], &peak["frame"], &spike["frame"]], [8, 5, 5]);
    assert_eq!([&report["process"]["name"], &peak["budgets"][0]["path"]], ["game", "game/ai"]);
    assert_eq!(
        peak["stacks"][0]["stack"],
        json!(["plan at src/game.c:5", "main at src/game.c:14"])
    );
    assert_eq!(
        stdout(folder.run("report p --folded allocs")),
        "main;plan 1\nmain;think 16\nmain;trace 8\n"
    );
    assert_eq!(stdout(folder.run("report p --folded end")), "main;think 192\n");
    assert!(stdout(folder.run("tune p")).contains("[pool.tasks]"));
    assert!(stdout(folder.run("top p")).contains("scratch [arena]"));

    for (from, to, message) in [
        (r#""events","data":""#, r#""events","data":"B"#, "a sample is freed that is not live"),
        (r#""events","data":""#, r#""events","data":"!"#, "which is no digit"),
        (r#""stacks","data":""#, r#""stacks","data":"fAA"#, "a call comes before its caller"),
    ] {
        assert_refused(folder.write("p", VERSION_2.replacen(from, to, 1)).run("report p"), message);
    }
    assert_refused(
        folder.write("p", VERSION_1).run("report p --folded end"),
        "version 1 has no whole",
    );
}

#[test]
fn a_profile_of_version_3_opens_whole() {
    let folder = Folder::new();
    let report = folder.write("p", VERSION_3).json("report p");
    let (resident, siblings) = (&report["resident"], &report["owners"][1]["siblings"]);
    assert_eq!([&report["frames"], &report["status"], &report["peak"]["bytes"]], [6, 3, 159_872]);
    assert_eq!(
        [&resident["peak"]["bytes"], &resident["mappings"][0]["bytes"]],
        [8_458_240, 1 << 20]
    );
    assert_eq!(resident["mappings"][0]["stack"][0], "map_terrain at ./src/game.c:8");
    assert_eq!(
        ["mean_peak_bytes", "largest_peak_bytes", "user_data"].map(|key| &siblings[key]),
        [512, 1024, 71]
    );
    let marks = report["marks"].as_array().unwrap().iter().map(|mark| &mark["name"]);
    assert!(marks.eq(["load", "menu", "load", "menu"]));
    assert!(stdout(folder.run("report p --folded allocs")).contains("main;think 18\n"));
    assert!(stdout(folder.run("top p")).contains("8.1 MiB resident"));
}

#[test]
fn two_marks_show_what_a_level_left_behind() {
    let folder = Folder::new();
    folder.write("p", VERSION_3);
    for (from, left) in [("load", 3000), ("load#2", 6000)] {
        let growth =
            stdout(folder.run(&format!("report p --from {from} --to menu --folded growth")));
        assert!(growth.contains(&format!("main;remember_hint {left}\n")), "{growth}");
        assert!(!growth.contains("load_mesh"), "{growth}");
    }
    assert_eq!(folder.json("report p --from load#2 --to menu")["change"]["from"], 3);
    assert_refused(folder.run("report p --from load#9"), "it has 2 of that name");
    assert_refused(folder.run("report p --from boss"), "no mark \"boss\"; it has load, menu");
    assert_refused(folder.run("report p --from menu#2 --to load"), "no mark \"load\" after --from");
}

#[cfg(has_preload)]
#[test]
fn a_profile_from_a_mac_is_named_from_the_dsym_of_a_universal_program() {
    let folder = Folder::new();
    folder.write("game.c", "int hoard(void) { return 1; }\nint main(void) { return hoard(); }");
    folder.tool(
        r#"PATH=$(dirname "$(realpath "$(command -v dsymutil)")"):$PATH
        for cpu in x86_64 arm64; do
            clang --target=$cpu-apple-macos11 -g -c game.c -o $cpu.o &&
            ld64.lld -arch $cpu -platform_version macos 11 11 $cpu.o -o $cpu && dsymutil --flat $cpu || exit
        done
        mkdir -p game.dSYM/Contents/Resources/DWARF &&
        llvm-lipo -create x86_64.dwarf arm64.dwarf -output game.dSYM/Contents/Resources/DWARF/game &&
        llvm-dwarfdump --uuid arm64 | cut -d' ' -f2 | tr -d '\n-' | tr A-F a-f >id &&
        llvm-nm arm64 | awk '/_hoard/ { printf substr($1, 9) }' >offset"#,
    );
    let offset = usize::from_str_radix(&folder.read("offset"), 16).unwrap() + 1;
    let digit = |bits: usize| {
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[bits] as char
    };
    let offset =
        String::from_iter([offset & 31 | 32, offset >> 5 & 31 | 32, offset >> 10].map(digit));
    let lines = [
        json!({"format": "spawnpool-profile", "version": 3}),
        json!({"type": "path", "id": 1, "parent": 0, "kind": "budget", "name": "default"}),
        json!({"type": "module", "id": 0, "path": "/Games/game", "build_id": folder.read("id"), "bytes": 0, "modified": 0}),
        json!({"type": "stacks", "data": format!("AA{offset}")}),
        json!({"type": "events", "data": "KABIQAA"}),
    ];
    folder.write("p", lines.map(|line| format!("{line}\n")).concat());
    assert_eq!(stdout(folder.run("report p --folded bytes")), "hoard 16\n");
    let line = folder.json("report p")["sites"][0]["stack"][0].take();
    assert!(line.as_str().unwrap().ends_with("game.c:1"), "{line}");
}

#[test]
fn a_profile_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    let saves: [fn(&str) -> String; 7] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| format!("\u{FEFF}{text}\0\0"),
        |text| text.replace('\n', " \t\n\n  "),
        |text| text.replace("\":", "\" :\t").replace(',', ", "),
        |text| text.trim_end().into(),
        |text| {
            text.replace("type", "TYPE").replace("\"pool", "\"Pool").replace("\"stack", "\"Stack")
        },
    ];
    for profile in [VERSION_1, VERSION_2, VERSION_3] {
        let clean = folder.write("p", profile).json("report p");
        for save in saves {
            assert_eq!(folder.write("p", save(profile)).json("report p"), clean);
        }
    }
}

#[test]
fn a_bad_profile_is_named_with_its_cause_and_no_output_is_lost() {
    let folder = Folder::new();
    for (text, message) in [
        (String::new(), "p: the file is empty"),
        ("type octile\n".into(), "p:1: not a profile"),
        (VERSION_1.replace("\"version\":1", "\"version\":4"), "p:1: the profile has version 4"),
        (VERSION_1.replace("[[0,1408", "[[9,1408"), "p:10: owner 9 has not been introduced"),
        (VERSION_1.replace("\"search\"]}", "\"sea"), "p:5: the line is cut short"),
        (VERSION_1.replace("\"sites\",", "\"\\u001b[2J\","), "p:12: unknown variant"),
        (VERSION_1.replace("\"ms\":48", "\"ms\":1"), "p:13: this sample is earlier"),
        (VERSION_1.replace("[32,64]", &"[".repeat(100_000)), "p:6: recursion limit"),
        (VERSION_1.replace("tasks", &"x".repeat(7 << 20)), "p:3: the line is over 6 MiB"),
    ] {
        folder.write("p", text).write("kept", "good");
        for command in ["report p --html kept", "tune p --output kept", "top p"] {
            assert_refused(folder.run(command), message);
        }
        assert_eq!(folder.read("kept"), "good");
    }
    assert_refused(folder.write("p", VERSION_1).run("tune p --output ./p"), "also an input");
    assert_refused(folder.run("demo --plan p"), "p: line 1");
    assert_refused(folder.run("report missing"), "missing: ");
}

#[test]
fn a_last_line_that_is_cut_anywhere_is_left_out_with_a_warning() {
    let (folder, start) = (Folder::new(), VERSION_1.trim_end().rfind('\n').unwrap());
    for end in (start + 2..VERSION_1.len() - 1).step_by(3) {
        let output = folder.write("p", &VERSION_1[..end]).run("report p");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("warning: p:13: the last line is cut")
        );
        assert!(stdout(output).contains("was killed"));
    }
}

#[test]
fn names_stay_text_in_every_output() {
    let name = "</title><script>\"'\n\u{1b}[2J\u{9b}\u{202e}\\ ]] = #";
    let (folder, quoted) = (Folder::new(), json!(name).to_string());
    folder.write(
        "p",
        VERSION_1
            .replace("\"game\"", &quoted)
            .replace("\"tasks\"", &quoted)
            .replace("\"game::think at src/ai.rs:7\"", &quoted),
    );
    let outputs = ["report p --html page", "report p --json", "top p", "tune p --output plan"]
        .map(|command| stdout(folder.run(command)));
    for text in outputs.into_iter().chain([folder.read("page"), folder.read("plan")]) {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text}");
    }
    stdout(folder.write("clean", VERSION_1).run("report clean --html clean_page"));
    let scripts = |page| folder.read(page).matches("<script").count();
    assert!(
        scripts("page") == scripts("clean_page") && folder.read("page").contains("&lt;script&gt;")
    );
    assert_eq!(folder.json("report p")["owners"][0]["name"], name);
    assert!(spawnpool::Plan::parse(&folder.read("plan")).unwrap().contains(name));
}

#[test]
fn the_planted_leak_is_named_and_fails_the_gate() {
    let folder = Folder::new();
    folder.json("demo --actors 320 --frames 600 --profile clean");
    folder.json("demo --actors 320 --frames 600 --profile leaky --leak");
    assert_eq!(folder.json("report clean --against clean")["leaks"], json!([]));
    let leaks = folder.json("report leaky")["leaks"].take();
    assert_eq!((&leaks[0]["budget"], leaks.get(1)), (&json!("game/paths"), None), "{leaks}");
    assert!(leaks[0]["sites"][0]["stack"].to_string().contains("search"), "{leaks}");

    let gate = folder.run("report leaky --against clean");
    assert_eq!(gate.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&gate.stdout).contains("game/paths: live bytes grew"));
}

#[test]
fn the_gate_has_a_tolerance() {
    let folder = Folder::new();
    folder
        .write("old", VERSION_1.replace("2560", "100000"))
        .write("new", VERSION_1.replace("2560", "115000"));
    let status = |arguments| folder.run(arguments).status.code().unwrap();
    let runs = [
        "report new --against old",
        "report new --against old --tolerance 16",
        "report old --against new",
    ];
    assert_eq!(runs.map(status), [1, 0, 0]);
}

#[test]
fn a_plan_from_three_seeds_holds_a_fourth() {
    let (folder, demo) = (Folder::new(), "demo --pools all --frames 300");
    (1..=3).for_each(|seed| _ = folder.json(&format!("{demo} --seed {seed} --profile {seed}")));
    assert!(stdout(folder.run("tune 1 2 3 --output plan")).contains("saves"));
    let (planned, plain) = (
        folder.json(&format!("{demo} --seed 4 --plan plan")),
        folder.json(&format!("{demo} --seed 4")),
    );
    assert_eq!((&planned["digest"], &planned["overflows"]), (&plain["digest"], &json!(0)));
    assert!(
        planned["reserved_bytes"].as_f64().unwrap()
            <= 1.6 * planned["peak_bytes"].as_f64().unwrap(),
        "{planned}"
    );

    let crowded = folder.json(&format!("{demo} --actors 4000 --plan plan"));
    assert!(
        crowded["overflows"] != 0
            && crowded["refused"] == 0
            && crowded["allocs"] == crowded["frees"]
    );
}

#[test]
fn a_plan_reserves_runs_for_shares_in_place_of_chunks() {
    let folder = Folder::new();
    for (pools, options) in [("actor", ""), ("group", ""), ("actor", "--classes 1")] {
        let demo = format!("demo --pools {pools} --actors 640 --frames 200");
        (1..=2).for_each(|seed| _ = folder.json(&format!("{demo} --seed {seed} --profile {seed}")));
        assert!(
            stdout(folder.run(format!("tune 1 2 --output plan {options}").trim_end()))
                .contains("first runs of")
        );
        let plan: toml::Table = folder.read("plan").parse().unwrap();
        let capacities = plan["pool"]["tasks"]["capacities"].as_array().unwrap();
        assert!(capacities.iter().all(|capacity| capacity.as_integer() == Some(0)), "{plan}");
        let [planned, plain] = ["--plan plan", ""]
            .map(|plan| folder.json(format!("{demo} --seed 4 {plan}").trim_end()));
        assert_eq!((&planned["digest"], &planned["overflows"]), (&plain["digest"], &json!(0)));
        let [reserved, peak] =
            ["reserved_bytes", "peak_bytes"].map(|key| planned[key].as_f64().unwrap());
        assert!(reserved <= 2.0 * peak || !options.is_empty(), "{planned}");
    }
}

#[test]
fn tune_warns_of_a_plan_that_passes_a_recorded_limit() {
    let folder = Folder::new();
    for (limit, is_tight) in [(256, true), (1 << 20, false)] {
        folder.json(&format!(
            "demo --actors 32 --frames 100 --pools all --limit {limit} --profile run"
        ));
        let warnings = String::from_utf8(folder.run("tune run --output plan").stderr).unwrap();
        for warning in ["will be refused", "tasks [pool] had refusals"] {
            assert_eq!(warnings.contains(warning), is_tight, "{warnings}");
        }
    }
}

#[test]
fn tune_warns_that_refused_shares_hide_their_pools_peak() {
    let folder = Folder::new();
    let warnings = |pools: &str, limit: usize| {
        folder.json(&format!(
            "demo --actors 32 --frames 100 --pools {pools} --limit {limit} --profile run"
        ));
        String::from_utf8(folder.run("tune run --output plan").stderr).unwrap()
    };
    for (pools, budget) in [("actor", "game/ai/squad/actor"), ("group", "game/ai/squad")] {
        assert_eq!(
            warnings(pools, 256),
            format!(
                "warning: {budget} had refusals, so the plan may be too small for tasks [pool], if that budget draws on it\n"
            )
        );
        assert_eq!(warnings(pools, 1 << 20), "");
    }
    assert!(!warnings("all", 256).contains("share"));
}

#[test]
fn tune_sums_the_entries_that_share_a_limit() {
    // Two pools of 336 B, 120 B of objects and an arena of 1000 B.
    for (limit, is_passed) in [("1791", true), ("1792", false)] {
        let folder = Folder::new();
        let output = folder.write("p", VERSION_1.replace("4096", limit)).run("tune p --headroom 0");
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert_eq!(warnings.contains("in game, whose limit is"), is_passed, "{warnings}");
    }
}

#[test]
fn a_report_says_who_is_or_was_over_a_limit() {
    let cases = [
        ("1,0,1", "WAS OVER LIMIT", 0),
        ("1,1,1", "OVER LIMIT", 1),
        ("9,0,1", "x9 WAS OVER LIMIT (1 of 9)", 0),
    ];
    for (counts, label, now) in cases {
        let folder = Folder::new();
        folder.write("good", VERSION_1);
        folder.write("p", VERSION_1.replace("18,1,0,0", &format!("18,{counts}")));
        assert!(stdout(folder.run("report p --html page")).contains(&format!("game {label}")));
        let alarm =
            format!(r##"{}: </strong><a href="#tab=owners">game<"##, label.replace("x9 ", ""));
        assert!(folder.read("page").contains(&alarm));
        let game = &folder.json("report p")["owners"][0];
        assert_eq!([&game["count_over_limit"], &game["count_ever_over_limit"]], [now, 1]);
        assert_eq!(folder.run("report p --against good").status.code(), Some(1));
        assert_eq!(folder.run("report p --against p").status.code(), Some(0));
    }
}

#[test]
fn two_profiles_in_one_file_are_told_apart() {
    let output = Folder::new().write("p", VERSION_1.repeat(2)).run("report p");
    assert_refused(output, "p:14: another profile starts here");
}

#[test]
fn tune_asks_for_more_classes_if_padding_is_what_costs() {
    let folder = Folder::new();
    folder.write("p", VERSION_1.replace("[[24,8,10]]", "[[8,8,1000]]"));
    let said = stdout(folder.run("tune p --classes 1 --output plan"));
    assert!(said.contains("try more --classes") && !said.contains("fewer"), "{said}");
}

#[test]
fn a_plan_does_not_lift_the_limit_of_the_demo() {
    let folder = Folder::new();
    let tasks = "pool.tasks = { classes = [512], capacities = [999] }";
    folder.write("plan", format!("format = 'spawnpool-plan'\nversion = 1\n{tasks}"));
    for pools in ["actor", "group", "all", "all --threads 2"] {
        let demo = format!("demo --actors 64 --frames 20 --plan plan --pools {pools}");
        assert_eq!(folder.json(&format!("{demo} --limit 0"))["allocs"], 0, "{pools}");
        let roomy = folder.json(&format!("{demo} --limit 1000000"));
        assert!(roomy["reserved_bytes"].as_u64() >= Some(512 * 999), "{roomy}");
    }
}

#[test]
fn a_leak_has_the_sites_that_grew_and_not_those_that_are_merely_large() {
    let mut profile = String::from_iter(VERSION_1.split_inclusive('\n').take(2));
    for frame in 1..=100 {
        let (leaked, level) = (frame * 1000, 5_000_000);
        let site = |call, bytes| json!({"budget": "game", "stack": [call], "live_bytes": bytes, "peak_bytes": bytes, "allocated_bytes": bytes});
        let (live, sites) = (level + leaked, [site("load_level", level), site("log", leaked)]);
        let rows = json!([[0, live, live, live, frame, 0, 0, 0, 1, 1, 0, 0, null]]);
        let sample = json!({"type": "sample", "ms": frame * 100, "frame": frame, "last": frame == 100, "rows": rows});
        profile += &format!("{}\n{sample}\n", json!({"type": "sites", "sites": sites}));
    }
    let sites = Folder::new().write("p", profile).json("report p")["leaks"][0]["sites"].take();
    assert_eq!((&sites[0]["stack"], sites.get(1)), (&json!(["log"]), None));
}
