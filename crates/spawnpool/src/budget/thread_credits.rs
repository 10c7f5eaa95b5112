//! A thread's credits in the budgets that it has used, and the one path by which a heap block is charged,
//! whether it came from Rust, from the C library or from the `malloc` replacement.
//!
//! The thread finds a credit by its budget's number in a table, so the speed does not depend on how many it has.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::hooks::RecorderHook;
use super::node::Node;
use super::recall::{self, RecallFor};
use super::thread_credit::ThreadCredit;
use crate::raw::Guard;
use crate::stats::Activity;
use crate::sys::sync::{AtomicRef, full_fence};
use crate::sys::thread::{self, ThreadState};
use crate::sys::{Hooks, fork, lasting_memory, os};

/// The credits in a thread's table. A thread that needs more hands them all in, and starts again. Only the pages that
/// it uses are resident.
const CREDITS: usize = if os::HAS_VIRTUAL_MEMORY { 4096 } else { 256 };
/// A budget with this many or more above it is charged at once, without credit.
const MOST_DEPTH: usize = 64;

/// One thread's credits, and an index to find them. A table of all zeroes is empty.
#[repr(C)]
struct CreditTable {
    /// The first is never used, so that an empty place in the index leads to one that matches no number.
    credits: [ThreadCredit; CREDITS],
    /// The byte offset of each budget's credit in `credits`, indexed by the low bits of the budget's number.
    index: [AtomicU32; 4 * CREDITS],
}

// SAFETY: a `CreditTable` holds only atomic integers and pointers, for which all zeroes are valid.
static EMPTY: CreditTable = unsafe { core::mem::zeroed() };

impl CreditTable {
    #[inline(always)]
    fn place_of(&self, number: u32) -> &AtomicU32 {
        &self.index[number as usize % self.index.len()]
    }

    #[inline(always)]
    fn find(&self, number: u32) -> Option<&ThreadCredit> {
        let offset = self.place_of(number).load(Relaxed) as usize;
        // SAFETY: each offset in the index is that of one of the credits.
        let credit = unsafe { &*self.credits.as_ptr().byte_add(offset) };
        if credit.number.get() != number {
            crate::sys::unlikely();
            return None;
        }
        Some(credit)
    }
}

/// This module's part of a thread's state.
pub(crate) struct ThreadCredits {
    /// The table that the fast paths look in: the thread's own, or `EMPTY` to disable them. Any thread may disable
    /// them.
    enabled: AtomicRef<CreditTable>,
    table: Cell<Option<&'static CreditTable>>,
    used: Cell<usize>,
    /// Whether the thread may be holding a budget's lock, which a signal handler on it must not wait for.
    is_booking: Cell<bool>,
}

impl ThreadCredits {
    pub(crate) const fn new() -> Self {
        let (table, used, is_booking) = (Cell::new(None), Cell::new(0), Cell::new(false));
        Self { enabled: AtomicRef::to(&EMPTY), table, used, is_booking }
    }

