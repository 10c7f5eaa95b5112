//! Rules about the source itself.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::path::{Path, PathBuf};

/// A module may name those in later rows. In the last two rows, it may also name its neighbours.
const LAYERS: [&str; 6] = [
    "profile",
    "report",
    "tracked",
    "pool object_pool arena global",
    "budget classes config error plan source stats",
    "checks os sync unwind",
];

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

#[test]
fn imports_point_down_the_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let row =
        |module: &str| LAYERS.iter().position(|row| row.split(' ').any(|name| name == module));
    let mut upward = Vec::new();
    for (path, text) in sources(&root) {
        let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
        let own = top.file_stem().unwrap().to_str().unwrap();
        for rest in code(&text).flat_map(|line| line.split("crate::").skip(1)) {
            let named = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let are_neighbours = row(own) == row(named) && row(own) >= Some(LAYERS.len() - 2);
            let is_root = ["lib", "private"].contains(&own)
                || ["START_RECORDER", "__private"].contains(&named);
            if !(is_root
                || own == named
                || are_neighbours
                || row(own).is_some() && row(named) > row(own))
            {
                upward.push(format!("{path:?} names {named}"));
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}
