//! What `for_budget` makes: a pool with no blocks of its own, which keeps its values together.
//!
//! ```text
//! a cell:   | counts, window | current | . . . | first run |      its record --> a ring of further runs
//! ```
//!
//! A share's *cell* is one chunk with its header and its first run. A call finds a hole in the current run, which is
//! the one that was used last, and moves the live bytes within the window of the share's credit. The fast path writes
//! nothing else. A value that no run can have is *borrowed*: it takes one of the pool's own chunks, or goes to the
//! fallback.
//!
//! In a `SyncPool` each call holds the share's lock. Its holder may take the pool's lock and the
//! budgets' locks, but not the tree's lock, and may not call the source.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, offset_of};
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::class::Class;
use super::handle::PoolHandle;
use super::lock_policy::LockPolicy;
use super::owner::PoolRef;
use super::run::{Fit, FreedBy, LARGEST_IN_RUN, MOST_ALIGNED, RUN_SPACE, Run, RunHeader};
use super::share_record::ShareRecord;
use super::shares::Fits;
use super::slow_paths::{Place, Placed};
use crate::budget::Demand;
use crate::budget::limits::Obstacle;
use crate::budget::{Budget, Registered, Review, ShareCredit, Terms, Usage, limits};
use crate::classes::CLASS_STEP;
use crate::error::{Cause, Error, Result};
use crate::pool::sizing;
use crate::sys::prefetch;
use crate::sys::sync::{Counter, Held, Lock};

/// The bytes of a cell before its values.
pub(super) const CELL_HEADER_BYTES: usize = size_of::<ShareWords>();
/// How much of a cell `prefetch` fetches. This is a constant, since reading the true size would cause the very cache
/// miss that is to be avoided.
const PREFETCHED_BYTES: usize = CELL_HEADER_BYTES + sizing::USUAL_FIRST_RUN;

/// The header of a share's cell. Only the thread that is using the share may use the `Cell` fields.
#[repr(C, align(32))]
pub(super) struct ShareWords {
    pub(super) usage: Usage,
    /// This and `frees` count only the values in runs.
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    /// The run that was used last. Its `IS_PASSED` bit is clear whenever an allocation begins.
    current: Cell<Run>,
    fits: NonNull<Fits>,
    /// The pointer from `Registered::as_raw` that leads to the share's record.
    pub(super) entry: Cell<NonNull<()>>,
    /// The bytes of the whole cell.
    cell_bytes: u16,
    /// Set if some value cannot be freed by its address alone: some are borrowed, or the pool must see every call.
    is_mixed: AtomicBool,
    pub(super) call_lock: Lock,
    /// The number of handles. A count that reaches `u32::MAX` stays there, and the share then never ends.
    handles: Cell<u32>,
    /// Padding that puts the first run at the offset that it has on a 64-bit target.
    #[cfg(not(target_pointer_width = "64"))]
    padding: [u32; 7],
    first_run: RunHeader,
}

const _: () = {
    let ends_with_the_run = offset_of!(ShareWords, first_run) + size_of::<RunHeader>();
    assert!(ends_with_the_run == CELL_HEADER_BYTES);
    let offsets = [
        offset_of!(ShareWords, allocs),
        offset_of!(ShareWords, current),
        offset_of!(ShareWords, cell_bytes),
        offset_of!(ShareWords, first_run),
    ];
    assert!(
        usize::BITS < 64 || matches!(offsets, [32, 48, 72, 80]),
        "C has inlined this layout, so another needs a new number"
    );
};

/// Points to a cell. A handle or a value keeps it valid.
pub(super) struct Share<G>(NonNull<ShareWords>, PhantomData<*const G>);

impl<G> Clone for Share<G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<G> Copy for Share<G> {}

impl<G> Deref for Share<G> {
    type Target = ShareWords;

    #[inline(always)]
    fn deref(&self) -> &ShareWords {
        // SAFETY: a `Share` is used only while a handle or a value keeps its cell allocated.
        unsafe { self.0.as_ref() }
    }
}

/// The share's lock, if its pool is shared.
type Locked<'a> = Option<Held<'a>>;
/// A new value that is in the live bytes, but in no count yet.
type Uncounted<'a, G> = (Locked<'a>, Review, Placed<G>);

