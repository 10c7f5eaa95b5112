//! Names the shared library, and keeps it loaded, since ending threads call into it.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    match var("CARGO_CFG_TARGET_OS").as_deref() {
        // An Android package may hold no file with a version in its name.
        Ok("android") => {
            println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libspawnpool_c.so,-z,nodelete");
            // Newer devices have pages of 16 KiB, and load no library that is aligned to less.
            println!("cargo::rustc-link-arg-cdylib=-Wl,-z,max-page-size=16384");
        }
        Ok("linux" | "freebsd") => {
            println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libspawnpool_c.so.0,-z,nodelete");
            // So that a program that is linked by hand runs from cargo's folder.
            #[cfg(unix)]
            if let Some(folder) =
                std::path::Path::new(&var("OUT_DIR").unwrap_or_default()).ancestors().nth(3)
            {
                std::os::unix::fs::symlink("libspawnpool_c.so", folder.join("libspawnpool_c.so.0"))
                    .ok();
            }
        }
        Ok("macos") => {
            println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libspawnpool_c.dylib")
        }
        _ => {}
    }
}
