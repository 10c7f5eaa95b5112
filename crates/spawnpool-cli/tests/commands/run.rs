//! `run`. It needs a C compiler, as building Rust on Linux does.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::json;

use crate::{Folder, assert_refused, stdout};

impl Folder {
    pub(crate) fn compile(&self, source: &str, flags: &str) -> &Self {
        let mut compiler = Command::new("cc");
        compiler.args(
            "-g -fno-builtin -pthread game.c -o game".split(' ').chain(flags.split_whitespace()),
        );
        stdout(compiler.current_dir(&self.write("game.c", source).0).output().unwrap());
        self
    }

    pub(crate) fn shell(&self, options: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run {options}-- sh -c"));
        command.arg(script);
        command
    }
}

#[test]
fn the_malloc_contract_holds_with_and_without_recording() {
    let folder = Folder::new();
    let cases =
        stdout(folder.compile(include_str!("malloc_contract.c"), "-O1").run("run ./game --list"));
    assert_eq!(cases.lines().count(), 20);
    for case in cases.lines() {
        stdout(folder.run(&format!("run -- ./game {case}")));
        stdout(folder.run(&format!("run --profile p -- ./game {case}")));
    }
}

#[test]
fn status_signals_input_output_and_other_preloads_pass_through() {
    let folder = Folder::new();
    let input =
        std::fs::File::open(folder.write("input", "typed\n").0.path().join("input")).unwrap();
    let script = "cat; echo $0 ${LD_PRELOAD#*:}; grep -c libspawnpool /proc/self/maps >&2; exit 7";
    let output =
        folder.shell("", script).stdin(input).env("LD_PRELOAD", "libm.so.6").output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(7), &b"typed\nsh libm.so.6\n"[..])
    );
    assert_ne!(output.stderr, b"0\n");
    for signal in [13, 15] {
        assert_eq!(
            folder.shell("--profile p ", &format!("kill -{signal} $$")).status().unwrap().signal(),
            Some(signal)
        );
    }
}

#[test]
fn a_profile_has_the_games_own_counts_and_sites_whatever_its_children_do() {
    let folder = Folder::new();
    let source = r#"
        #include <fcntl.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void hoard(void) { for (int i = 0; i < 100000; i++) { free(malloc(5000)); if (!malloc(200)) abort(); } }
        int main(int argc, char **argv) {
            if (argc > 1) return hoard(), 0;
            if (!fork()) hoard(), exit(0);
            if (wait(0) < 0 || system("./game child")) return 1;
            for (int file = 3; file < 100; file++) close(file);
            creat("save", 0600);
            hoard();
        }"#;
    stdout(folder.compile(source, "").shell("--profile p ", "cd .; exec ./game").output().unwrap());
    let report = folder.json("report p");
    let heap = &report["owners"][0];
    assert!(
        (200_000..200_020).contains(&heap["allocs"].as_u64().unwrap())
            && report["complete"] == true,
        "{heap}"
    );
    assert!((20_800_000..20_810_000).contains(&heap["live_bytes"].as_u64().unwrap()), "{heap}");
    assert!(
        report["padding"][0]["sizes"]
            .as_array()
            .unwrap()
            .contains(&json!({"size": 200, "align": 8, "peak": 100_000, "class": 208}))
    );
    let site = report["sites"][0]["stack"][0].as_str().unwrap();
    assert!(site.starts_with("hoard at ") && site.ends_with("game.c:6"), "{site}");
    assert_eq!(folder.read("save"), "");
    assert!(stdout(folder.run("tune p")).contains("[heap]"));
}

#[test]
fn it_says_when_the_preload_cannot_take_effect() {
    let folder = Folder::new();
    let warning = |program: &str| {
        let output = folder.run(&format!("run --profile p -- {program}"));
        assert_eq!(output.status.code(), Some(3));
        String::from_utf8(output.stderr).unwrap()
    };
    let set_mode = |name: &str, mode| {
        std::fs::set_permissions(folder.0.path().join(name), PermissionsExt::from_mode(mode))
            .unwrap()
    };
    folder.compile("int main(void) { return 3; }", "-static").write("script", "#! ./game\n");
    set_mode("script", 0o755);
    assert!(
        ["./game", "./script"]
            .iter()
            .all(|program| warning(program).contains("game is statically linked"))
    );

    folder
        .compile("void *malloc(unsigned long size) { return 0; } int main(void) { return 3; }", "");
    assert!(warning("./game").contains("a malloc of its own"));
    folder.compile("int main(void) { return 3; }", "");
    assert_eq!(warning("./game"), "");
    // Only root can give a file away.
    if std::os::unix::fs::chown(folder.0.path().join("game"), Some(65534), None).is_ok()
        && rustix::process::getuid().is_root()
    {
        set_mode("game", 0o4755);
        assert!(warning("./game").contains("is setuid"));
    }
}

#[test]
fn a_missing_program_is_named() {
    let folder = Folder::new();
    assert_refused(folder.run("run -- no-such-game"), "no-such-game: there is no such program");
    assert_refused(folder.write("notes", "").run("run -- ./notes"), "./notes: cannot run it");
}

