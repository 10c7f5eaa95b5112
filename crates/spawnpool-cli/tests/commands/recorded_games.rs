//! `run --profile` covers all of a game, and never hurts it.

use serde_json::{Value, json};

use crate::{Folder, assert_refused, stdout};

const HOARD: &str = "#include <stdlib.h>\n#include <unistd.h>\n\
    void NAME(int count) { while (count--) if (!malloc(65536)) abort(); }\n";

fn peak_mib(report: &Value) -> u64 {
    report["peak"]["bytes"].as_u64().unwrap() >> 20
}

#[test]
fn it_does_not_hurt_fibers_the_loader_exit_or_a_game_with_a_limit_on_files() {
    let folder = Folder::new();
    folder.compile(include_str!("while_recorded.c"), "-O1");
    let cases = stdout(folder.run("run ./game"));
    assert_eq!(cases.lines().count(), 6);
    for (case, mode) in cases.lines().flat_map(|case| [(case, ""), (case, "--exact ")]) {
        for _ in 0..if case == "exit_in_a_handler" { 20 } else { 1 } {
            let output = folder.run(&format!("run --profile p {mode}./game {case}"));
            let is_told = String::from_utf8_lossy(&output.stderr).contains("limit on the size");
            assert!(
                output.status.success() && is_told == (case == "file_limit"),
                "{case} {output:?}"
            );
        }
        folder.json("report p");
    }
}

#[test]
fn the_report_opens_on_the_game_however_a_launcher_starts_it() {
    let folder = Folder::new();
    folder.compile(&format!("{HOARD}int main(int c, char **v) {{ NAME(atoi(v[1])); }}"), "");
    std::fs::copy(folder.0.path().join("game"), folder.0.path().join("helper")).unwrap();
    for script in [
        "./helper 16; ./game 1024; true",
        "./helper 16 & ./game 1024 & wait",
        "./helper 16; exec ./game 1024",
    ] {
        stdout(folder.shell("--profile p ", script).output().unwrap());
        let report = folder.json("report p");
        assert_eq!(
            (&report["process"]["command"], peak_mib(&report)),
            (&json!(["./game", "1024"]), 64)
        );
        assert_eq!(peak_mib(&folder.json("report p --process helper")), 1, "{script}");
    }
    assert_refused(folder.run("report p --process editor"), "its largest are: game (");
}

#[test]
fn all_of_an_exact_peak_has_its_budget() {
    let folder = Folder::new();
    // The top of the peak is too small and too brief for the thread to publish it.
    let main = "int main(void) { NAME(16); free(malloc(496)); }";
    folder.compile(&format!("{HOARD}{main}"), "-w -fno-builtin -DNAME=play");
    stdout(folder.run("run --exact --profile p ./game"));
    let peak = &folder.json("report p")["peak"];
    let all = json!([{"path": "default", "kind": "budget", "bytes": peak["bytes"]}]);
    assert_eq!((&peak["budgets"], &peak["other_budgets_bytes"]), (&all, &json!(0)));
}

#[test]
fn a_game_with_huge_thread_locals_is_recorded() {
    let folder = Folder::new();
    let main = "__thread char scratch[64 << 20]; int main(void) { NAME(16); }";
    folder.compile(&format!("{HOARD}{main}"), "-w -fno-builtin -DNAME=play");
    stdout(folder.run("run --profile p ./game"));
    assert_eq!(peak_mib(&folder.json("report p")), 1);
}

