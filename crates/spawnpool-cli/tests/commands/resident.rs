//! A report accounts for all that the OS says a process has.

use serde_json::{Value, json};

use crate::answers::functions;
use crate::{Folder, stdout};

const PRELUDE: &str = "#include <pthread.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n\
    #include <sys/mman.h>\n#include <unistd.h>\n#define MIB (1 << 20)\n\
    #define MAP(bytes) memset(mmap(0, bytes, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes)\n";

fn recorded(source: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(&format!("{PRELUDE}{source}"), "-w");
    folder.write("said", stdout(folder.run("run --profile p ./game")));
    folder
}

fn mib(bytes: &Value) -> u64 {
    (bytes.as_u64().unwrap() + (1 << 19)) >> 20
}

#[track_caller]
fn assert_parts_sum(size: &Value) {
    let parts = size["parts"].as_object().unwrap().values();
    assert_eq!(size["bytes"], parts.map(|bytes| bytes.as_u64().unwrap()).sum::<u64>());
}

#[test]
fn the_parts_sum_to_the_kernels_figure_and_mappings_and_stacks_have_their_lines() {
    let folder = recorded(
        r#"void *dig(void *_) { char deep[6 * MIB]; memset(deep, 1, sizeof deep); pause(); }
        void start_worker(void) {
            pthread_t thread; pthread_attr_t roomy;
            pthread_attr_init(&roomy), pthread_attr_setstacksize(&roomy, 16 * MIB);
            pthread_create(&thread, &roomy, dig, 0);
        }
        void map_terrain(void) { MAP(40 * MIB); }
        void reserve_only(void) { mmap(0, 500 * MIB, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
        void map_briefly(void) { munmap(MAP(3 * MIB), 3 * MIB); }
        int main(void) {
            map_briefly(), map_terrain(), reserve_only(), start_worker();
            for (int at = 0; at < 24; at++) memset(malloc(MIB), 1, MIB);
            usleep(400000);
            long size, pages;
            fscanf(fopen("/proc/self/statm", "r"), "%ld %ld", &size, &pages);
            printf("%ld", pages * getpagesize() / MIB);
        }"#,
    );
    let resident = folder.json("report p")["resident"].take();
    let (end, kernels) = (&resident["end"], folder.read("said").parse::<u64>().unwrap());
    assert_parts_sum(end);
    assert_parts_sum(&resident["peak"]);
    assert!(mib(&end["bytes"]).abs_diff(kernels) <= 3, "{kernels} {end}");
    for (part, expected) in [("heap_live", 24), ("other_mappings", 40), ("stacks", 6)] {
        assert!(mib(&end["parts"][part]).abs_diff(expected) <= 2, "{part} {end}");
    }
    assert_eq!(functions(&resident["mappings"])[..2], ["map_terrain", "start_worker"]);
    assert_eq!(mib(&resident["mappings"][0]["bytes"]), 40);

    let text = stdout(folder.run("report p"));
    assert!(text.find("Resident memory").unwrap() < text.find("default").unwrap(), "{text}");
    assert!(stdout(folder.run("top p")).contains("resident: "));
}

#[test]
fn leaked_mappings_and_threads_are_suspects_with_their_lines() {
    let folder = recorded(
        "void *idle(void *_) { char deep[MIB / 8]; memset(deep, 1, sizeof deep); pause(); }
        void lose_a_thread(void) { pthread_t thread; pthread_create(&thread, 0, idle, 0); }
        void lose_a_mapping(void) { MAP(MIB / 2); }
        void borrow(void) { munmap(MAP(MIB), MIB); }
        int main(void) { for (int at = 0; at < 250; at++) lose_a_mapping(), lose_a_thread(), borrow(), usleep(10000); }",
    );
    let leaks = folder.json("report p")["leaks"].take();
    for (part, line) in [("other_mappings", "lose_a_mapping"), ("stacks", "lose_a_thread")] {
        let leak = leaks.as_array().unwrap().iter().find(|leak| leak["part"] == part);
        assert_eq!(functions(&leak.expect(part)["sites"]), [line], "{leaks}");
    }
}

#[test]
fn a_peak_between_two_readings_is_live_heap_though_the_readings_saw_it_free() {
    let folder = recorded(
        "void *brief[60000];
        int main(void) {
            for (int at = 0; at < 60000; at++) brief[at] = memset(malloc(1024), 1, 1024);
            for (int at = 0; at < 60000; at++) free(brief[at]);
        }",
    );
    let peak = folder.json("report p")["resident"]["peak"].take();
    assert_parts_sum(&peak);
    assert!(mib(&peak["parts"]["heap_live"]) > 50, "{peak}");
}

#[test]
fn the_line_whose_survivors_pin_free_memory_is_named() {
    let folder = recorded(
        "void *brief[1000000];
        void *spawn_spark(void) { return memset(malloc(64), 1, 64); }
        void *write_log(void) { return memset(malloc(64), 1, 64); }
        int main(void) {
            for (int at = 0; at < 1000000; at++) { brief[at] = spawn_spark(); if (at % 50 == 0) write_log(); }
            for (int at = 0; at < 1000000; at++) free(brief[at]);
            usleep(1500000);
        }",
    );
    let resident = folder.json("report p")["resident"].take();
    assert!(mib(&resident["end"]["parts"]["heap_free"]) > 50, "{resident}");
    assert_eq!(functions(&resident["pins"]), ["write_log"]);
    assert!((30..90).contains(&mib(&resident["pins"][0]["pinned_bytes"])), "{resident}");
    assert_eq!(resident["pins"][0]["stacks"], 1);
    assert!(
        (12_000..30_000).contains(&resident["pins"][0]["blocks"].as_u64().unwrap()),
        "{resident}"
    );
    assert!(stdout(folder.run("report p")).contains("Give them a pool"));
}

#[test]
fn a_game_that_links_the_library_is_one_process_with_one_total() {
    let folder = Folder::new();
    let demo = "demo --actors 4000 --frames 100";
    stdout(folder.run(&format!("{demo} --profile alone")));
    stdout(folder.run(&format!("run --profile p -- {} {demo}", env!("CARGO_BIN_EXE_spawnpool"))));
    let [alone, both] = ["report alone", "report p"].map(|arguments| folder.json(arguments));
    assert_eq!(both["processes"].as_array().unwrap().len(), 1);
    assert_parts_sum(&both["resident"]["peak"]);
    let others = &both["resident"]["peak"]["parts"]["other_mappings"];
    assert!(mib(others) <= 1, "the game's own heap is in the heap's parts: {others}");
    let bytes = |value: &Value| value.as_u64().unwrap();
    let unfreed = both["unfreed"].to_string();
    assert!(
        bytes(&both["unfreed"]["bytes"]) < 20_000,
        "our own tables are not the game's: {unfreed}"
    );
    let shares = both["peak"]["budgets"].as_array().unwrap();
    let of_malloc = bytes(&shares.iter().find(|it| it["path"] == "malloc").unwrap()["bytes"]);
    let (of_pools, alone) =
        (bytes(&both["peak"]["bytes"]) - of_malloc, bytes(&alone["peak"]["bytes"]));
    assert!((alone * 3 / 4..alone * 5 / 4).contains(&of_pools), "{of_pools} {alone}");
}

#[test]
fn nothing_is_lost_at_a_bare_exit() {
    for exit in ["_exit", "_Exit", "quick_exit"] {
        let main =
            format!("void keep(void) {{ malloc(5000); }} int main(void) {{ keep(); {exit}(0); }}");
        let report = recorded(&main).json("report p");
        assert_eq!(
            [&report["complete"], &report["status"]],
            [&json!(true), &Value::Null],
            "{exit}"
        );
        assert_eq!(functions(&report["unfreed"]["stacks"]), ["keep"]);
    }
}

#[test]
fn a_limit_on_addresses_leaves_the_game_most_of_them() {
    let folder = Folder::new();
    let main =
        r#"int main(void) { int mib = 0; while (malloc(MIB)) mib++; fprintf(stderr, "%d", mib); }"#;
    folder.compile(&format!("{PRELUDE}{main}"), "-w");
    let script = format!(
        "ulimit -v 1000000; {} run --profile p ./game 2>got",
        env!("CARGO_BIN_EXE_spawnpool")
    );
    folder.tool(&format!("export XDG_CACHE_HOME=$PWD; {script}"));
    let got: u64 = folder.read("got").parse().unwrap();
    assert!(got > 700, "{got}");
    assert!(mib(&folder.json("report p")["peak"]["bytes"]) >= got);
}