/// The bytes that a value is charged. An overflow is charged for the chunk that it would have had, so
/// that what an actor may hold does not depend on the others.
#[inline(always)]
pub(super) fn charge<G: LockPolicy>(class: Option<&Class<G>>, layout: Layout) -> usize {
    class.map_or(layout.size(), Class::size)
}

impl<G: LockPolicy> Share<G> {
    /// Makes a share with one handle. `budget` is the budget of `pool`, or below it.
    pub(super) fn new(pool: &PoolRef<G>, budget: &Budget) -> Result<Self> {
        let (root, pool) = (pool.root(), pool.pool());
        let shares = pool.prepare_for_shares(None)?;
        let (cell, space) = pool.alloc_cell(shares)?;
        let this = Self(cell.cast(), PhantomData);
        // SAFETY: the cell is fresh, and has the size and alignment of `ShareWords`, followed by `space` bytes.
        unsafe {
            this.0.write(ShareWords {
                usage: Usage::new(),
                allocs: Counter::new(),
                frees: Counter::new(),
                current: Cell::new(this.first_run()),
                fits: NonNull::from(&shares.fits),
                entry: Cell::new(NonNull::dangling()),
                cell_bytes: (CELL_HEADER_BYTES + space) as u16,
                is_mixed: AtomicBool::new(pool.sees_every_call()),
                call_lock: Lock::new(),
                handles: Cell::new(1),
                #[cfg(not(target_pointer_width = "64"))]
                padding: [0; _],
                first_run: RunHeader::new(space),
            });
        }
        let Some(record) =
            Registered::new(budget, ShareRecord::new(this, PoolHandle::another(root)))
        else {
            // SAFETY: nothing leads to the cell.
            unsafe { pool.free_cell(shares, cell, space) };
            return Err(budget
                .node()
                .error(Cause::OutOfMemory { asked: size_of::<ShareRecord<G>>() }));
        };
        // The share's `entry` owns the record now, and `end` drops it.
        core::mem::forget(record);
        pool.account.note_demand(Demand::Share, 1);
        Ok(this)
    }

    /// # Safety
    /// `cell` came from `as_raw`, and its share is alive while the result is used.
    #[inline(always)]
    pub(super) unsafe fn from_raw(cell: NonNull<()>) -> Self {
        Self(cell.cast(), PhantomData)
    }

    #[inline(always)]
    pub(super) fn as_raw(self) -> NonNull<()> {
        self.0.cast()
    }

    /// Returns the share's record. The lifetime is unbounded, so the caller must not use the result once it has let the
    /// share end.
    #[inline(always)]
    pub(super) fn record<'a>(self) -> &'a ShareRecord<G> {
        // SAFETY: the record lives as long as the share.
        unsafe { Registered::borrow_raw(self.entry.get()) }
    }

    /// Takes the share's lock, if its pool is shared. Another thread may end the share as soon as the result is
    /// dropped.
    #[inline(always)]
    pub(super) fn lock<'a>(self) -> Locked<'a> {
        // SAFETY: the share cannot end while its lock is held.
        G::IS_SHARED.then(|| unsafe { self.0.as_ref() }.call_lock.hold())
    }

    #[inline(always)]
    fn first_run(self) -> Run {
        // SAFETY: the header is the last of the words, and the cell's space follows them.
        unsafe { Run::at(self.0.byte_add(offset_of!(ShareWords, first_run)).cast()) }
    }

    fn space(self) -> usize {
        usize::from(self.cell_bytes) - CELL_HEADER_BYTES
    }

    #[inline(always)]
    fn is_in_cell(self, address: NonNull<u8>) -> bool {
        address.addr().get().wrapping_sub(self.0.addr().get()) < self.cell_bytes.into()
    }

    /// # Safety
    /// `address` is in one of the share's runs, and has its block's provenance.
    #[inline(always)]
    unsafe fn run_of(self, address: NonNull<u8>) -> Run {
        // SAFETY: a run that is not in the cell is a further one.
        if self.is_in_cell(address) { self.first_run() } else { unsafe { Run::around(address) } }
    }