#[test]
fn the_checks_list_the_leaks_of_the_game_and_none_of_ours() {
    let folder = Folder::new();
    let main = "int main(void) { NAME(3); usleep(50000); }";
    folder.compile(&format!("{HOARD}{main}"), "-w -fno-builtin -DNAME=play");
    for options in ["", "--profile p ", "--profile p --exact "] {
        let output = folder.run(&format!("run --checks {options}./game"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("never freed on the heap: 3 blocks, 196608 B"), "{options}{said}");
    }
}

#[test]
fn the_checks_list_the_leaks_when_a_small_thread_calls_exit() {
    let folder = Folder::new();
    let main = "#include <pthread.h>
        void *quit(void *unused) { NAME(1); exit(0); }
        int main(void) {
            pthread_t thread; pthread_attr_t small;
            pthread_attr_init(&small); pthread_attr_setstacksize(&small, 32768);
            pthread_create(&thread, &small, quit, 0); pause();
        }";
    let output =
        folder.compile(&format!("{HOARD}{main}"), "-DNAME=play").run("run --checks ./game");
    let is_listed = String::from_utf8_lossy(&output.stderr).contains("1 x 65536 B");
    assert!(output.status.success() && is_listed, "{output:?}");
}

#[test]
fn what_glibc_allocates_for_a_late_key_of_ours_is_not_the_games() {
    let folder = Folder::new();
    // Past the first 32 keys, each thread needs a table.
    let main = "#include <pthread.h>
        void take_keys(void) { pthread_key_t key; for (int at = 0; at < 32; at++) pthread_key_create(&key, 0); }
        __attribute__((used, section(\".preinit_array\"))) static void (*first)(void) = take_keys;
        int main(void) { NAME(3); usleep(50000); }";
    folder.compile(&format!("{HOARD}{main}"), "-DNAME=play");
    for options in ["", "--checks "] {
        stdout(folder.run(&format!("run {options}--profile p ./game")));
        assert_eq!(folder.json("report p")["owners"][0]["allocs"], 3, "{options}");
    }
}

#[test]
fn a_launched_game_that_starts_many_threads_gets_its_writer() {
    let folder = Folder::new();
    // glibc's cache of stacks overflows, and it frees under its lock, just as the writer is due.
    let main = "#include <pthread.h>
        void *rest(void *unused) { return unused; }
        int main(int count, char **words) {
            NAME(atoi(words[1]));
            for (int at = 0; at < 9900; at++) free(malloc(16));
            pthread_t threads[8];
            for (int round = 0; round < 100; round++) {
                for (int at = 0; at < 8; at++) pthread_create(threads + at, 0, rest, 0);
                for (int at = 0; at < 8; at++) pthread_join(threads[at], 0);
            }
        }";
    folder.compile(&format!("{HOARD}{main}"), "-DNAME=play");
    let script = "set -e; for shift in 0 1 2 3 4 5 6 7; do timeout -s KILL 60 ./game $shift; done";
    stdout(folder.shell("--profile p ", script).output().unwrap());
    assert!(folder.json("report p --process game")["owners"][0]["allocs"].as_u64() > Some(10_000));
}

#[test]
fn a_game_whose_threads_all_end_has_its_name_and_its_last_calls() {
    let folder = Folder::new();
    let main = "#include <pthread.h>
        void last(void) { NAME(64); }
        void *outlive(void *main) { pthread_join(*(pthread_t *)main, 0); usleep(50000); NAME(16); return 0; }
        int main(void) {
            static pthread_t main, other;
            atexit(last); main = pthread_self(); pthread_create(&other, 0, outlive, &main); pthread_exit(0);
        }";
    folder.compile(&format!("{HOARD}{main}"), "-DNAME=play");
    for script in ["exec ./game", "./game; true"] {
        stdout(folder.shell("--profile p --exact ", script).output().unwrap());
        let report = folder.json("report p --process game");
        assert_eq!((&report["process"]["command"], peak_mib(&report)), (&json!(["./game"]), 5));
        let line = report["peak"]["stacks"][0]["stack"][0].as_str().unwrap();
        assert!(line.starts_with("play"), "{script}: {line}");
    }
}

#[test]
fn a_child_of_fork_that_becomes_the_game_is_recorded() {
    let folder = Folder::new();
    let main = "int main(void) { NAME(1); if (!fork()) NAME(1024); else wait(0); }";
    stdout(
        folder
            .compile(&format!("{HOARD}{main}"), "-w -DNAME=play")
            .run("run --exact --profile p ./game"),
    );
    assert!(stdout(folder.run("report p --folded allocs")).contains("main;play 1024\n"));
}

#[test]
fn a_writer_that_is_held_up_holds_nobody_up_and_misses_no_free() {
    let folder = Folder::new();
    let source = r#"#include <fcntl.h>
        #include <stdlib.h>
        #include <unistd.h>
        void *blocks[400000];
        int main(void) {
            for (int round = 0; round < 12; round++, usleep(260000)) {
                for (int at = 0; at < 400000; at++) blocks[at] = malloc(16 + at % 2000);
                for (int at = 0; at < 400000; at++) free(blocks[at]);
            }
            creat("played", 0600);
        }"#;
    let script = "mkfifo pipe; (until [ -e played ]; do sleep 0.1; done; cat >p) <pipe &
        \"$0\" run --profile pipe ./game; wait";
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", script, env!("CARGO_BIN_EXE_spawnpool")])
        .env("XDG_CACHE_HOME", folder.0.path());
    stdout(shell.current_dir(&folder.compile(source, "").0).output().unwrap());
    assert!(stdout(folder.run("report p --folded allocs")).contains("main "));
    assert!(!stdout(folder.run("report p --folded end")).contains("main "));
}

#[test]
fn constructors_and_destructors_of_libraries_are_covered() {
    let folder = Folder::new();
    let engine = "#include <stdlib.h>\nvoid *tables;\n\
        __attribute__((constructor)) static void start(void) { tables = malloc(64 << 20); }\n\
        __attribute__((destructor)) static void stop(void) { free(tables); }";
    folder.compile(engine, "-shared -fPIC -o libengine.so");
    folder.compile("int main(void) {}", "-Wl,--no-as-needed,-rpath,$ORIGIN -L. -lengine");
    stdout(folder.run("run --profile p ./game"));
    let report = folder.json("report p");
    assert!(peak_mib(&report) == 64 && report["owners"][0]["live_bytes"].as_u64() < Some(4096));
    assert!(report["peak"]["stacks"][0]["stack"][0].as_str().unwrap().starts_with("start at "));
}

#[test]
fn a_plugin_that_takes_the_place_of_another_gets_only_its_own_blame() {
    let folder = Folder::new();
    for name in ["one", "two"] {
        folder.compile(HOARD, &format!("-shared -fPIC -DNAME={name} -o {name}.so"));
    }
    let game = r#"#include <dlfcn.h>
        int main(void) {
            for (int at = 0; at < 6; at++) {
                void *plugin = dlopen(at % 2 ? "./two.so" : "./one.so", RTLD_NOW);
                ((void (*)(int))dlsym(plugin, at % 2 ? "two" : "one"))(at % 2 ? 1 : 10);
                dlclose(plugin);
            }
        }"#;
    stdout(folder.compile(game, "-ldl -no-pie").run("run --exact --profile p ./game"));
    let calls = stdout(folder.run("report p --folded allocs"));
    assert!(calls.contains("main;one 30\n") && calls.contains("main;two 3\n"), "{calls}");
}

#[test]
fn a_game_that_links_the_library_has_its_own_budgets_recorded() {
    let folder = Folder::new();
    let demo = concat!(env!("CARGO_BIN_EXE_spawnpool"), " demo --actors 64 --frames 50");
    stdout(folder.run(&format!("run --profile p -- {demo}")));
    let report = folder.json("report p");
    assert_eq!([&report["process"]["part"], &report["frames"]], [&json!("both"), &json!(50)]);
    assert!(report["owners"].to_string().contains("game/ai/tasks"));
}

#[test]
fn checks_give_three_stacks_and_the_process_while_it_is_recorded() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>\nvoid *make(void) { return malloc(9); }\n\
        void first(void *block) { free(block); }\nvoid again(void *block) { free(block); }\n\
        int main(int count, char **_) { void *block = make(); first(block); if (count > 1) again(block); }";
    let output = folder.compile(source, "").run("run --checks --profile p ./game twice");
    let message = String::from_utf8(output.stderr).unwrap();
    for part in [
        "(game)",
        "found in\n    again at ",
        "allocated in\n    make at ",
        "freed in\n    first at ",
    ] {
        assert!(message.contains(part), "{message}");
    }
    stdout(folder.run("run --checks --profile p ./game"));
    assert!(stdout(folder.run("report p --folded bytes")).contains("main;make 9\n"));
}
