//! A budget's path: the names that lead to it, joined by `/`.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::handle::Budget;
use super::node::NodeRef;
use crate::error::{Cause, Error};

/// The most of a path that a refusal shows, so that its message has room left for the numbers.
const MAX_NAMES: usize = 8;
const MAX_BYTES: usize = 96;

impl NodeRef {
    pub(crate) fn path(&self) -> String {
        let mut names: Vec<_> = self.ancestry().map(|node| node.name()).collect();
        names.reverse();
        names.join("/")
    }

    /// A refusal that names this budget.
    #[cold]
    pub(crate) fn error(&self, cause: Cause) -> Error {
        Error::new(cause, RefusedBy(self.clone()))
    }
}

impl Error {
    /// The budget that its message names. For [`OverBudget`](crate::ErrorKind::OverBudget) that is the one
    /// whose limit refused, which may be above the one that was asked. `None` if no budget had a part in it.
    pub fn budget(&self) -> Option<Budget> {
        self.subject::<RefusedBy>().map(|refused_by| Budget::of(refused_by.0.clone()))
    }
}

/// Prints the start of a refusal without allocating. A long path keeps only its end.
#[derive(Clone)]
struct RefusedBy(NodeRef);

impl fmt::Display for RefusedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("budget ")?;
        let names = || self.0.ancestry().map(|node| node.name());
        let mut bytes = 0;
        let fitting = names().take(MAX_NAMES).take_while(|name| {
            bytes += name.len();
            bytes <= MAX_BYTES
        });
        let count = fitting.count().max(1);
        f.write_str(if names().nth(count).is_some() { "\".../" } else { "\"" })?;
        for (above, name) in (0..count).rev().filter_map(|above| Some((above, names().nth(above)?)))
        {
            let kept = name.floor_char_boundary(MAX_BYTES);
            for piece in name[..kept].split_inclusive('\'') {
                let text = piece.trim_end_matches('\'');
                write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])?;
            }
            f.write_str(if kept < name.len() { "..." } else { "" })?;
            f.write_str(if above > 0 { "/" } else { "\"" })?;
        }
        f.write_str(": ")
    }
}