    /// Whether every value that the calling thread can have is in a run, and needs no recorder.
    #[inline(always)]
    pub(super) fn has_only_bare_values(self) -> bool {
        !self.is_mixed.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn prefetch(self) {
        for offset in (0..PREFETCHED_BYTES).step_by(64) {
            prefetch(self.0.as_ptr().cast::<u8>().wrapping_add(offset));
        }
    }

    /// Returns what a value of this layout takes in a run. Both `None` and `Fit::NEVER` mean that the fast path cannot
    /// put it in one.
    #[inline(always)]
    fn fit_of<'a>(self, layout: Layout) -> Option<&'a Fit> {
        let (last, align) = (layout.size().wrapping_sub(1), layout.align());
        // SAFETY: the pool has the table, and the share keeps the pool.
        let fits = unsafe { self.fits.as_ref() };
        // A closure here would not be inlined, since a share's paths are laid out as unlikely.
        if last >= LARGEST_IN_RUN || align > MOST_ALIGNED {
            return None;
        }
        Some(&fits[align / MOST_ALIGNED][last / CLASS_STEP])
    }

    /// The fast path of a box's allocation.
    #[inline(always)]
    pub(super) fn alloc_at_once(self, layout: Layout) -> Option<NonNull<u8>> {
        let (fit, align) = (*self.fit_of(layout)?, layout.align());
        let _locked = self.lock();
        let run = self.current.get();
        let position = run.first_hole(fit, align)?;
        let live = self.usage.window.try_raise(fit.bytes(), G::IS_SHARED)?;
        self.usage.high.raise_to(live);
        self.allocs.increment();
        // SAFETY: the hole was just found.
        Some(unsafe { run.occupy(position, fit, FreedBy::Layout) })
    }

    /// The next fastest path, for when the first hole of the current run is too small.
    #[inline(always)]
    pub(super) fn alloc_in_any_run(self, layout: Layout, owner: FreedBy) -> Option<NonNull<u8>> {
        let fit = self.fit_of(layout).filter(|fit| fit.bytes() > 0)?;
        let (_locked, window) = (self.lock(), &self.usage.window);
        let live = window.try_raise(fit.bytes(), G::IS_SHARED)?;
        let Some(memory) = self.place_in_run(fit, layout.align(), owner) else {
            // The slow path follows, and will notice if the window has been closed meanwhile.
            window.set_live(live - fit.bytes());
            return None;
        };
        self.usage.high.raise_to(live);
        self.allocs.increment();
        Some(memory)
    }

    /// Puts a value in one of the share's runs, or in a spare run that needs no waiting. The caller has locked the
    /// share.
    #[inline(always)]
    fn place_in_run(self, fit: &Fit, align: usize, owner: FreedBy) -> Option<NonNull<u8>> {
        let current = self.current.get();
        let (run, position) = match current.find_hole(fit, align) {
            Some(position) => (current, position),
            None => self.change_run(fit, align)?,
        };
        // SAFETY: the hole was just found.
        Some(unsafe { run.occupy(position, *fit, owner) })
    }

    /// Makes a run that has a hole for this fit the current one.
    #[inline(always)]
    fn change_run(self, fit: &Fit, align: usize) -> Option<(Run, usize)> {
        let first = self.first_run();
        // The first run becomes current for now, since the search may mark the one that was current as passed over.
        if self.current.replace(first) != first
            && let Some(position) = first.find_hole(fit, align)
        {
            return Some((first, position));
        }
        let ring = &self.record().ring;
        // A planned pool always searches first, since its plan has only as many runs as that needs.
        let is_spare_better =
            sizing::prefers_spare_run(ring.len(), RUN_SPACE, self.usage.window.live())
                && !self.record().pool().is_planned;
        let mut found = if is_spare_better { self.add_spare_run() } else { None };
        if found.is_none() {
            found = ring.find_hole(fit, align);
        }
        if found.is_none() && self.wants_run(*fit) {
            found = self.add_spare_run();
        }
        self.current.set(found?.0);
        found
    }

    /// Adds an empty run by the pool's fast path, if that has one. The caller must put a value at the position that is
    /// returned.
    #[inline(always)]
    fn add_spare_run(self) -> Option<(Run, usize)> {
        let chunk =
            self.record().pool().pop_unless_recorded(self.record().shares().further_runs())?;
        // SAFETY: the chunk is fresh from the class for further runs, whose size and alignment are `RUN_BYTES`.
        Some((unsafe { self.record().ring.add(chunk) }, 0))
    }

    /// Allocates a value that may be freed by its layout or by its address. A refusal is left to the caller to count.
    #[inline(always)]
    pub(super) fn alloc(self, layout: Layout) -> Result<Placed<G>> {
        let class = self.record().pool().classes.find(layout);
        match class.and_then(|class| self.borrow_at_once(class, layout)) {
            Some(placed) => Ok(placed),
            None => self.alloc_slow(class, layout),
        }
    }

    /// The fast path of a value that no run can have. `pop_unless_recorded` always fails in a pool that is recorded or
    /// checked, so those still see every call.
    #[inline(always)]
    fn borrow_at_once(self, class: &Class<G>, layout: Layout) -> Option<Placed<G>> {
        self.record().shares().fit_of(class, layout).is_none().then_some(())?;
        let (_locked, window) = (self.lock(), &self.usage.window);
        let live = window.try_raise(class.size(), G::IS_SHARED)?;
        let Some(chunk) = self.record().pool().pop_unless_recorded(class) else {
            window.set_live(live - class.size());
            return None;
        };
        self.usage.high.raise_to(live);
        self.count_borrowed(class.size());
        Some((chunk, Place::Chunk(class.into())))
    }

    #[inline(always)]
    fn count_borrowed(self, bytes: usize) {
        self.record().books.borrowed.add(bytes);
        self.is_mixed.store(true, Relaxed);
    }

    /// `class` is the layout's, if it has one.
    #[inline(never)]
    fn alloc_slow(self, class: Option<&Class<G>>, layout: Layout) -> Result<Placed<G>> {
        let (record, pool) = (self.record(), self.record().pool());
        // This check comes before any space is held for the value, which would turn other threads away meanwhile.
        pool.check_fits(class, layout)?;
        limits::count_down(record.budget().node())?;
        let (bytes, high) = (charge(class, layout), self.usage.high.get());
        let at_once = class.map_or(Ok(None), |class| self.charge_at_once(class, layout))?;
        let (locked, review, (memory, place)) =
            at_once.map_or_else(|| self.charge_slowly(class, layout), Ok)?;
        self.usage.high.raise_to(self.usage.window.live());
        if matches!(place, Place::Run) {
            self.allocs.increment();
        } else {
            self.count_borrowed(bytes);
        }
        self.unlock_after_change(locked, review);
        if pool.account.is_recorded() {
            self.notify_recorder(memory, layout, place, high);
        }
        Ok((memory, place))
    }

    #[cold]
    fn notify_recorder(
        self,
        memory: NonNull<u8>,
        layout: Layout,
        place: Place<G>,
        earlier_high: usize,
    ) {
        let pool = self.record().pool();
        if matches!(place, Place::Run) {
            let bytes = charge(pool.classes.find(layout), layout);
            pool.account.note_allocated(memory, Demand::ValueInRun(layout), bytes);
        }
        pool.account.note_share_peak(earlier_high, self.usage.high.get());
    }

    #[inline]
    fn terms(self) -> Terms {
        if !self.record().shares().can_recall {
            Terms::NoSlack
        } else if self.handles.get() == 0 {
            Terms::AboveZero
        } else {
            Terms::Free
        }
    }

    /// Adds to the live bytes, and leaves the share locked.
    #[inline]
    fn spend<'a>(self, bytes: usize) -> Result<(Locked<'a>, Review)> {
        let locked = self.lock();
        if self.usage.window.try_raise(bytes, G::IS_SHARED).is_some() {
            return Ok((locked, Review::NONE));
        }
        self.ask_budgets(locked, |credit| credit.spend(bytes, self.terms()))
    }

