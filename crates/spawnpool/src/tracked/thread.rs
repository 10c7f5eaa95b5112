//! What `Tracked` keeps for each thread: its current owner, and its counters while it lives.

use core::cell::Cell;

use super::counters::{Entry, ThreadCounters};
use crate::budget::BUILT_IN_OWNER;
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadPart, TrackerThreadHook};

pub(crate) struct Current {
    pub(super) owner: Cell<u32>,
    /// The owner's entry, once it has been looked up. Without it, every call takes the slow path.
    pub(super) entry: Cell<Option<&'static Entry>>,
    pub(super) counters: Cell<Option<ThreadCounters>>,
    /// The allocations so far inside `assert_no_alloc`, during which `entry` stays empty.
    pub(super) forbidden: Cell<Option<u32>>,
}

impl TrackerThreadHook for Hooks {
    type Part = Current;
}

/// A thread that is ending has a new state for each call, so its scope goes on in the kept word.
impl ThreadPart for Current {
    const UNUSED: Self = Self {
        owner: Cell::new(BUILT_IN_OWNER),
        entry: Cell::new(None),
        counters: Cell::new(None),
        forbidden: Cell::new(None),
    };

    fn begin(&self) {
        const { assert!(BUILT_IN_OWNER == 0) };
        let word = thread::kept_word();
        self.owner.set(word as u32);
        self.forbidden.set(((word >> 32) as u32).checked_sub(1));
    }

    fn end(&self) {
        let forbidden = self.forbidden.get().map_or(0, |count| count.saturating_add(1));
        thread::set_kept_word(u64::from(forbidden) << 32 | u64::from(self.owner.get()));
        self.entry.set(None);
        self.counters.take().inspect(|counters| counters.unclaim());
    }
}

impl Current {
    /// The owner of a block that is being freed has often just missed the cache. A branch lets the
    /// processor go on with the likeliest entry, where a lookup would hold up every later store.
    #[inline(always)]
    pub(super) fn entry_of(&self, owner: u32) -> Option<&'static Entry> {
        match self.entry.get() {
            Some(entry) if owner == self.owner.get() => Some(entry),
            _ => self.counters.get()?.entries.get(owner),
        }
    }
}

#[inline(always)]
pub(super) fn with_current<R>(work: impl FnOnce(&Current) -> R) -> R {
    thread::with(|state| work(&state.tracker))
}

/// Runs `work` on this thread's entry for `owner`. `None` means that there is no memory for it.
pub(super) fn with_entry<R>(owner: u32, work: impl FnOnce(&'static Entry) -> R) -> Option<R> {
    with_current(|current| {
        if current.counters.get().is_none() {
            current.counters.set(Some(ThreadCounters::claim()?));
        }
        let entry = current.counters.get()?.entries.get_or_make(owner);
        if owner == current.owner.get() && current.forbidden.get().is_none() {
            current.entry.set(entry);
        }
        entry.map(work)
    })
}

#[cfg(unix)]
#[test]
fn the_next_thread_writes_the_counters_of_one_that_has_ended() {
    let entry = || with_entry(7, |entry| core::ptr::from_ref(entry).addr()).unwrap();
    let [first, second] = [(); 2].map(|()| std::thread::spawn(entry).join().unwrap());
    assert_eq!(first, second);
}
