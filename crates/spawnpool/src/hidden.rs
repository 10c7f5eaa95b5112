//! Which calls in a stack are ours or a standard library's, and so say nothing about the game.
//!
//! The module or the source file decides. A name does only where there is no file, and then by the
//! crate or namespace that it is in, so a game's `core::` or `_start_level` is never taken for one.

const MODULES: [&str; 18] = [
    "libc",
    "libpthread",
    "libdl",
    "ld",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libgcc_s",
    "libstd",
    "libspawnpool_c",
    "libspawnpool_preload",
    "spawnpool_c",
    "ntdll",
    "kernel32",
    "kernelbase",
    "msvcrt",
    "ucrtbase",
    "msvcp140",
];
/// Those whose `src` is hidden. The last two stand in for parts of the standard library.
const PACKAGES: [&str; 7] = [
    "spawnpool",
    "spawnpool-c",
    "spawnpool-bevy",
    "spawnpool-preload",
    "backtrace",
    "hashbrown",
    "allocator-api2",
];
const CRATES: [&str; 9] = [
    "alloc",
    "core",
    "std",
    "__rustc",
    "hashbrown",
    "allocator_api2",
    "spawnpool",
    "spawnpool_c",
    "spawnpool_bevy",
];
const NAMESPACES: [&str; 3] = ["std", "__gnu_cxx", "spawnpool"];

/// Whether all of this program or library is hidden.
pub fn is_hidden_module(path: &str) -> bool {
    let file = path.rsplit(['/', '\\']).next().unwrap_or(path).to_ascii_lowercase();
    let Some((stem, _)) = file.split_once(".so").or_else(|| file.split_once(".d")) else {
        return false;
    };
    // A version, a hash or a processor may follow the name.
    let is_suffix = |rest: &str| {
        rest.starts_with("linux") || rest.chars().all(|c| c.is_ascii_hexdigit() || c == '.')
    };
    MODULES.contains(
        &stem.split_once('-').filter(|(_, rest)| is_suffix(rest)).map_or(stem, |parts| parts.0),
    )
}

/// Whether a source file is hidden.
pub(crate) fn is_hidden_file(path: &str) -> bool {
    let is_package = |folder: &str| {
        let is_version = |(_, rest): &(&str, &str)| rest.starts_with(|c: char| c.is_ascii_digit());
        PACKAGES
            .contains(&folder.rsplit_once('-').filter(is_version).map_or(folder, |parts| parts.0))
    };
    let parts = || path.split(['/', '\\']);
    parts().zip(parts().skip(1)).any(|pair| match pair {
        ("rustc", hash) => hash.len() == 40,
        ("rustlib", "src") | ("rust", "deps") | ("include", "c++" | "spawnpool") => true,
        ("library", "alloc" | "core" | "std") => path.starts_with("library"),
        (_, "spawnpool.h" | "spawnpool.hpp") => true,
        ("crt", "crtexe.c") | ("startup", "exe_common.inl" | "exe_main.cpp") => true,
        ("MSVC", _) => path.contains("include"),
        (folder, "src") => is_package(folder),
        _ => false,
    })
}

/// Whether a Rust path is within hidden crates alone. `<Vec<T> as game::Grow>::grow` is the game's.
pub(crate) fn is_in_hidden_crate(name: &str) -> bool {
    let crate_of = |path: &str| {
        let path = path.trim_start_matches(['<', '&', '[', '*']).trim_start_matches("mut ");
        let (first, _) = path.trim_start_matches("dyn ").split_once("::")?;
        (!first.contains([' ', '>'])).then(|| CRATES.contains(&first))
    };
    match name.split_once(" as ").filter(|_| name.starts_with('<')) {
        Some((own, of)) => crate_of(own) != Some(false) && crate_of(of) == Some(true),
        None => crate_of(name) == Some(true) || name.starts_with("__rust_"),
    }
}

/// Whether a call is hidden. `name` is `symbol` demangled.
pub fn is_hidden_call(symbol: &str, name: &str, file: Option<&str>) -> bool {
    let hash = symbol.rsplit_once("17h").and_then(|(_, hash)| hash.get(..17));
    let is_rust = symbol.trim_start_matches('_').starts_with('R') && symbol != name
        || hash.is_some_and(|hash| hash.ends_with('E'));
    // These have no source of their own, or the file of whoever chose the allocator.
    let is_shim = name.starts_with("__rust_") || is_rust && name.starts_with("__rustc::");
    if is_shim || name == "_start" || name.starts_with("operator new") {
        return true;
    }
    match file {
        Some(file) => is_hidden_file(file),
        None if is_rust => is_in_hidden_crate(name),
        None if symbol == name && !name.contains("::") => name.starts_with("spawnpool_"),
        None => NAMESPACES.contains(&namespace_of(name)),
    }
}

/// Of a C++ function, whose name may come after a return type.
fn namespace_of(name: &str) -> &str {
    let (mut depth, mut start) = (0, 0);
    for (at, character) in name.char_indices() {
        match character {
            '<' => depth += 1,
            '>' => depth -= 1,
            ' ' if depth == 0 => start = at + 1,
            '(' if depth == 0 => break,
            _ => {}
        }
    }
    name[start..].split("::").next().unwrap_or_default()
}

#[test]
fn modules_and_files_decide_and_a_games_names_never_do() {
    let modules = [
        "/lib/libc.so.6",
        "libc-2.31.so",
        "ld-linux-x86-64.so.2",
        "libstd-0af3.so",
        r"C:\Windows\KERNEL32.DLL",
    ];
    assert!(modules.into_iter().all(is_hidden_module));
    assert!(
        !["libcore.so", "libc-game.so", "/libc.so/game", "libc"].into_iter().any(is_hidden_module)
    );
    let rust = "_ZN1a17h0123456789abcdefE";
    for (symbol, name, file, is_hidden) in [
        (rust, "alloc::raw_vec::finish_grow", None, true),
        (rust, "<T as alloc::string::ToString>::to_string", None, true),
        (rust, "<alloc::vec::Vec<T> as game::Grow>::grow", None, false),
        (rust, "<game::Map as core::clone::Clone>::clone", None, false),
        (rust, "core::think", Some("/game/core/src/lib.rs"), false),
        ("push", "push", Some("/a/spawnpool-0.1.0/src/pool/mod.rs"), true),
        ("step", "step", Some("/a/spawnpool-sandbox/src/game.rs"), false),
        ("_ZN4core4LoadEv", "core::Load()", None, false),
        ("_Z4listv", "std::vector<int, std::allocator<int> > list<1>()", None, false),
        ("_ZNSt1", "void std::vector<int, A<int> >::_M_realloc_insert<int>(int&&)", None, true),
        ("_start_level", "_start_level", None, false),
        ("malloc", "malloc", Some("/game/zone.c"), false),
        ("push_back", "push_back", Some("/usr/include/c++/12/bits/stl_vector.h"), true),
    ] {
        assert_eq!(is_hidden_call(symbol, name, file), is_hidden, "{name}");
    }
}
