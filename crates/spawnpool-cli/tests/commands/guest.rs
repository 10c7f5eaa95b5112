//! Under `run`, a game finds what it finds alone, and is recorded however it is put together and launched.

use std::process::Command;

use crate::{Folder, stdout};

const MODES: [&str; 3] = ["run", "run --checks", "run --profile p"];
const HOARDER: &str =
    "#include <stdlib.h>\nvoid *volatile level;\nint main(void) { level = malloc(64 << 20); }";

impl Folder {
    fn compile_cpp(&self, source: &str, flags: &str) -> &Self {
        let mut compiler = Command::new("c++");
        compiler.args(["-g", "part.cpp"]).args(flags.split_whitespace());
        stdout(compiler.current_dir(&self.write("part.cpp", source).0).output().unwrap());
        self
    }

    fn peak_mib(&self) -> u64 {
        self.json("report p")["peak"]["bytes"].as_u64().unwrap() >> 20
    }
}

#[test]
fn a_game_that_probes_finds_no_function_of_ours() {
    let folder = Folder::new();
    let game = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        void glfwSwapBuffers(void *) __attribute__((weak));
        int main(void) {
            const char *names[] = {"eglSwapBuffers", "SDL_RenderPresent", "vkQueuePresentKHR", "_Znwm", "_ZdlPv"};
            for (int at = 0; at < 5; at++)
                if (dlsym(RTLD_DEFAULT, names[at]) || !dlerror()) return 1;
            return glfwSwapBuffers != 0;
        }"#;
    folder.compile(game, "");
    for mode in MODES {
        stdout(folder.run(&format!("{mode} ./game")));
    }
}

#[test]
fn the_library_exports_the_allocators_functions_and_two_hooks() {
    let script = "nm --dynamic --defined-only --format=just-symbols $LD_PRELOAD";
    let names = stdout(Folder::new().shell("", script).output().unwrap());
    let is_allocators = |name: &&str| {
        ["alloc", "free", "memalign", "mallinfo"].iter().any(|part| name.contains(part))
    };
    assert!(names.lines().any(|name| name == "malloc"));
    assert_eq!(
        Vec::from_iter(names.lines().filter(|name| !is_allocators(name))),
        ["__register_atfork", "spawnpool_run_host_1"]
    );
}

#[test]
fn a_frame_is_seen_once_however_its_function_is_found() {
    let folder = Folder::new();
    let screen = "int glXSwapBuffers(int display) { return display + 1; }\n\
        int SDL_GL_SwapWindow(int window) { return glXSwapBuffers(window); }";
    let draw =
        "int SDL_GL_SwapWindow(int);\nint draw(int frame) { return SDL_GL_SwapWindow(frame); }";
    let (linked, library) = ("-L. -lscreen -Wl,-rpath,$ORIGIN", "-shared -fPIC -o");
    folder.compile(screen, &format!("{library} libscreen.so"));
    folder.compile(draw, &format!("{library} renderer.so -Wl,-z,now {linked}"));
    let frames = |start: &str, each: &str, flags: &str| {
        let game = format!(
            "#define _GNU_SOURCE\n#include <dlfcn.h>\n{draw}\nint main(void) {{ int (*show)(int); void *module; {start};\n\
             for (int frame = 0; frame < 50; frame++) {{ {each}; if (show(frame) != frame + 1) return 1; }} }}"
        );
        let game = if flags.is_empty() { game.replace(draw, "") } else { game };
        stdout(folder.compile(&game, flags).run("run --profile p ./game"));
        assert_eq!(folder.json("report p")["process"]["frames"], 50, "{start} {each} {flags}");
    };
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-no-pie -fno-pic"] {
        frames("show = draw", "", &format!("{binding} {linked}"));
    }
    frames("show = SDL_GL_SwapWindow", "", linked);
    for (file, flags, name) in [
        ("libscreen", "RTLD_LAZY", "glXSwapBuffers"),
        ("renderer", "RTLD_NOW", "draw"),
        ("renderer", "RTLD_NOW | RTLD_DEEPBIND", "draw"),
    ] {
        let load = format!("show = dlsym(module = dlopen(\"./{file}.so\", {flags}), \"{name}\")");
        frames(&load, "", "");
        frames(&load, &format!("dlclose(module); {load}"), "");
    }
}

