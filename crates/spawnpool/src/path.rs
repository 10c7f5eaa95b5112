//! Paths: the names of nested budgets, joined by `/`.

use alloc::string::String;

/// Joins names from the top down. A `/` within a name becomes `%2F`, so each `/` of a path is between two names.
pub fn join_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut path = String::new();
    for (depth, name) in names.into_iter().enumerate() {
        if depth > 0 {
            path.push('/');
        }
        push_name(&mut path, name.as_ref());
    }
    path
}

pub(crate) fn push_name(path: &mut String, name: &str) {
    for (at, letter) in name.char_indices() {
        // Only a `%` that looks like an escape needs one, so a name such as "50%" stays as it is.
        let is_like_escape = || matches!(name.get(at + 1..at + 3), Some("2F" | "25"));
        match letter {
            '/' => path.push_str("%2F"),
            '%' if is_like_escape() => path.push_str("%25"),
            _ => path.push(letter),
        }
    }
}

#[test]
fn different_names_give_different_paths() {
    assert_eq!(join_names(["ui", "icons"]), "ui/icons");
    assert_eq!(join_names(["ui/icons"]), "ui%2Ficons");
    assert_eq!(join_names(["ui%2Ficons"]), "ui%252Ficons");
    assert_eq!(join_names(["", "50%", "%é"]), "/50%/%é");
}
