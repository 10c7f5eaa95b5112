//! `Budget` as a counted reference to a record, and the names that it may read through that.

#![allow(unsafe_code)]

use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, hash, ptr};

use super::node::{BUILT_IN_NODE, Node};
use crate::error::{Cause, Error};
use crate::path;

/// The most of a path that a refusal shows, so that its message has space left for the numbers.
const MAX_NAMES: usize = 8;
const MAX_BYTES: usize = 96;

/// A named account that pools and arenas charge. Budgets nest: all AI, a squad, an actor.
///
/// A clone is the same budget, and only a clone is equal to it. It lives while a handle, a child, a
/// pool or a value refers to it; then its counts fold into its parent.
///
/// ```
/// use spawnpool::{Arena, Budget, Config, ErrorKind};
///
/// let ai = Budget::new("ai");
/// let scout = ai.child("scout");
/// ai.set_limit(Some(4096));
///
/// let arena = Arena::new(Config::new().budget(&scout))?;
/// let refusal = arena.try_alloc([0u8; 5000]).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::OverBudget);
/// assert_eq!(ai.stats().refused, 1);
/// # Ok::<(), spawnpool::Error>(())
/// ```
pub struct Budget(&'static Node);

impl Node {
    /// Returns a new reference to this record's budget, or `None` if that has ended.
    pub(crate) fn upgrade(&'static self) -> Option<Budget> {
        let _held = self.lock.hold();
        self.is_alive.load(Relaxed).then(|| Budget::another(self))
    }

    /// A refusal that names this budget, which the caller keeps alive.
    #[cold]
    pub(crate) fn error(&'static self, cause: Cause) -> Error {
        match self.upgrade() {
            Some(budget) => Error::new(cause, RefusedBy(budget)),
            None => Error::without_budget(cause),
        }
    }
}

impl Budget {
    /// Adds a reference to `node`, which the caller must keep from ending during the call.
    #[inline]
    fn another(node: &'static Node) -> Self {
        node.references.add(true);
        Self(node)
    }

    pub(crate) fn built_in() -> Self {
        Self::another(&BUILT_IN_NODE)
    }

    /// # Safety
    /// The node is in the tree, and has a reference that the caller gives up.
    pub(super) unsafe fn from_node(node: &'static Node) -> Self {
        Self(node)
    }

    #[inline(always)]
    pub(crate) fn node(&self) -> &'static Node {
        self.0
    }

    /// The budget that it was made from. `None` at the top.
    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(Self::another)
    }

    /// The name it was made with.
    pub fn name(&self) -> &str {
        // SAFETY: `self` is a reference to the budget, and the result borrows it.
        unsafe { self.0.name() }
    }

    /// Returns the budget's own name, and then those of the budgets above it.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        // SAFETY: the names borrow `self`, which is a reference to the first budget, and each budget holds a reference
        // to its parent.
        self.0.ancestry().map(|node| unsafe { node.name() })
    }

    /// The names from the top down to its own, joined by `/`. A `/` within a name is written `%2F`.
    pub fn path(&self) -> String {
        let mut names = Vec::from_iter(self.names());
        names.reverse();
        path::join_names(names)
    }
}

impl Clone for Budget {
    #[inline]
    fn clone(&self) -> Self {
        Self::another(self.0)
    }
}

impl PartialEq for Budget {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Budget {}

impl hash::Hash for Budget {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        ptr::hash(self.0, state);
    }
}

impl Error {
    /// The budget that its message names. For [`OverBudget`](crate::ErrorKind::OverBudget) that is the one
    /// whose limit refused, which may be above the one that was asked. `None` if no budget had a part in it.
    pub fn budget(&self) -> Option<Budget> {
        self.subject::<RefusedBy>().map(|refused_by| refused_by.0.clone())
    }
}

/// Prints the start of a refusal without allocating. A long path keeps only its end.
#[derive(Clone)]
struct RefusedBy(Budget);

impl fmt::Display for RefusedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("budget ")?;
        let names = || self.0.names();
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
            for piece in path::escaped(&name[..kept]).flat_map(|it| it.split_inclusive('\'')) {
                let text = piece.trim_end_matches('\'');
                write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])?;
            }
            f.write_str(if kept < name.len() { "..." } else { "" })?;
            f.write_str(if above > 0 { "/" } else { "\"" })?;
        }
        f.write_str(": ")
    }
}
