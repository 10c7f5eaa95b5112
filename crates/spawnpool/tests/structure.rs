//! Rules about the source itself.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module may name only those in later rows.
const LAYERS: [&str; 15] = [
    "lib",
    "internal",
    "profile",
    "report",
    "tracked",
    "pool object_pool arena",
    "backing",
    "budget heap",
    "checks",
    "raw",
    "sys",
    "plan hidden path",
    "classes",
    "stats",
    "error",
];

/// The same for the demo's game: the game, behaviour, memory, and then data.
const GAME_LAYERS: [&str; 5] = ["lib", "game", "behaviour", "memory", "data"];

const ALLOWS_UNSAFE: &str = "#![allow(unsafe_code)]";

fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => sources(&path),
        false => {
            vec![(path.clone(), String::from_utf8_lossy(&std::fs::read(path).unwrap()).into())]
        }
    };
    paths.flat_map(read).collect()
}

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.split("//").next().unwrap())
}

#[test]
fn only_the_files_that_loom_checks_order_memory() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let modelled = std::fs::read_to_string(root.join("tests/interleavings/sync.rs")).unwrap();
    let crates =
        root.parent().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().path().join("src"));
    let mut ordering = 0;
    for (path, text) in crates.flat_map(|folder| sources(&folder)) {
        let mut words = code(&text).flat_map(|line| line.split(|c: char| !c.is_alphanumeric()));
        if words.any(|word| ["Acquire", "Release", "AcqRel", "SeqCst"].contains(&word)) {
            let own = path.strip_prefix(root).ok().and_then(Path::to_str);
            assert!(own.is_some_and(|own| modelled.contains(own)), "{path:?}");
            ordering += 1;
        }
    }
    assert!(ordering > 0);
}

fn library() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The names that lead from `root` to a file, without its extension.
fn modules<'a>(root: &Path, file: &'a Path) -> Vec<&'a str> {
    let parts = file.strip_prefix(root).unwrap().iter();
    parts.map(|part| Path::new(part).file_stem().unwrap().to_str().unwrap()).collect()
}

/// The modules that a file names after `prefix`, alone or in braces.
fn named_modules(text: &str, prefix: &str) -> Vec<String> {
    let code: String = code(text).collect();
    let word = |text: &str| -> String {
        text.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    };
    let mut names = Vec::new();
    // An exported macro's `$crate` is named by the user's code, not by ours.
    for path in code.replace("$crate::__private", "").split(prefix).skip(1) {
        let mut depth = 0;
        names.extend(Some(word(path)).filter(|name| !name.is_empty()));
        for (at, character) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => {
                    names.extend(Some(word(&path[at + 1..])).filter(|name| !name.is_empty()))
                }
                _ => {}
            }
        }
    }
    names
}

fn upward_imports(root: &Path, layers: &[&str]) -> Vec<String> {
    let row =
        |module: &str| layers.iter().position(|row| row.split(' ').any(|name| name == module));
    let mut upward = Vec::new();
    for (path, text) in sources(root) {
        let modules = modules(root, &path);
        let own = row(modules[0]).unwrap_or_else(|| panic!("{path:?} is in no layer"));
        let is_allowed = |name: &String| name == modules[0] || row(name) > Some(own);
        let named = named_modules(&text, "crate::").into_iter().filter(|name| !is_allowed(name));
        upward.extend(named.map(|name| format!("{path:?} names {name}")));
        let depth = modules.len() - usize::from(modules.ends_with(&["mod"]));
        if depth > 1 && text.contains(&"super::".repeat(depth)) {
            upward.push(format!("{path:?} leaves its layer through `super`"));
        }
    }
    upward
}

#[test]
fn imports_point_down_the_layers() {
    assert_eq!(
        named_modules("use crate::{a::{b, c}, d}; crate::e::f(); // crate::g", "crate::"),
        ["a", "d", "e"]
    );
    assert_eq!(upward_imports(&library(), &LAYERS), [""; 0]);
    let reversed: Vec<_> = LAYERS.into_iter().rev().collect();
    assert_ne!(upward_imports(&library(), &reversed), [""; 0]);
}

#[test]
fn the_game_imports_one_way() {
    let game = library().join("../../spawnpool-sandbox/src");
    assert_eq!(upward_imports(&game, &GAME_LAYERS), [""; 0]);
}

