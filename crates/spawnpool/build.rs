//! Finds out whether the compiler has the standard `Allocator` trait, if the `allocator-api` feature asks for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(std_allocator, std_allocator_is_unstable)");
    #[cfg(feature = "allocator-api")]
    find_the_trait();
}

#[cfg(feature = "allocator-api")]
fn find_the_trait() {
    println!("cargo::rerun-if-env-changed=RUSTC_BOOTSTRAP");
    let allows_unstable = version_check::is_feature_flaggable() == Some(true)
        || std::env::var_os("RUSTC_BOOTSTRAP").is_some_and(|value| value == "1");
    if allows_unstable {
        println!("cargo::rustc-cfg=std_allocator_is_unstable");
    }
    if allows_unstable || version_check::is_min_version("1.100.0") == Some(true) {
        println!("cargo::rustc-cfg=std_allocator");
    } else {
        // It is no error, so that `--all-features` builds on every compiler that we support.
        println!(
            "cargo::warning=`allocator-api` needs Rust 1.100 or a nightly, and does nothing on this one"
        );
    }
}