    /// Finds the credit for a fast path, or returns `None` while those are disabled. `number` is never 0.
    #[inline(always)]
    pub(crate) fn find(&self, number: u32) -> Option<&'static ThreadCredit> {
        // SAFETY: `enabled` is only ever set to `EMPTY` or to the thread's table, and never to `None`.
        unsafe { self.enabled.get().unwrap_unchecked() }.find(number)
    }

    /// Finds a credit as `find` does, even while the fast paths are disabled.
    #[inline(always)]
    pub(crate) fn find_in_any_case(&self, number: u32) -> Option<&'static ThreadCredit> {
        self.table.get()?.find(number)
    }

    #[inline]
    pub(crate) fn has_had_any(&self) -> bool {
        self.table.get().is_some()
    }

    pub(crate) fn disable_fast_paths(&self) {
        self.enabled.set(Some(&EMPTY));
    }

    #[inline]
    pub(crate) fn is_booking(&self) -> bool {
        self.is_booking.get()
    }

    /// Runs `work` with `is_booking` set. Returns `None` without running it if the thread is booking already.
    #[inline]
    fn booking<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let _booking = (!self.is_booking.replace(true))
            .then(|| Guard::new(self, |this| this.is_booking.set(false)))?;
        Some(work())
    }

    /// Gives every credit back to its budget.
    pub(crate) fn hand_in(&self) {
        self.disable_fast_paths();
        let Some(table) = self.table.get() else { return };
        for credit in &table.credits[1..=self.used.take()] {
            with_budget_of(credit, |node| node.detach(credit));
        }
    }

    /// Gets a credit in the budget, and in each above it that has none. `None` if there is no memory for them.
    #[cold]
    fn attach(&self, budget: &'static Node) -> Option<&'static ThreadCredit> {
        fork::guard_forks();
        if self.table.get().is_none() {
            // SAFETY: `map` gives zeroed pages, which are a valid empty table and stay mapped for as long as our code
            // does.
            let table = unsafe { lasting_memory::map(size_of::<CreditTable>())?.cast().as_ref() };
            self.table.set(Some(table));
        }
        if self.used.get() + MOST_DEPTH + 1 >= CREDITS {
            self.hand_in();
        }
        budget
            .ancestry()
            .nth(MOST_DEPTH)
            .is_none()
            .then(|| self.credit_in(self.table.get()?, budget))?
    }

    /// Finds or makes the credit in `budget`, after those above it. The recursion is at most `MOST_DEPTH` deep.
    fn credit_in(
        &self,
        table: &'static CreditTable,
        budget: &'static Node,
    ) -> Option<&'static ThreadCredit> {
        let place = table.place_of(budget.number());
        if let found @ Some(_) = table.find(budget.number()) {
            return found;
        }
        let above = match budget.parent() {
            Some(parent) => Some(self.credit_in(table, parent)?),
            None => None,
        };
        let _held = budget.lock.hold();
        budget.is_alive.load(Relaxed).then_some(())?;
        // The thread may have a credit here already, whose place in the index another budget's number has taken.
        let own = budget.threads().find_map(|credit| table.credits.element_offset(credit));
        let at = own.unwrap_or_else(|| {
            // A budget that has ended leaves its credit to the next one with its number.
            let left = place.load(Relaxed) as usize / size_of::<ThreadCredit>();
            let is_free =
                (1..=self.used.get()).contains(&left) && table.credits[left].number.observe() == 0;
            self.used.update(|used| used + usize::from(!is_free));
            let at = if is_free { left } else { self.used.get() };
            table.credits[at].above.set(above);
            budget.attach(&table.credits[at]);
            at
        });
        place.store((at * size_of::<ThreadCredit>()) as u32, Relaxed);
        Some(&table.credits[at])
    }
}

/// Runs `work` under the lock of the credit's budget, unless that has ended.
fn with_budget_of(credit: &ThreadCredit, work: impl FnOnce(&Node)) {
    let number = credit.number.get();
    let Some(node) = Node::with_number(number).filter(|_| number != 0) else { return };
    let held = node.lock.hold();
    if credit.number.get() == number {
        work(node);
        drop(held);
        recall::review_one(node, RecallFor::Request);
    }
}

/// For a slow path: the thread's credit in a budget, with the fast paths enabled if they may be.
#[inline]
fn credit_of(state: &ThreadState, number: u32) -> Option<&'static ThreadCredit> {
    let credits = &state.parts.credits;
    if let found @ Some(_) = credits.find(number) {
        return found;
    }
    let attach = || credits.booking(|| credits.attach(Node::with_number(number)?))?;
    let credit = credits.find_in_any_case(number).or_else(attach)?;
    let is_enabled = credits.find(number).is_some();
    if !is_enabled && state.forbidden.get().is_none() && !Hooks::is_profiling() {
        credits.enabled.set(credits.table.get());
        // Either this thread sees that a recording has begun, or the thread that began it disables the fast paths
        // again.
        full_fence();
        if Hooks::is_profiling() {
            credits.disable_fast_paths();
        }
    }
    Some(credit)
}