#[test]
fn a_frame_is_seen_through_a_drivers_own_lookup_and_after_an_exception() {
    let folder = Folder::new();
    let driver = r#"
        #include <cstring>
        static int present(int frame) { return frame == 3 ? throw frame : frame + 1; }
        static void *of_device(void *, const char *name) { return strcmp(name, "vkQueuePresentKHR") ? nullptr : (void *)present; }
        extern "C" void *vkGetInstanceProcAddr(void *, const char *) { return (void *)of_device; }
        extern "C" void *eglGetProcAddress(const char *) { return (void *)present; }"#;
    let game = r#"
        #include <dlfcn.h>
        using Lookup = void *(*)(void *, const char *);
        int main() {
            void *driver = dlopen("./driver.so", RTLD_NOW);
            auto of_device = (Lookup)((Lookup)dlsym(driver, "vkGetInstanceProcAddr"))(nullptr, "vkGetDeviceProcAddr");
            auto of_egl = (void *(*)(const char *))dlsym(driver, "eglGetProcAddress");
            for (int frame = 0; frame < 200; frame++) try {
                void *show = frame % 2 ? of_device(nullptr, "vkQueuePresentKHR") : of_egl("eglSwapBuffers");
                if (((int (*)(int))show)(frame) != frame + 1) return 1;
            } catch (int) {}
            return of_device(nullptr, "eglSwapBuffers") || ((int (*)(int))of_egl("glFinish"))(0) != 1;
        }"#;
    folder.compile_cpp(driver, "-shared -fPIC -o driver.so").compile_cpp(game, "-o game");
    stdout(folder.run("run --profile p ./game"));
    assert_eq!(folder.json("report p")["process"]["frames"], 199);
}

#[test]
fn a_child_that_is_forked_during_a_dlopen_can_allocate() {
    let folder = Folder::new();
    let game = r#"
        #include <dlfcn.h>
        #include <pthread.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static void allocate(void) { void *volatile block = malloc(64); free(block); }
        static void *load(void *unused) { for (;;) dlclose(dlopen("./plugin.so", RTLD_NOW)); }
        static void *work(void *unused) { for (;;) allocate(); }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, NULL, load, NULL), pthread_create(&thread, NULL, work, NULL);
            int status = 0;
            for (int round = 0; round < 300 && status == 0; round++) {
                if (fork() == 0) alarm(60), allocate(), _exit(0);
                wait(&status);
            }
            _exit(status != 0);
        }"#;
    folder.compile("int plugin;", "-shared -fPIC -o plugin.so").compile(game, "-pthread");
    stdout(folder.run("run --profile p ./game"));
}

#[test]
fn a_plugin_with_deep_binding_shares_the_heap_and_has_its_leaks_recorded() {
    let folder = Folder::new();
    let plugin = r#"
        #include <cstdlib>
        #include <cstring>
        #include <malloc.h>
        extern "C" void *leak_in_plugin(char *given) {
            free(realloc(strdup(given), 5000));
            if (malloc_usable_size(given) < 5) abort();
            free(given);
            static char *volatile kept = new char[32 << 20];
            return malloc(10);
        }"#;
    let game = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdlib.h>
        #include <string.h>
        int main(void) {
            void *(*start)(char *) = dlsym(dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND), "leak_in_plugin");
            free(start(strdup("name")));
        }"#;
    folder.compile_cpp(plugin, "-fno-builtin -shared -fPIC -o plugin.so");
    for flags in ["", "-Wl,--no-as-needed -l:libstdc++.so.6"] {
        folder.compile(game, flags);
        for mode in MODES {
            stdout(folder.run(&format!("{mode} ./game")));
        }
        assert_eq!(folder.peak_mib(), 32);
        assert!(stdout(folder.run("report p")).contains("leak_in_plugin"));
    }
}

#[test]
fn a_plugins_own_new_serves_the_library_that_it_brings() {
    let folder = Folder::new();
    let plugin = r#"
        #include <cstdlib>
        #include <string>
        static int live;
        void *operator new(size_t size) { return live++, static_cast<char *>(malloc(size + 32)) + 32; }
        void operator delete(void *block) noexcept { live--, free(static_cast<char *>(block) - 32); }
        extern "C" int start() { std::string name; name.reserve(300); return live != 1; }"#;
    let game = "#include <dlfcn.h>\n\
        int main(void) { return ((int (*)(void))dlsym(dlopen(\"./plugin.so\", RTLD_NOW), \"start\"))(); }";
    folder.compile_cpp(plugin, "-shared -fPIC -o plugin.so").compile(game, "");
    for mode in MODES {
        stdout(folder.run(&format!("{mode} ./game")));
    }
}

