//! Installs the two hooks that concern every layer.

use crate::budget;
use crate::sys::{Hooks, ProcessHook};
#[cfg(feature = "std")]
use {
    crate::budget::{Node, forbid::HeapCalls, scope::OpenScopes, thread_credits::ThreadCredits},
    crate::checks::live_blocks::HeapHook,
    crate::profile::{self, sampler::ThreadSampler},
    crate::sys::thread::{self, ThreadHook},
    crate::{heap, report::frames},
    alloc::string::String,
};

/// The heap's cache is first, so that its fast paths add no offset.
#[cfg(feature = "std")]
#[repr(C)]
pub(crate) struct ThreadParts {
    pub(crate) heap: heap::Cache,
    pub(crate) credits: ThreadCredits,
    pub(crate) scopes: OpenScopes,
    pub(crate) heap_calls: HeapCalls,
    pub(crate) recorder: ThreadSampler,
}

#[cfg(feature = "std")]
impl ThreadHook for Hooks {
    type Parts = ThreadParts;

    const UNUSED: ThreadParts = ThreadParts {
        heap: heap::Cache::new(),
        credits: ThreadCredits::new(),
        scopes: OpenScopes::new(),
        heap_calls: HeapCalls::new(),
        recorder: ThreadSampler::new(),
    };

    fn end(parts: &ThreadParts) {
        let _locking = thread::Locking::begin();
        parts.recorder.end();
        parts.scopes.clear();
        parts.credits.hand_in();
        heap::close(&parts.heap);
    }
}

#[cfg(feature = "std")]
impl ProcessHook for Hooks {
    /// Whoever holds one of these may go on to take those after it.
    fn set_frozen(is_frozen: bool) {
        budget::set_sweeps_frozen(is_frozen);
        frames::set_frozen(is_frozen);
        profile::set_frozen(is_frozen);
        budget::set_frozen(is_frozen);
        Hooks::set_heap_frozen(is_frozen);
    }

    fn is_in_heap() -> bool {
        thread::peek(|state| state.parts.heap.is_busy() || state.parts.credits.is_booking())
    }

    fn in_child() {
        profile::stop_in_child();
    }

    fn note_heap_in_use() {
        profile::join_host();
    }

    fn before_unload() {
        profile::leave_host();
        crate::sys::exits::forget_abrupt_exit();
        if !Self::is_in_heap() {
            heap::trim_for_unload();
        }
    }

    /// Only a `Tracked` keeps a budget alive for its blocks.
    #[inline]
    fn current_budget() -> u32 {
        thread::peek(|state| {
            if state.parts.credits.has_had_any() { state.scope.get() } else { crate::sys::BUILT_IN }
        })
    }

    fn budget_path(number: u32) -> String {
        let budget = Node::with_number(number).and_then(Node::upgrade);
        budget
            .filter(|_| number != crate::sys::NOBODY)
            .unwrap_or_else(budget::Budget::built_in)
            .path()
    }
}

#[cfg(not(feature = "std"))]
impl ProcessHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        budget::set_frozen(is_frozen);
    }

    fn is_in_heap() -> bool {
        false
    }

    fn in_child() {}

    fn before_unload() {}
}
