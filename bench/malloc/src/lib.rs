//! The allocators that a program can be given without being rebuilt.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use measure::{cargo_build, repository, run_child};

/// Ours comes first.
pub const ALLOCATORS: [&str; 4] = ["spawnpool", "mimalloc", "snmalloc", "glibc"];

/// Where the peers and the workloads are built.
pub fn build_folder() -> PathBuf {
    let folder = repository().join("bench/target/malloc");
    fs::create_dir_all(&folder).expect("the target folder is writable");
    folder
}

/// Puts our command and the peers' libraries in `folder`. Gives, for each of `ALLOCATORS`, the words
/// that run a program on it.
pub fn install(folder: &Path) -> [String; 4] {
    let copy = |from: PathBuf| {
        let to = folder.join(from.file_name().expect("it is a file"));
        fs::copy(from, &to).expect("the folder is writable");
        to.display().to_string()
    };
    let ours = copy(cargo_build(".", "release", &[]).join("spawnpool"));
    let [mimalloc, snmalloc] = [mimalloc(), snmalloc()].map(copy).map(|library| {
        require_effect(&library);
        format!("env LD_PRELOAD={library}")
    });
    [format!("{ours} run --"), mimalloc, snmalloc, "env".into()]
}

fn require_effect(library: &str) {
    let mut bindings = Command::new("sh");
    bindings.args(["-c", "LD_DEBUG=bindings ls / 2>&1 | grep \"symbol .malloc'\""]);
    let bindings = run_child(bindings.env("LD_PRELOAD", library)).output;
    assert!(bindings.contains(&format!("{library} [0]: normal")), "{library} has no effect");
}

/// The folder of a crate that the Rust benchmarks use, whose name has its version.
fn source_of(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository().join("bench")).args(["metadata", "--format-version=1"]);
    let metadata: serde_json::Value =
        serde_json::from_str(&run_child(&mut cargo).output).expect("it prints JSON");
    let packages = metadata["packages"].as_array().expect("it lists packages");
    let package = packages.iter().find(|package| package["name"] == name).expect("it is listed");
    Path::new(package["manifest_path"].as_str().expect("it is a path")).with_file_name("")
}

/// Runs `build` on a crate's source and a folder, unless that version's `library` is there already.
fn build_once(name: &str, library: &str, build: impl FnOnce(&Path, &Path)) -> PathBuf {
    let source = source_of(name);
    let folder = build_folder().join(source.file_name().expect("it has a name"));
    if !folder.join(library).exists() {
        fs::create_dir_all(&folder).expect("the target folder is writable");
        build(&source, &folder);
    }
    folder.join(library)
}

/// The crate has no CMake files, so these are the flags of a release build from its `build.rs`.
fn mimalloc() -> PathBuf {
    build_once("libmimalloc-sys", "libmimalloc.so", |source, folder| {
        let mut compiler = Command::new("cc");
        compiler.current_dir(source.join("mimalloc"));
        compiler.args(["-O3", "-DNDEBUG", "-DMI_DEBUG=0", "-DMI_MALLOC_OVERRIDE", "-Iinclude"]);
        compiler.args(["-DMI_SHARED_LIB", "-DMI_SHARED_LIB_EXPORT", "-fvisibility=hidden"]);
        compiler.args(["-fno-builtin-malloc", "-ftls-model=initial-exec", "-fPIC", "-shared"]);
        compiler.args(["-fno-semantic-interposition", "-Wl,-Bsymbolic-functions"]);
        run_child(compiler.args(["src/static.c", "-o"]).arg(folder.join("libmimalloc.so")));
    })
}

fn snmalloc() -> PathBuf {
    build_once("snmalloc-sys", "libsnmallocshim.so", |source, folder| {
        let mut cmake = Command::new("cmake");
        cmake.args(["-DCMAKE_BUILD_TYPE=Release", "-DSNMALLOC_BUILD_TESTING=OFF", "-S"]);
        run_child(cmake.arg(source.join("upstream")).arg("-B").arg(folder));
        run_child(Command::new("cmake").arg("--build").arg(folder).args(["-t", "snmallocshim"]));
    })
}
