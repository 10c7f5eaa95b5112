//! `report` and `tune` give no false all-clear, and no false alarm.

use serde_json::{Value, json};

use crate::answers::functions;
use crate::{Folder, assert_refused, stdout};

impl Folder {
    /// Records `p`, of a game that calls the source's `update(int frame)` in each of 2,000 frames.
    fn play(&self, source: &str) -> &Self {
        let screen = "void SDL_GL_SwapWindow(void *window) {}";
        let headers = "#include <fcntl.h>\n#include <pthread.h>\n#include <stdlib.h>\n#include <string.h>\n#include <sys/prctl.h>\n#include <unistd.h>\n";
        let main = "\nint main(void) { for (int frame = 0; frame < 2000; frame++) update(frame), SDL_GL_SwapWindow(0); }";
        let flags = "-w -L. -lscreen -Wl,-rpath,$ORIGIN";
        self.compile(screen, "-shared -fPIC -o libscreen.so");
        self.compile(&format!("{headers}void SDL_GL_SwapWindow(void *);\n{source}{main}"), flags);
        self.run("run --profile p ./game");
        self
    }

    fn leaking_functions(&self) -> Vec<String> {
        let leaks = self.json("report p")["leaks"].take();
        let sites = leaks.as_array().unwrap().iter().map(|leak| &leak["sites"]);
        sites.flat_map(functions).map(String::from).collect()
    }
}

const CHURN: &str = "void draw(void) { for (int at = 0; at < 100; at++) free(malloc(48)); }\n";

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_leak_is_found_late_or_at_each_level_and_a_long_load_is_none() {
    let level = "void *level[300];
        void load(void) { for (int at = 0; at < 300; at++) free(level[at]), level[at] = malloc(20000); }";
    for (update, expected) in [
        ("if (frame > 1750) lose(4000);", &["lose"][..]),
        ("if (frame % 400 == 0) load(), lose(500000);", &["lose"]),
        ("if (frame % 400 == 0) load();", &[]),
        ("if (frame < 1500) lose(4000);", &[]),
    ] {
        let lose = "void lose(int bytes) { malloc(bytes); }";
        let source = format!("{CHURN}{level}{lose}void update(int frame) {{ draw(); {update} }}");
        assert_eq!(Folder::new().play(&source).leaking_functions(), expected, "{update}");
    }
}

#[test]
fn growth_that_stops_in_a_menu_is_mentioned_and_a_short_load_is_not() {
    for (frames, is_mentioned) in [(1500, true), (100, false)] {
        let source = format!(
            "{CHURN}void update(int frame) {{ draw(); if (frame < {frames}) malloc(4000); }}"
        );
        let text = stdout(Folder::new().play(&source).run("report p"));
        assert_eq!(text.contains("But default grew by at least"), is_mentioned, "{text}");
    }
}

#[test]
fn a_factory_of_any_name_is_seen_through_and_a_name_makes_no_wrapper() {
    let folder = Folder::new();
    folder.play(
        "void *conjure(int bytes) { return malloc(bytes); }
        void sparkle(void) { for (int at = 0; at < 50; at++) free(conjure(32)); }
        void remember(void) { conjure(3000); }
        void allocate_label(void) { free(malloc(100)); }
        void menu(void) { for (int at = 0; at < 20; at++) allocate_label(); }
        void hud(void) { for (int at = 0; at < 20; at++) allocate_label(); }
        void update(int frame) { sparkle(), remember(), menu(), hud(); }",
    );
    let report = folder.json("report p");
    assert!(report["leaks"][0]["sites"][0]["stack"][1].as_str().unwrap().starts_with("remember"));
    let shared = |line: &Value| line["shared_calls"].as_u64().unwrap();
    assert_eq!(functions(&report["churn"])[..2], ["conjure", "allocate_label"]);
    assert!(
        shared(&report["churn"][0]) >= 2 && shared(&report["churn"][1]) == 1,
        "{}",
        report["churn"]
    );
}

#[test]
fn the_gate_fails_on_a_new_suspect_a_crash_and_a_new_error_status() {
    let game = |update: &str| {
        format!(
            "{CHURN}void update(int frame) {{ if (!frame) malloc(50 << 20); draw(); {update} }}"
        )
    };
    let folder = Folder::new();
    folder.play(&game("")).write("good", folder.read("p"));
    let passed = stdout(folder.play(&game("")).run("report p --against good"));
    assert!(passed.contains("Nothing is worse"), "{passed}");
    // A crash before the writer's first sample leaves nothing to compare, which is refused instead.
    let crash = r#"static char text[1 << 22];
        while (frame == 1500 && !strstr(text, "\"rows\"")) {
            int file = open("p", O_RDONLY);
            read(file, text, sizeof text - 1), close(file), usleep(10000);
        }
        if (frame == 1500) abort();"#;
    for (update, measure) in
        [("malloc(100);", "leaks"), (crash, "ending"), ("if (frame == 1999) exit(3);", "ending")]
    {
        let output = folder.play(&game(update)).run("report p --against good --json");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(1), "{update}");
        assert!(list(&report["regressions"]).iter().any(|it| it["measure"] == measure), "{update}");
    }
}