/// The most that a budget's peak can be too high by.
pub fn peak_error() -> usize {
    2 * super::booking::THREAD_REACH * thread::registry().count()
}

/// Disables every thread's fast paths, so that all calls reach a recording that has just begun.
pub(crate) fn disable_all_fast_paths() {
    full_fence();
    thread::registry().for_each(|state| state.parts.credits.disable_fast_paths());
}

/// These methods are for the credit's own thread. The cold ones are `extern "C"`, so that callers know that they cannot
/// unwind.
impl ThreadCredit {
    /// Counts an allocation. `block` is passed through, so that the cold part can be a tail call.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, bytes: usize, block: *mut u8) -> *mut u8 {
        self.counts.add_alloc(bytes);
        match self.raise_while_within(bytes) {
            Some(left) => left.finish_rise(bytes, block),
            None => block,
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn finish_rise(&self, bytes: usize, block: *mut u8) -> *mut u8 {
        let mut left = self;
        while let Some(above) = left.above.get().and_then(|above| above.raise_while_within(bytes)) {
            left = above;
        }
        self.rebook(0);
        // Without `black_box`, the compiler would see that `block` is returned unchanged, and have the caller keep it
        // in a register across this call.
        core::hint::black_box(block)
    }

    /// Counts an allocation only if it is within every window, and so within the limits of a budget that
    /// refuses heap blocks. `bytes` is at most `isize::MAX`.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    pub(crate) fn try_count_alloc(&self, bytes: usize) -> bool {
        self.try_count_rise(bytes, bytes)
    }