#[test]
fn a_cache_folder_that_cannot_serve_is_passed_over() {
    let folder = Folder::new();
    let mut command = folder.shell("", "echo $LD_PRELOAD");
    command
        .env("XDG_CACHE_HOME", folder.0.path().join("a space"))
        .env("HOME", "/proc")
        .env("TMPDIR", folder.0.path());
    assert!(
        stdout(command.output().unwrap())
            .starts_with(folder.0.path().join("spawnpool-").to_str().unwrap())
    );
}

#[test]
fn an_ignored_sigpipe_and_a_closed_descriptor_pass_through() {
    let folder = Folder::new();
    let script =
        "trap '' PIPE; exec $0 run -- sh -c 'kill -PIPE $$; test ! -e /proc/self/fd/0' <&-";
    let mut shell = Command::new("sh");
    stdout(
        shell
            .args(["-c", script, env!("CARGO_BIN_EXE_spawnpool")])
            .env("XDG_CACHE_HOME", folder.0.path())
            .output()
            .unwrap(),
    );
}

#[test]
fn fork_handlers_stdio_and_the_unwinder_may_allocate_under_their_locks() {
    let folder = Folder::new();
    folder.compile(include_str!("under_locks.c"), "-lgcc_s");
    stdout(folder.run("run ./game"));
    stdout(folder.command("run --profile p ./game").env("SPAWNPOOL_SAMPLE", "1").output().unwrap());
}

#[test]
fn a_block_from_glibc_itself_has_its_size_and_can_be_freed() {
    let folder = Folder::new();
    let source = "#include <malloc.h>\nvoid *__libc_malloc(size_t);\n\
        int main(void) { void *p = __libc_malloc(100); size_t n = malloc_usable_size(p); free(p); return n < 100; }";
    folder.compile(source, "-O0");
    assert!(folder.run("run ./game").status.success());
}

#[test]
fn a_sampling_interval_that_is_no_number_is_reported() {
    let folder = Folder::new();
    let output =
        folder.command("run --profile p true").env("SPAWNPOOL_SAMPLE", "4k").output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stderr, b"spawnpool: SPAWNPOOL_SAMPLE must be a number of bytes, or exact\n");
}

#[test]
fn with_checks_a_correct_program_passes_and_each_fault_is_named() {
    let folder = Folder::new();
    folder.compile(include_str!("malloc_contract.c"), "-O1");
    for case in [
        "sizes",
        "calloc_zero",
        "realloc_keeps",
        "aligned",
        "usable_size",
        "huge_errno",
        "fork_busy",
        "early_late",
    ] {
        stdout(folder.run(&format!("run --checks ./game {case}")));
    }
    for (mistake, message) in [
        ("free(p); free(p);", "double free of 0x"),
        ("free(p + 16);", "foreign pointer 0x"),
        ("free(&p);", "foreign pointer 0x"),
        ("_ZdlPvm(p, 8);", "100 B were allocated, and 8 B freed"),
        ("p[100] = 0; free(p);", "overrun past 0x"),
        ("free(p); p[50] = 0;", "write after free to 0x"),
        ("", "1 x 100 B"),
    ] {
        let source = format!(
            "#include <stdlib.h>\nvoid _ZdlPvm(void *, size_t); int main(void) {{ char *p = malloc(100); {mistake} }}"
        );
        let output = folder.compile(&source, "-w -l:libstdc++.so.6").run("run --checks ./game");
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{mistake} {output:?}");
        assert_eq!(output.status.success(), mistake.is_empty());
    }
}

#[test]
fn it_holds_among_cancellations_signals_and_small_stacks_and_its_statistics_are_true() {
    let folder = Folder::new();
    folder.compile(include_str!("in_an_engine.c"), "-O1 -rdynamic");
    for case in [
        "no_cancellation_point",
        "fork_in_a_handler",
        "fork_at_any_moment",
        "least_stack",
        "rare_functions",
    ] {
        for command in ["run", "run --profile p"] {
            let output = folder.run(&format!("{command} ./game {case}"));
            assert!(output.status.success(), "{command} {case}: {output:?}");
        }
    }
    stdout(folder.run("run ./game true_statistics"));
    assert_eq!(stdout(folder.run("run --no-huge-pages ./game huge_pages")), "0\n");
    let has_them = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    assert_eq!(stdout(folder.run("run ./game huge_pages")) != "0\n", has_them);
}

#[test]
fn a_game_that_links_an_allocator_is_warned_of_and_that_ones_blocks_go_back_to_it() {
    let folder = Folder::new();
    let allocator = "static char room[64]; int freed;\n\
        void *malloc(unsigned long size) { return 0; }\n\
        char *strdup(const char *text) { return room + 32; }\n\
        void free(void *block) { freed += block == room + 32; }";
    folder.compile(allocator, "-shared -fPIC -o liballoc.so");
    folder.compile(
        "extern int freed; int count(void) { return freed; }",
        "-shared -fPIC -o libengine.so -L. -lalloc -Wl,-rpath,$ORIGIN",
    );
    let game = "#include <stdlib.h>\n#include <string.h>\nint count(void);\n\
        int main(void) { free(strdup(\"x\")); return !malloc(1) || count() != 1; }";
    let flags = "-Wl,--no-as-needed,-rpath,$ORIGIN -L. -lengine -lalloc";
    let output = folder.compile(game, flags).run("run ./game");
    let warning = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && warning.contains("/liballoc.so, an allocator of its own"),
        "{output:?}"
    );
}
