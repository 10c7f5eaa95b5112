//! What `Tracked` keeps for each thread: its current owner, and its counters while it lives.

use alloc::boxed::Box;
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::charging::SamplerHook;
use super::counters::{Counters, SHUT};
use super::culprit::Culprit;
use super::{roster, slots};
use crate::budget::BUILT_IN_OWNER;
use crate::heap::tags::NumberTags;
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadPart, TrackerThreadHook};

pub(crate) struct Current {
    /// The counters if they count for the current owner, and otherwise `SHUT`.
    pub(super) for_allocs: Cell<&'static Counters>,
    /// The counters, or `SHUT` while it has none.
    pub(super) for_frees: Cell<&'static Counters>,
    /// The label and the generation of the owner that they count for.
    pub(super) tags: Cell<NumberTags>,
    generation: Cell<u32>,
    pub(super) owner: Cell<u32>,
    /// The allocations so far inside `assert_no_alloc`, during which `for_allocs` stays shut.
    pub(super) forbidden: Cell<Option<u32>>,
    /// The first of those.
    pub(super) culprit: Cell<Option<Box<Culprit>>>,
    /// Set by each allocation that takes the slow path.
    pub(super) has_allocated: Cell<bool>,
}

impl TrackerThreadHook for Hooks {
    type Part = Current;
}

/// A thread that is ending has a new state for each call, so its scope goes on in the kept word.
impl ThreadPart for Current {
    const UNUSED: Self = Self {
        for_allocs: Cell::new(&SHUT),
        for_frees: Cell::new(&SHUT),
        tags: Cell::new(NumberTags::NONE),
        generation: Cell::new(0),
        owner: Cell::new(BUILT_IN_OWNER),
        forbidden: Cell::new(None),
        culprit: Cell::new(None),
        has_allocated: Cell::new(false),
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
        self.counters().inspect(|counters| roster::leave(counters));
        self.for_allocs.set(&SHUT);
        self.for_frees.set(&SHUT);
        self.tags.set(NumberTags::NONE);
    }
}

#[inline]
pub(super) fn generation_of(owner: u32) -> Option<u32> {
    slots::get(owner).map(|slot| slot.generation.load(Relaxed))
}

impl Current {
    #[inline(always)]
    pub(super) fn counters(&self) -> Option<&'static Counters> {
        Some(self.for_frees.get()).filter(|&counters| !ptr::eq(counters, &SHUT))
    }

    /// Makes `owner` the current one, and gives the one before.
    #[inline]
    pub(super) fn switch(&self, owner: u32) -> u32 {
        if let Some(counters) = self.counters() {
            counters.scope.store(owner, Relaxed);
            let goes_on = self.counts_for(owner) && self.forbidden.get().is_none();
            self.for_allocs.set(if goes_on { counters } else { &SHUT });
        }
        self.owner.replace(owner)
    }

    #[inline]
    pub(super) fn counts_for(&self, owner: u32) -> bool {
        self.for_frees.get().owner() == owner
            && self.tags.get() != NumberTags::NONE
            && generation_of(owner) == Some(self.generation.get())
    }

    /// Makes the counters count for the current owner. `None` if a reader is in the way.
    #[inline]
    fn begin_counting(&self, counters: &'static Counters) -> Option<()> {
        let owner = self.owner.get();
        if !self.counts_for(owner) {
            counters.begin(owner).then_some(())?;
            self.tags.set(NumberTags::of(owner));
            self.generation.set(generation_of(owner).unwrap_or(0));
        }
        if self.forbidden.get().is_none() {
            self.for_allocs.set(counters);
        }
        Some(())
    }
}

#[inline(always)]
pub(super) fn with_current<R>(work: impl FnOnce(&Current) -> R) -> R {
    thread::with(|state| work(&state.tracker))
}

/// The thread's counters, for a slow path, with the fast paths opened as far as they may be. They are
/// good until the user's code next runs. A thread that is ending has none.
#[inline]
pub(super) fn own_counters(is_for_alloc: bool) -> Option<&'static Counters> {
    let current = &thread::lasting()?.tracker;
    let counters = current.counters().or_else(|| join(current))?;
    let may_open = !Hooks::is_watching();
    if may_open && !is_for_alloc && !counters.are_fast_paths_open() {
        // Whoever shut them may have taken room under a limit, which the next allocation must notice.
        counters.stop_after(0);
    }
    counters.set_fast_paths(may_open);
    if is_for_alloc && ptr::eq(current.for_allocs.get(), &SHUT) {
        current.begin_counting(counters)?;
    }
    Some(counters)
}

#[cold]
fn join(current: &Current) -> Option<&'static Counters> {
    let counters = roster::try_join()?;
    counters.scope.store(current.owner.get(), Relaxed);
    current.for_frees.set(counters);
    Some(counters)
}

#[cfg(unix)]
#[test]
fn threads_that_have_ended_are_not_read_and_their_counters_are_used_again() {
    let number = || (0..).find_map(|_| own_counters(true)).unwrap().number;
    let numbers = [(); 200].map(|()| std::thread::spawn(number).join().unwrap());
    assert!(numbers.iter().all(|&number| number < 64) && roster::live().count() < 64);
}
