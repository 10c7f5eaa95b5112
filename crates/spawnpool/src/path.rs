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
    path.extend(escaped(name));
}

/// Returns the pieces of a name as it stands in a path. It does not allocate.
pub(crate) fn escaped(name: &str) -> impl Iterator<Item = &str> {
    let mut end = 0;
    name.split_inclusive(['/', '%']).flat_map(move |piece| {
        end += piece.len();
        // Only a `%` that looks like an escape needs one, so a name such as "50%" stays as it is.
        let is_like_escape =
            piece.ends_with('%') && matches!(name.get(end..end + 2), Some("2F" | "25"));
        match piece.strip_suffix('/') {
            Some(text) => [text, "%2F"],
            None => [piece, if is_like_escape { "25" } else { "" }],
        }
    })
}

#[test]
fn different_names_give_different_paths() {
    assert_eq!(join_names(["ui", "icons"]), "ui/icons");
    assert_eq!(join_names(["ui/icons"]), "ui%2Ficons");
    assert_eq!(join_names(["ui%2Ficons"]), "ui%252Ficons");
    assert_eq!(join_names(["", "50%", "%é"]), "/50%/%é");
}