#[test]
fn unsafe_code_is_in_no_public_face() {
    let files = sources(&library());
    let root = files.iter().find(|(path, _)| path.ends_with("src/lib.rs")).unwrap();
    assert!(root.1.contains("#![deny(unsafe_code)]"));
    for (path, text) in files.iter().filter(|(_, text)| text.contains("allow(unsafe_code")) {
        let modules = modules(&library(), path);
        let is_allocator =
            ["pool", "object_pool", "arena", "heap", "tracked"].contains(&modules[0]);
        assert!(!is_allocator || modules[1] == "raw", "{path:?} is a face");
        // In a `mod.rs`, it would also cover every file below.
        assert!(text.contains(ALLOWS_UNSAFE) && !modules.ends_with(&["mod"]), "{path:?}");
    }
}

#[test]
fn thread_locals_and_fork_handlers_are_in_one_place() {
    for (path, text) in
        sources(&library()).into_iter().filter(|(path, _)| !path.starts_with(library().join("sys")))
    {
        assert!(
            !code(&text).any(|line| line.contains("thread_local!") || line.contains("at_fork")),
            "{path:?}"
        );
    }
}

/// The files of a folder that are in a circle of imports, or lead to one.
fn files_in_circles(folder: &Path, prefix: &str) -> Vec<String> {
    let imports = |(path, text): (PathBuf, String)| {
        (modules(folder, &path)[0].to_owned(), named_modules(&text, prefix))
    };
    let mut left = BTreeMap::from_iter(sources(folder).into_iter().map(imports));
    while let Some(leaf) =
        left.keys().find(|&file| !left[file].iter().any(|name| left.contains_key(name)))
    {
        left.remove(&leaf.clone());
    }
    left.into_keys().collect()
}

#[test]
fn budgets_and_the_malloc_replacement_have_no_circle_of_imports() {
    assert_eq!(files_in_circles(&library().join("budget"), "super::"), [""; 0]);
    assert_eq!(
        files_in_circles(&library().join("../../spawnpool-preload/src"), "crate::"),
        [""; 0]
    );
    // A share and its record point to each other.
    assert!(files_in_circles(&library().join("pool/raw"), "super::").contains(&"share".into()));
}

/// The names of the types and traits at the top level of each file.
fn type_names(folder: &Path) -> Vec<(String, PathBuf)> {
    let name = |line: &str| {
        let mut words = line
            .split(' ')
            .skip_while(|word| word.starts_with("pub") || word.ends_with(')') || *word == "unsafe");
        words.next().filter(|word| ["struct", "enum", "union", "trait", "type"].contains(word))?;
        words.next()?.split(['<', '(', ':', ';']).next().map(str::to_owned)
    };
    let names = |(path, text): (PathBuf, String)| {
        Vec::from_iter(code(&text).filter_map(name).map(|name| (name, path.clone())))
    };
    let is_rust = |(path, _): &(PathBuf, String)| path.extension().is_some_and(|end| end == "rs");
    sources(folder).into_iter().filter(is_rust).flat_map(names).collect()
}

/// A hook hides a call up the layers from the test above.
#[test]
fn there_are_five_hooks() {
    let names = BTreeSet::from_iter(type_names(&library()).into_iter().map(|(name, _)| name));
    let hooks = Vec::from_iter(names.iter().filter(|name| name.ends_with("Hook")));
    assert_eq!(hooks, ["FrameHook", "HeapHook", "ProcessHook", "RecorderHook", "ThreadHook"]);
}

#[test]
fn no_two_types_in_a_crate_share_a_name() {
    // A build has only one of the files that stand in for each other.
    let is_stand_in = |path: &Path| {
        path.file_name().unwrap().to_str().unwrap().starts_with("no_")
            || path.starts_with(library().join("sys/os"))
            || path.ends_with("sys/stack/portable.rs")
            || path.ends_with("windows.rs")
    };
    let mut shared = Vec::new();
    for folder in library().join("../..").read_dir().unwrap() {
        let source = folder.unwrap().path().join("src").canonicalize().unwrap();
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, path) in type_names(&source).into_iter().filter(|(_, path)| !is_stand_in(path)) {
            files.entry(name).or_default().insert(path);
        }
        shared.extend(files.into_iter().filter(|(_, paths)| paths.len() > 1));
    }
    assert_eq!(shared, []);
}