#[test]
fn a_remedy_is_for_steady_work_alone() {
    let folder = Folder::new();
    folder.play(&format!(
        "{CHURN}void burst(int count) {{ while (count--) free(malloc(64)); }}
        void start_up(void) {{ for (int at = 0; at < 5000; at++) free(malloc(80)); }}
        void *text; void replace(void) {{ free(text), text = malloc(200); }}
        void update(int frame) {{ draw(), replace(); if (frame < 20) start_up(); if (frame == 900) burst(200000); }}"
    ));
    let remedies = folder.json("report p")["remedies"].take();
    assert_eq!(functions(&remedies)[0], "draw");
    for remedy in &list(&remedies)[1..] {
        assert_eq!(remedy["remedy"], "reuse", "{remedy}");
    }
    let demo = "demo --actors 500 --frames 300 --pools actor --profile demo";
    stdout(folder.run(demo));
    let remedies = folder.json("report demo")["remedies"].to_string();
    assert!(!remedies.contains("for_budget"), "{remedies}");
}

#[test]
fn calls_are_summed_and_chosen_by_module_and_by_thread() {
    let folder = Folder::new();
    folder.play(&format!(
        r#"{CHURN}void *mix(void *_) {{ prctl(PR_SET_NAME, "mixer"); for (int at = 0; at < 100000; at++) free(malloc(900)); }}
        void update(int frame) {{
            pthread_t thread;
            draw();
            if (frame == 5) pthread_create(&thread, 0, mix, 0), pthread_join(thread, 0);
        }}"#
    ));
    let report = folder.json("report p");
    let thousands =
        |total: &Value| (total["name"].clone(), total["calls"].as_u64().unwrap() / 1000);
    let [(mixer, by_mixer), (main, by_main)] = [0, 1].map(|at| thousands(&report["threads"][at]));
    assert_eq!([main, mixer, thousands(&report["modules"][0]).0], ["main", "mixer", "game"]);
    assert!((160..240).contains(&by_main) && (75..125).contains(&by_mixer), "{by_main} {by_mixer}");
    assert_eq!(functions(&folder.json("report p --thread mixer")["churn"]), ["mix"]);
    assert_eq!(functions(&folder.json("report p --module game")["churn"])[..2], ["draw", "mix"]);
    assert_refused(
        folder.run("report p --thread nobody"),
        "no thread \"nobody\"; it has main, mixer",
    );
}

#[test]
fn spikes_of_one_line_are_one_finding_and_those_left_out_are_counted() {
    let folder = Folder::new();
    folder.play(&format!(
        "{CHURN}void autosave(void) {{ free(malloc(4 << 20)); }} void cutscene(void) {{ free(malloc(1 << 20)); }}
        void update(int frame) {{ draw(); if (frame % 50 == 7) autosave(); if (frame == 1030) cutscene(); }}"
    ));
    let report = folder.json("report p");
    let spikes = list(&report["spikes"]);
    let (first, last) = (&spikes[0], spikes.last().unwrap());
    assert_eq!(
        (functions(&first["stacks"]), &first["spikes_in_group"]),
        (vec!["autosave"], &json!(40))
    );
    assert_eq!((functions(&last["stacks"]), &last["frame"]), (vec!["cutscene"], &json!(1030)));
    assert_eq!(report["spikes_left_out"], 41 - spikes.len());
    assert!(spikes.iter().all(|it| it["stacks"][0]["bytes"].as_u64() <= it["amount"].as_u64()));
    let text = stdout(folder.run("report p"));
    assert!(text.contains("cutscene") && text.contains("39 more"), "{text}");
}

#[test]
fn tune_warns_of_a_leak_and_of_a_lone_spike_and_of_nothing_else() {
    let spike = "void *held[20000];
        if (frame == 700) { for (int at = 0; at < 20000; at++) held[at] = malloc(48); for (int at = 0; at < 20000; at++) free(held[at]); }";
    for (update, warning) in
        [("", ""), ("malloc(48);", "mend the leak"), (spike, "frame 700 needed")]
    {
        let folder = Folder::new();
        let output = folder
            .play(&format!("{CHURN}void update(int frame) {{ draw(); {update} }}"))
            .run("tune p");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(warning) && said.contains("warning") != warning.is_empty(), "{said}");
        assert!(stdout(output).contains("[heap]"));
    }
}

#[test]
fn missing_names_and_lines_are_explained() {
    let folder = Folder::new();
    folder.play(&format!("{CHURN}void update(int frame) {{ draw(); }}"));
    for (change, lacks, advice) in [
        ("strip --strip-debug game", "lines", "Build with -g"),
        ("strip game", "names", "it is stripped"),
        ("rm game", "file", "--debug-dir"),
    ] {
        folder.tool(change);
        let unnamed = folder.json("report p")["unnamed"].take();
        let ours =
            list(&unnamed).iter().find(|it| it["module"].as_str().unwrap().ends_with("/game"));
        assert_eq!(ours.unwrap()["lacks"], lacks);
        assert!(stdout(folder.run("report p")).contains(advice), "{advice}");
    }
}

#[test]
fn a_library_whose_program_headers_were_moved_has_stacks() {
    let folder = Folder::new();
    folder.compile(
        "#include <stdlib.h>\nvoid hoard(void) { malloc(70000); }",
        "-w -shared -fPIC -o libhoard.so",
    );
    folder
        .compile("void hoard(void); int main(void) { hoard(); }", "-L. -lhoard -Wl,-rpath,$ORIGIN");
    folder.tool(&format!(
        "patchelf --set-rpath /{} --add-needed libm.so.6 libhoard.so",
        "x".repeat(5000)
    ));
    stdout(folder.run("run --profile p ./game"));
    assert!(stdout(folder.run("report p --folded end")).contains("main;hoard 70000\n"));
}
