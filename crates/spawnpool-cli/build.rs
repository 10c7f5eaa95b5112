//! Builds the `malloc` replacement, for the command to embed.
//!
//! Cargo cannot yet depend on a shared library, so this runs cargo on small projects of its own.
//! That also keeps the library optimised, and free of our `RUSTFLAGS`, in any build of the command.

use std::env::{var, var_os};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rustc-check-cfg=cfg(has_preload)");
    println!("cargo::rerun-if-changed=build.rs");
    let target = var("TARGET")?;
    let is_supported = ["x86_64", "aarch64"].contains(&var("CARGO_CFG_TARGET_ARCH")?.as_str());
    if !is_supported || !target.ends_with("-linux-gnu") {
        return Ok(());
    }
    let (library, preload) =
        (spawnpool::__private::SOURCE_FOLDER, var("DEP_SPAWNPOOL_PRELOAD_SOURCE")?);
    println!("cargo::rerun-if-changed={library}/src\ncargo::rerun-if-changed={preload}/src");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");

    let (out, manifest) = (PathBuf::from(var("OUT_DIR")?), manifest(library, &preload));
    let make = |variable: &str, features| {
        let (project, kept) = (out.join(format!("{variable}-project")), out.join(variable));
        println!("cargo::rustc-env={variable}={}", kept.display());
        // Clippy makes no program, so it need not wait for the libraries.
        if var_os("CLIPPY_ARGS").is_some() {
            return fs::write(kept, []);
        }
        write_project(&project, &manifest)?;
        if !build(&project, &target, features, true)? && !build(&project, &target, features, false)?
        {
            return Err(io::Error::other("the malloc replacement did not build"));
        }
        fs::copy(project.join("target").join(&target).join("release/libpreload.so"), kept).map(drop)
    };
    // Side by side, since each keeps only one core busy, and the command waits for both.
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| make("CHECKING_PRELOAD", "spawnpool-preload/checks"));
        make("PRELOAD", "").and(checking.join().expect("a build does not panic"))
    })?;
    println!("cargo::rustc-cfg=has_preload");
    Ok(())
}

fn write_project(project: &Path, manifest: &str) -> io::Result<()> {
    fs::create_dir_all(project)?;
    fs::write(project.join("lib.rs"), "extern crate spawnpool_preload;\n")?;
    fs::write(project.join("Cargo.toml"), manifest)?;
    // With the versions that this build has fetched, it needs no network.
    let locks = ["Cargo.lock", "../../Cargo.lock"].map(Path::new);
    match locks.into_iter().find(|lock| lock.exists()) {
        Some(lock) => fs::write(project.join("Cargo.lock"), fs::read(lock)?),
        None => Ok(()),
    }
}

/// It keeps unwinding, since `std::bad_alloc` passes through our `operator new`.
fn manifest(library: &str, preload: &str) -> String {
    let [library, preload] =
        [library, preload].map(|path| path.replace('\\', "\\\\").replace('"', "\\\""));
    format!(
        r#"
        package = {{ name = "preload", edition = "2024" }}
        lib = {{ path = "lib.rs", crate-type = ["cdylib"] }}
        workspace = {{}}
        dependencies.spawnpool-preload.path = "{preload}"
        patch.crates-io.spawnpool.path = "{library}"
        profile.release = {{ lto = true, codegen-units = 1, strip = "debuginfo" }}
        "#
    )
}

fn build(project: &Path, target: &str, features: &str, is_offline: bool) -> io::Result<bool> {
    let mut cargo = Command::new(var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(project).args([
        "rustc",
        "--release",
        "--target-dir",
        "target",
        "--target",
        target,
    ]);
    cargo.args(["--features", features]).args(is_offline.then_some("--offline"));
    // Threads that are ending call into it, so it must stay loaded; and a lazy binding may allocate.
    cargo.args(["--", "-Clink-arg=-Wl,-z,nodelete,-z,now"]);
    // `malloc` and `free` are a tenth slower when chance spreads one over a further cache line.
    cargo.arg("-Cllvm-args=-align-all-functions=6");
    // The game's unwinder allocates under its lock, so sampling a stack needs an unwinder of our own.
    cargo.arg("-lstatic:-bundle,+whole-archive=gcc_eh");
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CARGO_BUILD_BUILD_DIR", "target")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    Ok(cargo.status()?.success())
}
