//! What ties one pool or arena to its budget and its source.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::config::Config;
use super::growth::Growth;
use super::source::{self, Source};
use crate::budget::{
    Budget, DemandCounter, DirtyFlag, PathNumber, RecorderHook, count_heap_call, limits, uncharged,
};
use crate::checks::{self, Blame, Fault, guarded, poison};
use crate::error::{Cause, Error, Result};
use crate::raw::{dangling, try_box, with_block_provenance};
use crate::stats::OwnerKind;
use crate::sys::Hooks;
use crate::sys::sync::{Counter, Gauge};

pub(crate) struct Account {
    budget: Budget,
    /// Boxed, to keep an unnamed pool for each actor small.
    options: Option<Box<Options>>,
    reserved: Gauge,
    refused: Counter,
    pub(crate) dirty: DirtyFlag,
    /// If the recorder is to learn of its values.
    pub(super) path: Option<PathNumber>,
}

struct Options {
    name: Option<Box<str>>,
    source: Option<Source>,
    demand: Option<Arc<dyn DemandCounter>>,
}

impl Account {
    /// `None` if the heap is full.
    pub(super) fn new(
        budget: &Budget,
        config: Config,
        kind: OwnerKind,
        is_shared: bool,
    ) -> Option<Self> {
        let path = Hooks::path_of(budget, config.name.as_deref(), kind);
        let options = match (config.name, config.source) {
            (None, None) => None,
            (name, source) => {
                let recorded_pool =
                    name.as_deref().filter(|_| kind == OwnerKind::Pool && path.is_some());
                let demand =
                    recorded_pool.and_then(|name| Hooks::new_demand_counter(name, is_shared));
                Some(try_box(Options { name, source, demand })?)
            }
        };
        let (reserved, refused) = (Gauge::new(0), Counter::new());
        let dirty = DirtyFlag::new(path.is_some() && kind == OwnerKind::ObjectPool);
        Some(Self { budget: budget.clone(), options, reserved, refused, dirty, path })
    }

