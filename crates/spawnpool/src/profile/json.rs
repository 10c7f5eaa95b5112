//! The little JSON that a profile needs, since the library depends on no crate for it.

use core::fmt::{self, Write};

use crate::stats::OwnerKind;

pub(super) fn kind_name(kind: OwnerKind) -> &'static str {
    match kind {
        OwnerKind::Budget => "budget",
        OwnerKind::Pool => "pool",
        OwnerKind::ObjectPool => "object_pool",
        OwnerKind::Arena => "arena",
    }
}

/// Prints as a JSON string, cut to a length that keeps a line short.
pub(super) struct Text<'a>(pub(super) &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in crate::plan::as_recorded(self.0).chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                _ if character.is_control() => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}

/// Prints as a JSON array.
pub(super) struct JsonArray<I>(pub(super) I);

impl<I: Iterator<Item: fmt::Display> + Clone> fmt::Display for JsonArray<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('[')?;
        self.0
            .clone()
            .enumerate()
            .try_for_each(|(at, item)| write!(f, "{}{item}", if at > 0 { "," } else { "" }))?;
        f.write_char(']')
    }
}

#[test]
fn text_is_escaped_and_cut_and_a_list_has_commas() {
    let (long, odd) = ("é".repeat(401), Text("a\"\\\n"));
    assert_eq!(std::format!("{}", JsonArray([1, 2].iter())), "[1,2]");
    assert_eq!(std::format!("{odd}"), r#""a\"\\\u000a""#);
    assert_eq!(std::format!("{}", Text(&long)).chars().count(), 402);
}