#[test]
fn a_game_is_recorded_when_its_launcher_drops_our_variables() {
    let folder = Folder::new();
    folder.compile("int overlay;", "-shared -fPIC -o overlay.so");
    for script in [
        "LD_PRELOAD=./overlay.so ./game; true",
        "unset LD_PRELOAD; exec ./game",
        "env -i ./game",
        "env -u SPAWNPOOL_RUN_PROFILE sh -c ./game",
    ] {
        stdout(folder.compile(HOARDER, "").shell("--profile p ", script).output().unwrap());
        assert_eq!(folder.peak_mib(), 64, "{script}");
    }
    for start in [
        r#"execl("./game", "game", NULL)"#,
        r#"execve("./game", words, NULL)"#,
        r#"fexecve(open("game", O_RDONLY), words, words + count)"#,
        r#"execveat(AT_FDCWD, "game", words, NULL, 0)"#,
        r#"system("./game")"#,
        r#"posix_spawn(NULL, "./game", NULL, NULL, words, NULL) || wait(NULL) < 0"#,
    ] {
        let headers = ["fcntl", "spawn", "stdlib", "sys/wait", "unistd"]
            .map(|name| format!("#include <{name}.h>\n"));
        let launcher = format!(
            "{}int main(int count, char **words) {{ clearenv(); return {start}; }}",
            headers.concat()
        );
        stdout(
            folder
                .compile(&launcher, "-w -D_GNU_SOURCE -o launcher")
                .run("run --profile p ./launcher"),
        );
        assert_eq!(folder.peak_mib(), 64, "{start}");
    }
    let seen = |options| {
        let script = "LD_PRELOAD=./overlay.so sh -c 'echo $LD_PRELOAD'";
        stdout(folder.shell(options, script).output().unwrap())
    };
    assert!(seen("--profile p ").ends_with(".so:./overlay.so\n"));
    assert_eq!(seen(""), "./overlay.so\n");

    let crowded = "env -i $(seq -f V%g=1 2000) ./game";
    let output = folder.shell("--profile p ", crowded).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("not recorded")
    );
}

#[test]
fn a_crash_handler_starts_its_reporter_from_a_small_stack() {
    let game = r#"
        #include <sys/mman.h>
        #include <ucontext.h>
        #include <unistd.h>
        static void report(void) { execve("/bin/true", (char *[]){"true", NULL}, NULL); }
        int main(void) {
            char *stack = (char *)mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 19);
            mprotect(stack, 4096, PROT_READ | PROT_WRITE);
            ucontext_t handler;
            getcontext(&handler);
            handler.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 4096};
            makecontext(&handler, report, 0);
            return setcontext(&handler);
        }"#;
    stdout(Folder::new().compile(game, "-Wl,-z,now").run("run --profile p ./game"));
}

#[test]
fn a_static_launcher_passes_us_on_or_the_report_says_why_not() {
    let folder = Folder::new();
    let launcher = "#include <stdlib.h>\n#include <unistd.h>\n\
        int main(int count, char **words) { if (count > 1) clearenv(); return execv(\"./game\", words); }";
    folder.compile(launcher, "-static -o launcher").compile(HOARDER, "");
    stdout(folder.run("run --profile p ./launcher"));
    assert_eq!(folder.peak_mib(), 64);
    assert!(!stdout(folder.run("report p")).contains("not recorded"));

    stdout(folder.run("run --profile p ./launcher drop"));
    crate::assert_refused(folder.run("report p"), "dropped LD_PRELOAD");
    stdout(folder.shell("--profile p ", "./launcher drop; true").output().unwrap());
    assert!(stdout(folder.run("report p")).contains("dropped LD_PRELOAD"));
}

#[test]
fn a_game_with_a_sanitizer_runs_as_it_is() {
    let folder = Folder::new();
    let output =
        folder.compile("int main(void) { return 3; }", "-fsanitize=address").run("run ./game");
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("is built with a sanitizer"));
}