    /// Asks again as long as the budgets can make space. The share is unlocked while they do.
    #[inline(never)]
    fn ask_budgets<'a, R>(
        self,
        mut locked: Locked<'a>,
        ask: impl Fn(ShareCredit<'_>) -> Result<R, Obstacle>,
    ) -> Result<(Locked<'a>, R)> {
        loop {
            match ask(self.record().own_credit()) {
                Ok(answer) => return Ok((locked, answer)),
                Err(obstacle) => {
                    drop(locked);
                    obstacle.clear()?;
                    locked = self.lock();
                }
            }
        }
    }

    /// Charges and places a value. Returns `None`, with nothing charged, if finding its memory needs one of the pool's
    /// slow paths.
    #[inline]
    fn charge_at_once<'a>(
        self,
        class: &Class<G>,
        layout: Layout,
    ) -> Result<Option<Uncounted<'a, G>>> {
        let (locked, review) = self.spend(class.size())?;
        let placed = match self.record().shares().fit_of(class, layout) {
            Some(fit) => {
                self.place_in_run(&fit, layout.align(), FreedBy::Address).zip(Some(Place::Run))
            }
            None => self
                .record()
                .pool()
                .pop_unless_recorded(class)
                .zip(Some(Place::Chunk(class.into()))),
        };
        if placed.is_none() {
            self.usage.window.set_live(self.usage.window.live() - class.size());
        }
        Ok(placed.map(|placed| (locked, review, placed)))
    }

    /// Charges and places a value by the pool's slow paths, during which the share is unlocked.
    #[inline(never)]
    fn charge_slowly<'a>(
        self,
        class: Option<&Class<G>>,
        layout: Layout,
    ) -> Result<Uncounted<'a, G>> {
        let (credit, pool) = (self.record().own_credit(), self.record().pool());
        let bytes = charge(class, layout);
        if class.is_none() {
            // A large request that is bound to fail must hold no space, which would turn others away.
            self.ask_budgets(self.lock(), |credit| credit.admits(bytes))?;
            pool.making_space(None, || pool.account.check(bytes))?;
        }
        self.ask_budgets(self.lock(), |credit| credit.hold(bytes))?;
        let (locked, placed) = self.place_slowly(class, layout);
        let review = credit.end_hold(bytes, placed.is_ok(), self.terms());
        match placed {
            Ok(placed) => Ok((locked, review, placed)),
            Err(error) => {
                self.unlock_after_change(locked, review);
                Err(error)
            }
        }
    }

    /// Whether a value of this class should get a new run, if no run has space for it.
    #[inline]
    fn wants_run(self, fit: Fit) -> bool {
        sizing::is_worth_a_run(fit.bytes(), RUN_SPACE, self.usage.window.live())
    }

    /// Finds memory by the pool's slow paths, and then locks the share.
    fn place_slowly<'a>(
        self,
        class: Option<&Class<G>>,
        layout: Layout,
    ) -> (Locked<'a>, Result<Placed<G>>) {
        let (record, pool, shares) = (self.record(), self.record().pool(), self.record().shares());
        if let Some(class) = class
            && let Some(fit) = shares.fit_of(class, layout).filter(|&fit| self.wants_run(fit))
            // What has been reserved for this class is used before the pool grows.
            && let Some(chunk) = pool.alloc_run(shares.further_runs(), !class.has_unused_reserve())
        {
            pool.account.note_demand(Demand::FurtherRun, 1);
            let locked = self.lock();
            // SAFETY: the chunk is fresh from the class for further runs, and an empty run has space for any fit.
            let memory = unsafe {
                self.current.set(record.ring.add(chunk));
                self.current.get().occupy(0, fit, FreedBy::Address)
            };
            return (locked, Ok((memory, Place::Run)));
        }
        let popped = class
            .and_then(|class| Some((pool.pop_unless_recorded(class)?, Place::Chunk(class.into()))));
        let placed = popped.map_or_else(|| pool.alloc_slow(layout), Ok);
        (self.lock(), placed)
    }

    /// The fast path of a free. If it returns false, the share is left locked, and `finish_free` must follow.
    ///
    /// # Safety
    /// `memory` is a value in one of the share's runs, has its block's provenance, and is not used again. `fit` returns
    /// that value's fit.
    #[inline(always)]
    unsafe fn begin_free(self, memory: NonNull<u8>, fit: impl FnOnce(Run) -> Fit) -> bool {
        let locked = self.lock();
        // SAFETY: the caller guarantees that a value of this fit starts at `memory`, in one of the share's runs, and is
        // not used again.
        let (run, fit, concerns_ring) = unsafe {
            let run = self.run_of(memory);
            let fit = fit(run);
            (run, fit, run.vacate(memory, fit))
        };
        self.current.set(run);
        self.frees.increment();
        let is_done = self.usage.window.lower(fit.bytes(), G::IS_SHARED) & !concerns_ring;
        if !is_done {
            core::mem::forget(locked);
        }
        is_done
    }

    /// Does what `begin_free` does, for a value of this layout in a pool that is not recorded.
    ///
    /// # Safety
    /// As for `begin_free`.
    #[inline(always)]
    pub(super) unsafe fn begin_free_of(self, memory: NonNull<u8>, layout: Layout) -> bool {
        // SAFETY: the value is in a run, so the table has the fit that it was allocated with.
        unsafe {
            let fit = *self.fit_of(layout).unwrap_unchecked();
            self.begin_free(memory, |_| fit)
        }
    }

    /// # Safety
    /// As for `begin_free`, and the value has marked its end. If it was all that kept the share alive, no
    /// copy of `self` is used again.
    #[inline(always)]
    pub(super) unsafe fn free_by_address(self, memory: NonNull<u8>) {
        // SAFETY: the caller guarantees a value in one of the share's runs. That has marked its end, so `fit_at` gives
        // its fit.
        unsafe {
            if !self.begin_free(memory, |run| run.fit_at(memory)) {
                self.finish_free();
            }
        }
    }

    /// Finishes a free that `begin_free` left undone: returns an empty run, moves the window or ends the share. The
    /// function is `extern "C"` so that callers know that it cannot unwind.
    ///
    /// # Safety
    /// `begin_free` has returned false. If its value was all that kept the share alive, no copy of `self` is
    /// used again.
    #[cold]
    #[inline(never)]
    #[expect(improper_ctypes_definitions, reason = "it is one pointer")]
    pub(super) unsafe extern "C" fn finish_free(self) {
        let record = self.record();
        // SAFETY: `begin_free` left the lock held, and made the value's run the current one. A chunk that the ring
        // gives back holds no value.
        unsafe {
            let locked = G::IS_SHARED.then(|| self.0.as_ref().call_lock.assume_held());
            let emptied = record.ring.note_free(self.current.get());
            if let Some(chunk) = emptied {
                self.current.set(self.first_run());
                record.pool().free_run(record.shares().further_runs(), chunk);
                record.pool().account.note_demand(Demand::FurtherRun, -1);
            }
            self.unlock_after_free(locked);
        }
    }

    /// # Safety
    /// A value has just been counted as freed. If it was all that kept the share alive, no copy of `self`
    /// is used again.
    #[inline(always)]
    unsafe fn unlock_after_free(self, locked: Locked<'_>) {
        if self.is_unused() {
            drop(locked);
            // SAFETY: no handle and no value is left.
            return unsafe { self.end() };
        }
        let record = self.record();
        let is_below_floor = self.usage.window.is_below_floor();
        let review =
            if is_below_floor { record.own_credit().follow(self.terms()) } else { Review::NONE };
        self.unlock_after_change(locked, review);
    }

    /// Frees a value from any place.
    ///
    /// # Safety
    /// As for `PoolRef::free`.
    #[inline(always)]
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout, place: Place<G>) {
        let (record, pool) = (self.record(), self.record().pool());
        // SAFETY: the value is at this place, and keeps the share and the pool alive until it is counted.
        unsafe {
            let class = place.class();
            let bytes = charge(class.or_else(|| pool.classes.find(layout)), layout);
            if matches!(place, Place::Run) {
                pool.account.note_freed(memory, Demand::ValueInRun(layout), bytes);
                if !self.begin_free(memory, |_| Fit::of(bytes)) {
                    self.finish_free();
                }
                return;
            }
            pool.note_freed(memory, class, layout);
            if !class.is_some_and(|class| class.push(memory)) {
                drop(pool.free_slow(memory, class, layout));
            }
            let locked = self.lock();
            self.usage.window.lower(bytes, G::IS_SHARED);
            record.books.borrowed.remove(bytes);
            self.is_mixed.store(self.has_borrowed() || pool.sees_every_call(), Relaxed);
            self.unlock_after_free(locked);
        }
    }

    /// Changes what a borrowed value is charged, if `resize` succeeds. The share is unlocked meanwhile.
    pub(super) fn recharge_borrowed<R>(
        self,
        old: usize,
        new: usize,
        resize: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let (credit, borrowed) = (self.record().own_credit(), &self.record().books.borrowed);
        if new <= old {
            let resized = resize()?;
            let locked = self.lock();
            borrowed.bytes.sub(old - new);
            self.set_live_and_unlock(locked, self.usage.window.live() - (old - new));
            return Ok(resized);
        }
        let (more, high) = (new - old, self.usage.high.get());
        limits::count_down(self.record().budget().node())?;
        // A large request that is bound to fail must hold no space, which would turn others away.
        let pool = self.record().pool();
        pool.making_space(None, || pool.account.check(more))?;
        self.ask_budgets(self.lock(), |credit| credit.hold(more))?;
        let resized = resize();
        let locked = self.lock();
        let review = credit.end_hold(more, resized.is_ok(), self.terms());
        if resized.is_ok() {
            self.usage.high.raise_to(self.usage.window.live());
            borrowed.bytes.add(more);
        }
        self.unlock_after_change(locked, review);
        pool.account.note_share_peak(high, self.usage.high.get());
        resized
    }

    /// Gives a value in a run another fit, where it is. Returns false, having done nothing, if it would
    /// grow and there is no space for that in the run or under a limit.
    ///
    /// # Safety
    /// A value of the fit `old` starts at `memory`, in one of the share's runs, with its block's provenance. If the
    /// value shrinks, its rest is not used again.
    pub(super) unsafe fn resize_in_run(self, memory: NonNull<u8>, old: Fit, new: Fit) -> bool {
        // SAFETY: the caller guarantees that the value is in one of the share's runs, which stays for as long as it has
        // a value.
        let run = unsafe { self.run_of(memory) };
        let (locked, more) = (self.lock(), new.bytes().saturating_sub(old.bytes()));
        if !run.has_space_after(memory, old, new) {
            return false;
        }
        drop(locked);
        let Ok((locked, review)) =
            (if more > 0 { self.spend(more) } else { Ok((self.lock(), Review::NONE)) })
        else {
            return false;
        };
        // Another thread may have taken the space while the share was unlocked.
        let has_space = run.has_space_after(memory, old, new);
        let mut live = self.usage.window.live() - more;
        if has_space {
            // SAFETY: there is space, and the caller gives up the rest of a value that shrinks.
            unsafe { run.resize(memory, old, new) };
            live = live + new.bytes() - old.bytes();
            self.usage.high.raise_to(live);
        }
        self.set_live_and_unlock(locked, live);
        review.carry_out();
        has_space
    }

    #[inline(always)]
    fn unlock_after_change(self, locked: Locked<'_>, review: Review) {
        self.record().dirty.mark();
        drop(locked);
        review.carry_out();
    }

    /// Sets the live bytes and unlocks the share, after a resize that no limit can refuse any more. The share cannot
    /// end here, since no value was freed.
    fn set_live_and_unlock(self, locked: Locked<'_>, live: usize) {
        let (record, window) = (self.record(), &self.usage.window);
        let is_within = match window.live().checked_sub(live) {
            Some(less) => window.lower(less, G::IS_SHARED),
            None => {
                window.set_live(live);
                false
            }
        };
        let review =
            if is_within { Review::NONE } else { record.own_credit().follow(self.terms()) };
        self.unlock_after_change(locked, review);
    }

    /// # Safety
    /// A value that has marked its end starts at `memory`, in one of the share's runs, with its block's provenance.
    pub(super) unsafe fn bytes_at(self, memory: NonNull<u8>) -> usize {
        let _locked = self.lock();
        // SAFETY: the caller guarantees that a value which has marked its end starts at `memory`, in one of the share's
        // runs.
        unsafe { self.run_of(memory).fit_at(memory) }.bytes()
    }

    /// The start of the value that `address` is in, if that is in use.
    ///
    /// # Safety
    /// `address` is in the space of one of the share's runs, and has its block's provenance.
    pub(super) unsafe fn start_of(self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        let _locked = self.lock();
        // SAFETY: the caller guarantees that the address is within the granules of one of the share's runs.
        unsafe { self.run_of(address).start_of(address) }
    }

    /// Whether `address`, which may be any, is within a value in one of the share's runs. This searches all its runs.
    pub(super) fn has_in_runs(self, address: NonNull<u8>) -> bool {
        let _locked = self.lock();
        let further = self.record().ring.iter().map(|run| (run, RUN_SPACE));
        let mut runs = core::iter::once((self.first_run(), self.space())).chain(further);
        runs.any(|(run, space)| {
            // SAFETY: the address is within the run's space.
            run.offset_of(address) < space && unsafe { run.start_of(address) }.is_some()
        })
    }

    /// Shows `visit` each value in a run.
    ///
    /// # Safety
    /// Nothing changes the share meanwhile.
    pub(super) unsafe fn each_value_in_runs(self, visit: &mut dyn FnMut(NonNull<u8>)) {
        self.first_run().each_value(visit);
        self.record().ring.iter().for_each(|run| run.each_value(visit));
    }

    /// Frees every value in a run, in a step for each run.
    ///
    /// # Safety
    /// No value in a run is used again, the pool is not recorded, and the share has a handle.
    pub(super) unsafe fn clear_runs(self) {
        let (record, locked) = (self.record(), self.lock());
        self.first_run().clear(self.space());
        self.current.set(self.first_run());
        self.frees.advance_to(self.allocs.get());
        self.usage
            .window
            .lower(self.usage.window.live() - record.books.borrowed.bytes.get(), G::IS_SHARED);
        // SAFETY: the ring gives each run up for good. The handle keeps the share alive.
        unsafe {
            while let Some(chunk) = record.ring.pop() {
                record.pool().free_run(record.shares().further_runs(), chunk);
            }
            self.unlock_after_free(locked);
        }
    }

    #[inline]
    fn has_borrowed(self) -> bool {
        let borrowed = self.record().books.borrowed.stats();
        borrowed.allocs != borrowed.frees
    }

    /// Whether no handle and no value is left. The caller has locked the share.
    #[inline]
    fn is_unused(self) -> bool {
        self.handles.get() == 0 && self.allocs.get() == self.frees.get() && !self.has_borrowed()
    }

    /// Counts a refusal, and gives it back.
    pub(super) fn refuse(self, error: Error) -> Error {
        let _locked = self.lock();
        self.record().refused.increment();
        error
    }

    #[inline]
    pub(super) fn add_handle(self) {
        let _locked = self.lock();
        self.handles.set(self.handles.get().saturating_add(1));
    }

    /// # Safety
    /// The caller gives up one of the share's handles.
    #[inline]
    pub(super) unsafe fn remove_handle(self) {
        let locked = self.lock();
        self.handles.update(|handles| handles - u32::from(handles < u32::MAX));
        if self.is_unused() {
            drop(locked);
            // SAFETY: no handle and no value is left.
            unsafe { self.end() };
        } else if self.handles.get() == 0 {
            self.usage.window.stop_above_zero();
        }
    }

    /// # Safety
    /// No handle and no value refers to the share.
    #[inline(never)]
    unsafe fn end(self) {
        let (high, space) = (self.usage.high.get(), self.space());
        // SAFETY: `new` left the record to the entry. Once that is unlisted nothing leads to the cell, and
        // the record's handle keeps the pool until the cell is back.
        unsafe {
            let entry =
                ManuallyDrop::into_inner(Registered::<ShareRecord<G>>::from_raw(self.entry.get()));
            let record = entry.into_inner();
            record.pool().account.note_share_peak(high, 0);
            record.pool().account.note_demand(Demand::Share, -1);
            record.pool().free_cell(record.shares(), self.0.cast(), space);
        }
    }
}