    /// The same for a block that replaces another. Only the difference counts against the limits.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    pub(crate) fn try_count_resize(&self, old_bytes: usize, new_bytes: usize) -> bool {
        let fits = self.try_count_rise(new_bytes.saturating_sub(old_bytes), new_bytes);
        if fits {
            self.count_fall(old_bytes.saturating_sub(new_bytes), old_bytes);
        }
        fits
    }

    /// Counts an allocation of `allocated_bytes`, by which the live bytes rise by `bytes`.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    fn try_count_rise(&self, bytes: usize, allocated_bytes: usize) -> bool {
        // Every window is checked before any is raised, or other threads would see bytes that are then taken off again.
        let mut next = Some(self);
        while let Some(credit) = next {
            if !credit.usage.window.fits(bytes) {
                return false;
            }
            next = credit.above.get();
        }
        if let Some(closed) = self.raise_while_within(bytes) {
            return self.undo_rise(closed, bytes);
        }
        self.counts.add_alloc(allocated_bytes);
        true
    }

    /// Takes back a rise that reached a window which another thread had just closed. It always returns false, so
    /// that `try_count_rise` can end with this call.
    #[cfg(feature = "__unsized")]
    #[cold]
    #[inline(never)]
    extern "C" fn undo_rise(&self, closed: &Self, bytes: usize) -> bool {
        let below = self.chain().take_while(|&credit| !core::ptr::eq(credit, closed));
        below.chain([closed]).for_each(|credit| _ = credit.usage.window.lower(bytes, false));
        self.rebook(0);
        false
    }

    #[inline(always)]
    pub(crate) fn count_free(&self, bytes: usize) {
        self.count_fall(bytes, bytes);
    }

    #[inline(always)]
    fn count_fall(&self, bytes: usize, freed_bytes: usize) {
        if let Some(above) = self.above.get()
            && let Some(left) = above.lower_while_within(bytes)
        {
            return self.finish_fall(left, bytes, freed_bytes);
        }
        if !self.lower_and_count(bytes, freed_bytes) {
            self.rebook(0);
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn finish_fall(&self, left: &Self, bytes: usize, freed_bytes: usize) {
        left.chain().skip(1).for_each(|credit| _ = credit.usage.window.lower(bytes, false));
        self.lower_and_count(bytes, freed_bytes);
        self.rebook(0);
    }

    /// Counts a resize as an allocation and a free, without a peak that includes both blocks.
    fn count_resize(&self, old_bytes: usize, new_bytes: usize) {
        let rise = new_bytes.saturating_sub(old_bytes);
        self.counts.add_alloc(new_bytes);
        if let Some(left) = self.raise_while_within(rise) {
            left.finish_rise(rise, null_mut());
        }
        self.count_fall(old_bytes.saturating_sub(new_bytes), old_bytes);
    }

    /// Moves each window from here up that does not have space for `more` bytes.
    #[cold]
    #[inline(never)]
    extern "C" fn rebook(&self, more: usize) {
        let rebook_all = || {
            for credit in self.chain() {
                if credit.usage.window.is_below_floor() || !credit.usage.window.fits(more) {
                    with_budget_of(credit, |node| node.rebook(credit));
                }
            }
        };
        thread::peek(|state| state.parts.credits.booking(rebook_all));
    }
}

/// Counts on the thread's credit if it can have one, and otherwise under the budgets' locks.
#[inline(always)]
fn count(number: u32, activity: Activity, on_credit: impl FnOnce(&ThreadCredit)) {
    match thread::lasting().and_then(|state| credit_of(state, number)) {
        Some(credit) => on_credit(credit),
        None => _ = Node::with_number(number).map(|node| charge_at_once(node, activity, 0)),
    }
}

#[inline]
pub(crate) fn count_alloc(number: u32, bytes: usize) {
    count(number, Activity::of_alloc(bytes), |credit| _ = credit.count_alloc(bytes, null_mut()));
}

#[inline]
pub(crate) fn count_free(number: u32, bytes: usize) {
    count(number, Activity::of_free(bytes), |credit| credit.count_free(bytes));
}

#[inline]
pub(crate) fn count_resize(number: u32, old_bytes: usize, new_bytes: usize) {
    let both = Activity::of_free(old_bytes) + Activity::of_alloc(new_bytes);
    count(number, both, |credit| credit.count_resize(old_bytes, new_bytes));
}

/// Charges heap activity under the budgets' locks, without credit. The `admitted` bytes stop being pending in the same
/// step, so that no limit sees them twice.
#[cold]
pub(crate) fn charge_at_once(budget: &'static Node, activity: Activity, admitted: usize) {
    let _locking = thread::Locking::begin();
    // This reference keeps the budget and those above it from ending, even if this is its last free.
    let Some(_budget) = budget.upgrade() else { return };
    let locked = super::chain::Chain::to_top(budget).lock();
    for node in budget.ancestry() {
        node.balance.pending.sub(admitted);
        node.change_heap(activity.live_bytes);
    }
    budget.counts.add(activity);
    budget.dirty.mark();
    drop(locked);
    recall::review(budget);
}

#[cfg(feature = "__unsized")]
impl Node {
    #[inline(always)]
    pub(crate) fn is_refusing_heap(&self) -> bool {
        self.is_refusing_heap.load(Relaxed)
    }

    /// Keeps threads' windows within this budget's limits from now on, so that `try_count_alloc` obeys them. Returns
    /// this thread's credit, with space for `bytes` if the limits allow that.
    #[inline]
    pub(crate) fn credit_within_limits(
        &'static self,
        bytes: usize,
    ) -> Option<&'static ThreadCredit> {
        if !self.is_refusing_heap() {
            let _locked = super::chain::Chain::to_top(self).lock();
            for node in
                self.ancestry().filter(|node| node.balance.most() > node.balance.limit.get())
            {
                node.recall_from_threads();
            }
            self.ancestry().for_each(|node| node.is_refusing_heap.store(true, Relaxed));
        }
        let credit = credit_of(thread::lasting()?, self.number())?;
        (bytes <= super::booking::THREAD_REACH).then(|| credit.rebook(bytes))?;
        Some(credit)
    }
}