    #[inline(always)]
    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    /// A config for the same budget, name and source. A buffer cannot be shared, and is left out.
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::new().budget(&self.budget);
        config.name = self.name().map(Into::into);
        if let Some(&Source::Heap(heap)) = self.chosen_source() {
            config = config.source(heap);
        }
        config
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.options.as_ref()?.name.as_deref()
    }

    fn chosen_source(&self) -> Option<&Source> {
        self.options.as_ref()?.source.as_ref()
    }

    pub(crate) fn source(&self) -> &Source {
        self.chosen_source().unwrap_or(&source::DEFAULT)
    }

    /// Where to keep what describes the blocks. An allocator that grows in the caller's buffer keeps
    /// it there, so that it never calls the heap. A fixed one leaves all of the buffer to its values.
    pub(crate) fn metadata_source(&self, is_fixed: bool) -> &Source {
        match self.source() {
            buffer @ Source::Buffer(_) if !is_fixed => buffer,
            _ => &source::GLOBAL_HEAP,
        }
    }

    /// Whether there is space for guards. A caller's own source or buffer is asked for no more than
    /// it would be without the `checks` feature.
    #[inline]
    pub(crate) fn has_guards(&self) -> bool {
        checks::ARE_ON && self.chosen_source().is_none()
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved.get()
    }

    pub(super) fn refused(&self) -> u64 {
        self.refused.get()
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        self.budget.node().error(cause)
    }

    /// Two threads that call it at once may count one.
    pub(crate) fn count_refusal(&self) {
        self.refused.increment();
    }

    /// Counts a refusal, and gives it back.
    pub(crate) fn refuse(&self, error: Error) -> Error {
        self.count_refusal();
        error
    }

    /// The layout of `count` values side by side. `size` is a multiple of `align`.
    pub(crate) fn array(&self, count: usize, size: usize, align: usize) -> Result<Layout> {
        let layout = count.checked_mul(size).map(|bytes| Layout::from_size_align(bytes, align));
        layout.and_then(Result::ok).ok_or_else(|| self.error(Cause::TooLarge { count, size }))
    }

    /// Whether the limits would admit `bytes` more now. Only `alloc` is binding.
    pub(crate) fn check(&self, bytes: usize) -> Result<()> {
        limits::check(self.budget.node(), bytes)
    }

    /// Fails if this is the allocation that `Budget::fail_allocation` chose.
    #[inline(always)]
    pub(crate) fn count_down(&self) -> Result<()> {
        limits::count_down(self.budget.node())
    }

    /// Allocates from the source, and charges `charged` bytes. That is all of the layout but its
    /// guards. On failure nothing has changed.
    pub(crate) fn alloc(&self, layout: Layout, charged: usize) -> Result<NonNull<u8>> {
        if charged == 0 {
            return Ok(dangling(layout));
        }
        self.charging(charged, || self.alloc_guarded(layout))
    }

    /// Calls the source for `bytes` more, unless they would pass a limit.
    #[inline(always)]
    fn charging(
        &self,
        bytes: usize,
        call: impl FnOnce() -> Option<NonNull<u8>>,
    ) -> Result<NonNull<u8>> {
        /// Our own heap refuses this much only when the machine has run out. So it is charged at once, which takes
        /// the budgets' locks half as often, and such a refusal may stay in their peaks.
        const SURE_BYTES: usize = 64 * 1024;
        let (budget, is_sure) = (self.budget.node(), self.has_own_heap() && bytes <= SURE_BYTES);
        if is_sure {
            limits::charge(budget, &self.reserved, bytes, true)?;
        } else {
            limits::admit(budget, bytes, true)?;
        }
        if let Source::Heap(_) = self.source() {
            count_heap_call(bytes);
        }
        let memory = self.call_source(call);
        match (memory, is_sure) {
            (Some(_), true) => {}
            (Some(_), false) => limits::confirm(budget, &self.reserved, bytes),
            (None, true) => limits::refund(budget, &self.reserved, bytes),
            (None, false) => limits::cancel(budget, bytes),
        }
        let memory = memory.ok_or_else(|| self.error(Cause::OutOfMemory { asked: bytes }))?;
        self.note_blocks(bytes.cast_signed());
        Ok(memory)
    }

    #[inline(always)]
    pub(crate) fn has_own_heap(&self) -> bool {
        cfg!(feature = "std") && self.chosen_source().is_none()
    }

    /// The source may be `Tracked` or a recorded `malloc`, which must not count these bytes again. Our own heap charges nothing.
    #[inline(always)]
    fn call_source<R>(&self, call: impl FnOnce() -> R) -> R {
        if self.has_own_heap() {
            return call();
        }
        uncharged(call)
    }

    fn alloc_guarded(&self, layout: Layout) -> Option<NonNull<u8>> {
        let whole = if self.has_guards() { guarded::whole(layout)? } else { layout };
        let start = self.source().alloc(whole)?;
        start.expose_provenance();
        if !self.has_guards() {
            return Some(start);
        }
        // SAFETY: the memory is fresh, and has the layout that the guards need.
        Some(unsafe { guarded::arm(start, layout, self.key(), 0) })
    }

    /// # Safety
    /// `memory` came from `alloc` on this account with these arguments, and is not used again.
    pub(crate) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout, charged: usize) {
        if charged == 0 {
            return;
        }
        // SAFETY: `alloc` got it from `alloc_guarded`.
        unsafe { self.free_guarded(with_block_provenance(memory), layout) };
        self.refund(charged);
    }

    /// # Safety
    /// `memory` came from `alloc_guarded` with this layout, has its provenance, and is not used again.
    unsafe fn free_guarded(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: `alloc_guarded` got this block from the source, and armed it if there are guards.
        unsafe {
            let (start, whole) = match self.has_guards() {
                true => guarded::check_and_disarm(memory, layout.size(), self.key(), self),
                false => (memory, layout),
            };
            poison::unpoison(memory, layout.size());
            self.source().free(start, whole);
        }
    }

    /// Gives a fallback value another layout, and charges the difference. No limit refuses a smaller one, and a source
    /// only if it must move the value and has no memory. On failure nothing has changed.
    ///
    /// # Safety
    /// `memory` came from `alloc` on this account for `old`, all of which was charged. Neither size is zero. After a
    /// success, only the result is used.
    pub(crate) unsafe fn resize(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>> {
        let memory = with_block_provenance(memory);
        // SAFETY: the source gave the value, whose first bytes are copied before it is freed.
        let call = || unsafe {
            if old.align() == new.align() && !self.has_guards() {
                return self.source().resize(memory, old, new.size());
            }
            let moved = self.alloc_guarded(new)?;
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
            self.free_guarded(memory, old);
            Some(moved)
        };
        let moved = if new.size() > old.size() {
            self.charging(new.size() - old.size(), call)?
        } else {
            let no_memory = || self.error(Cause::OutOfMemory { asked: new.size() });
            let moved = self.call_source(call).ok_or_else(no_memory)?;
            self.refund(old.size() - new.size());
            moved
        };
        moved.expose_provenance();
        Ok(moved)
    }

    fn refund(&self, bytes: usize) {
        limits::refund(self.budget.node(), &self.reserved, bytes);
        self.note_blocks(-bytes.cast_signed());
    }

    fn note_blocks(&self, change: isize) {
        if !self.is_recorded() {
            Hooks::note_blocks(&self.budget, change);
        }
    }

    /// Tells this account's guards from any other's.
    fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// With checks, stops the process if `memory` cannot be a fallback value. One from the caller's
    /// own source has no header to know it by, so this is all that shows a foreign one.
    pub(crate) fn check_could_own(&self, memory: NonNull<u8>, are_enough_bytes_live: bool) {
        let is_plausible = || are_enough_bytes_live && self.source().could_hold(memory);
        if checks::ARE_ON && !self.has_guards() && !is_plausible() {
            self.stop(Fault::Foreign, memory);
        }
    }

    /// Plans a block of `wanted` `unit`s, or as many as the limits allow, but at least `least`.
    pub(crate) fn growth(&self, unit: usize, least: usize, wanted: usize) -> Growth {
        let allowed = limits::allowance(self.budget.node()).checked_div(unit).unwrap_or(wanted);
        Growth { least, first: wanted.min(allowed).max(least) }
    }

    #[inline]
    pub(super) fn demand_counter(&self) -> Option<&dyn DemandCounter> {
        self.options.as_ref()?.demand.as_deref()
    }
}

impl Blame for Account {
    fn budget_path(&self) -> String {
        self.budget.path()
    }
}
