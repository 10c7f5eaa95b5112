//! What `Tracked` keeps for each thread: its current owner, and its counters while it lives.

use core::cell::Cell;

use super::charging::Sampler;
use super::counters::{Entry, ThreadCounters};
use crate::budget::BUILT_IN_OWNER;
use crate::sys::Hooks;
use crate::sys::thread::{ThreadExit, per_thread};

pub(super) struct Current {
    pub(super) owner: Cell<u32>,
    /// The owner's entry, once it has been looked up. Without it, every call takes the slow path.
    pub(super) entry: Cell<Option<&'static Entry>>,
    pub(super) counters: Cell<Option<ThreadCounters>>,
    /// The allocations so far inside `assert_no_alloc`, during which `entry` stays empty.
    pub(super) forbidden: Cell<Option<usize>>,
    /// The thread is ending, and now claims counters for one call at a time.
    has_ended: Cell<bool>,
}

per_thread! {
    pub(super) static CURRENT: Current = Current {
        owner: Cell::new(BUILT_IN_OWNER),
        entry: Cell::new(None),
        counters: Cell::new(None),
        forbidden: Cell::new(None),
        has_ended: Cell::new(false),
    };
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

/// Runs `work` on this thread's entry for `owner`. `None` means that there is no memory for it.
pub(super) fn with_entry<R>(owner: u32, work: impl FnOnce(&'static Entry) -> R) -> Option<R> {
    static EXIT: ThreadExit = ThreadExit::new(end);

    CURRENT.with(|current| {
        if current.counters.get().is_none() {
            current.counters.set(Some(ThreadCounters::claim()?));
            if !current.has_ended.get() && !EXIT.arm() {
                current.has_ended.set(true);
            }
        }
        let entry = current.counters.get()?.entries.get_or_make(owner);
        if owner == current.owner.get() && current.forbidden.get().is_none() {
            current.entry.set(entry);
        }
        let result = entry.map(work);
        if current.has_ended.get() {
            end();
        }
        result
    })
}

/// Whether this thread's exit call has come, though the thread may still allocate.
pub(crate) fn has_thread_ended() -> bool {
    CURRENT.with(|current| current.has_ended.get())
}

fn end() {
    CURRENT.with(|current| {
        if !current.has_ended.replace(true) {
            Hooks.flush();
        }
        current.entry.set(None);
        current.counters.take().inspect(|counters| counters.unclaim());
    });
}

#[cfg(unix)]
#[test]
fn the_next_thread_writes_the_counters_of_one_that_has_ended() {
    let entry = || with_entry(7, |entry| core::ptr::from_ref(entry).addr()).unwrap();
    let [first, second] = [(); 2].map(|()| std::thread::spawn(entry).join().unwrap());
    assert_eq!(first, second);
}
