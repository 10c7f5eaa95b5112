//! Names the code at an address.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// The program's own calls at an address. There are several where functions were inlined.
pub(super) fn describe(address: usize) -> Vec<String> {
    const LIBRARIES: &str = "alloc:: core:: std:: hashbrown:: backtrace:: spawnpool:: spawnpool_c:: \
        spawnpool_bevy:: spawnpool_preload:: __rust __libc __gnu_cxx:: _start start_thread";
    const ALLOCATORS: &str = "malloc calloc realloc memalign posix_memalign aligned_alloc";
    const FOLDERS: &str = "/rustc/ /rustlib/ /rust/deps/ /backtrace- spawnpool/src/ spawnpool-c/src/ spawnpool-bevy/src/ /include/c++/";
    // From a registry, our folder has a version in its name.
    let ours = concat!(env!("CARGO_MANIFEST_DIR"), "/src/").replace('\\', "/");
    let (mut calls, mut has_symbol) = (Vec::new(), false);
    backtrace::resolve(core::ptr::with_exposed_provenance_mut(address), |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
        has_symbol = true;
        let file = symbol.filename().map(|file| file.to_string_lossy().replace('\\', "/"));
        // A C++ template's name starts with its return type.
        let bare = name.trim_start_matches("void ").trim_start_matches(['<', '&']);
        let is_library = LIBRARIES.split(' ').any(|prefix| bare.starts_with(prefix))
            || ALLOCATORS.split(' ').any(|allocator| name == allocator)
            || name.starts_with("operator new")
            || file.as_ref().is_some_and(|file| {
                FOLDERS.split(' ').chain([&*ours]).any(|part| file.contains(part))
            });
        if !is_library {
            calls.push(
                file.zip(symbol.lineno())
                    .map_or(name.clone(), |(file, line)| format!("{name} at {file}:{line}")),
            );
        }
    });
    if !has_symbol {
        calls.extend(
            crate::sys::os::module_of(address).map(|(file, offset)| format!("{file}+{offset:#x}")),
        );
    }
    calls
}
