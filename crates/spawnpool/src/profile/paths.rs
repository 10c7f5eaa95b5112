//! A small number for each path of names, by which events, frames and the peak refer to an owner.
//!
//! Numbers are never taken back, so one still means the same after its budget has ended.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
#[cfg(feature = "sites")]
use alloc::string::String;
use alloc::vec::Vec;

use super::peak;
use crate::budget::uncharged;
use crate::budget::{Budget, PathNumber};
use crate::plan::as_recorded;
use crate::report::MAX_PATH_NAMES;
use crate::stats::OwnerKind;
use crate::sys::sync::Mutex;

/// The most paths that pools and arenas may take, so that the other numbers are left for budgets.
const MOST_ALLOCATORS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Path {
    pub(super) parent: PathNumber,
    pub(super) kind: OwnerKind,
    pub(super) name: Box<str>,
    depth: usize,
}

/// Every path that has a number. Number 0 is the root, so `paths[i]` has the number `i + 1`.
struct Paths {
    paths: Vec<Path>,
    children: BTreeMap<(usize, OwnerKind), BTreeMap<Box<str>, PathNumber>>,
    allocators: usize,
}

static PATHS: Mutex<Paths> =
    Mutex::new(Paths { paths: Vec::new(), children: BTreeMap::new(), allocators: 0 });

/// Returns the number of the path `name` below `parent`, and adds the path if it is new. If there is no space, the
/// result is the parent's number marked as *folded*: the owner then counts only in its parent.
pub(super) fn child(parent: PathNumber, kind: OwnerKind, name: &str) -> PathNumber {
    let name = as_recorded(name);
    let find_or_add = || {
        let Paths { paths, children, allocators } = &mut *PATHS.lock();
        let family = (parent.index(), kind);
        if let Some(&known) = children.get(&family).and_then(|names| names.get(name)) {
            return Some(known);
        }
        let depth = parent.index().checked_sub(1).map_or(0, |above| paths[above].depth + 1);
        let is_allocator = kind != OwnerKind::Budget;
        let has_space = depth < MAX_PATH_NAMES && !(is_allocator && *allocators == MOST_ALLOCATORS);
        let number = PathNumber::new(paths.len() + 1).filter(|_| has_space)?;
        paths.try_reserve(1).ok()?;
        peak::prepare(number, parent)?;
        paths.push(Path { parent, kind, name: name.into(), depth });
        children.entry(family).or_default().insert(name.into(), number);
        *allocators += usize::from(is_allocator);
        Some(number)
    };
    let is_own = !parent.is_folded() || parent == PathNumber::ROOT;
    is_own.then(|| uncharged(find_or_add)).flatten().unwrap_or(parent.folded())
}

/// Returns the budget's path number. The first call assigns it, and those of the budgets above.
#[inline]
pub(super) fn of_budget(budget: &Budget) -> PathNumber {
    budget.node().path.get().unwrap_or_else(|| assign(budget))
}

#[cold]
fn assign(budget: &Budget) -> PathNumber {
    uncharged(|| {
        let nodes = || budget.node().ancestry();
        let new = Vec::from_iter(
            nodes().zip(budget.names()).take_while(|(node, _)| node.path.get().is_none()),
        );
        let above = nodes().nth(new.len()).and_then(|node| node.path.get());
        new.iter().rev().fold(above.unwrap_or(PathNumber::ROOT), |parent, (node, name)| {
            let number = child(parent, OwnerKind::Budget, name);
            node.path.set(Some(number));
            number
        })
    })
}

pub(super) fn count() -> usize {
    PATHS.lock().paths.len()
}

/// Returns the next paths after the first `known`. A batch is small, so that the lock is held briefly.
pub(super) fn after(known: usize) -> Vec<Path> {
    PATHS.lock().paths[known..].iter().take(256).cloned().collect()
}

/// Returns the names of the budgets on the path `number`, joined by `/`. A pool's or an arena's own name is left out.
#[cfg(feature = "sites")]
pub(super) fn budget_name(number: PathNumber) -> String {
    let paths = &PATHS.lock().paths;
    let find = |number: PathNumber| paths.get(number.index().checked_sub(1)?);
    let chain = core::iter::successors(find(number), |path| find(path.parent));
    let budgets = chain.filter(|path| path.kind == OwnerKind::Budget);
    let mut names = Vec::from_iter(budgets.map(|path| &*path.name));
    names.reverse();
    crate::path::join_names(names)
}

pub(super) fn set_frozen(is_frozen: bool) {
    PATHS.set_frozen(is_frozen);
}
