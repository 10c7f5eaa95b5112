//! A class's bins, each with its own lock.
//!
//! A class starts with one lane. When threads meet there, it gets a table of lanes, and each thread
//! then keeps to one of them. A thread that has a lane to itself comes to skip its lock.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bias::{Bias, Section};
use super::bin::{Bin, Slot, Stack};
use super::lane_choice;
use super::lock_policy::{Inside, LockPolicy};
use crate::backing::Source;
use crate::pool::sizing::MAX_STACK_ROOM;
use crate::sys::sync::{Gauge, Held, Lock, OncePointer};

/// Names a lane within its pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LaneId {
    pub(super) class: u8,
    /// 0 is the first lane, and those of the table follow.
    pub(super) lane: u8,
}

#[repr(C)]
pub(super) struct Lane<G> {
    pub(super) bin: Bin,
    bias: Bias,
    lock: Lock,
    pub(super) id: LaneId,
    /// Its place in the pool's list of open lanes, which belongs to the holder of the pool's lock.
    pub(super) is_listed: Cell<bool>,
    pub(super) next_listed: Cell<Option<LaneId>>,
    policy: PhantomData<G>,
}

impl<G: LockPolicy> Lane<G> {
    fn new(id: LaneId) -> Self {
        Self {
            bin: Bin::new(),
            bias: Bias::new(),
            lock: Lock::new(),
            id,
            is_listed: Cell::new(false),
            next_listed: Cell::new(None),
            policy: PhantomData,
        }
    }

    /// The stack, if that needs no lock. It may be used until the section is dropped.
    #[inline(always)]
    pub(super) fn try_begin(&self) -> Option<Entered<'_, Section>> {
        let section = if G::IS_SHARED { Some(self.bias.enter()?) } else { None };
        Some(Entered { bin: &self.bin, guard: section })
    }

    /// The stack, for a slow path.
    #[inline]
    pub(super) fn hold(&self, _inside: Inside<'_>) -> Entered<'_, Held<'_>> {
        Entered { bin: &self.bin, guard: self.shut_out_others() }
    }

    #[inline]
    fn shut_out_others(&self) -> Option<Held<'_>> {
        G::IS_SHARED.then(|| self.lock.hold()).inspect(|held| self.bias.cancel(held))
    }
}

/// A lane that this thread has to itself: its pool is local, or `guard` keeps the others out.
pub(super) struct Entered<'a, Guard> {
    bin: &'a Bin,
    guard: Option<Guard>,
}

impl<Guard> Entered<'_, Guard> {
    #[inline(always)]
    pub(super) fn stack(&self) -> Stack<'_> {
        // SAFETY: no other thread gets in while `self` lives.
        unsafe { self.bin.stack() }
    }

    /// For a caller that must leave the lane only after its own borrow of the pool has ended.
    #[inline(always)]
    pub(super) fn into_guard(self) -> Option<Guard> {
        self.guard
    }
}

/// A lane and its slots, on cache lines that no other lane touches.
#[repr(C, align(128))]
struct TableEntry<G> {
    lane: Lane<G>,
    slots: UnsafeCell<[Slot; MAX_STACK_ROOM]>,
}

/// Owns lanes that no class has yet, or has any longer. Dropping it leaks them.
pub(super) struct LaneTable<G>(NonNull<[TableEntry<G>]>);

impl<G: LockPolicy> LaneTable<G> {
    /// `None` if the source is full.
    pub(super) fn new(class: u8, len: usize, room: usize, source: &Source) -> Option<Self> {
        assert!(len.is_power_of_two() && len < usize::from(u8::MAX) && room <= MAX_STACK_ROOM);
        let first =
            source.alloc(Layout::array::<TableEntry<G>>(len).ok()?)?.cast::<TableEntry<G>>();
        for at in 0..len {
            // SAFETY: the memory is fresh, has room for `len` entries, and is this thread's alone.
            unsafe {
                let entry = first.add(at).as_ptr();
                (&raw mut (*entry).lane).write(Lane::new(LaneId { class, lane: at as u8 + 1 }));
                let slots = NonNull::new_unchecked(&raw mut (*entry).slots).cast();
                (*entry).lane.bin.stack().replace_slots(NonNull::slice_from_raw_parts(slots, room));
            }
        }
        Some(Self(NonNull::slice_from_raw_parts(first, len)))
    }

    /// # Safety
    /// It came from `source`.
    pub(super) unsafe fn free(self, source: &Source) {
        // SAFETY: we own the entries, and `new` allocated them with this layout.
        unsafe { source.free(self.0.cast(), Layout::for_value(self.0.as_ref())) };
    }
}

#[repr(C)]
pub(super) struct Lanes<G> {
    /// Once there is a table it stays empty and closed, and only keeps its counts.
    pub(super) first: Lane<G>,
    table: OncePointer<TableEntry<G>>,
    /// One less than the table's length.
    mask: Gauge,
}

impl<G: LockPolicy> Lanes<G> {
    pub(super) fn new(class: u8) -> Self {
        if G::IS_SHARED {
            Bias::prepare();
        }
        let first = Lane::new(LaneId { class, lane: 0 });
        Self { first, table: OncePointer::new(), mask: Gauge::new(0) }
    }

    #[inline(always)]
    fn table(&self) -> Option<&[TableEntry<G>]> {
        let first = G::IS_SHARED.then(|| self.table.get())??;
        // SAFETY: the table is ours for good, and the mask was set before it.
        Some(unsafe { core::slice::from_raw_parts(first.as_ptr(), self.mask.get() + 1) })
    }

    /// How many lanes are in use.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.table().map_or(1, <[_]>::len)
    }

    /// The lane that this thread uses.
    #[inline(always)]
    pub(super) fn own(&self) -> &Lane<G> {
        let Some(table) = self.table() else { return &self.first };
        // SAFETY: the length is a power of two.
        unsafe { &table.get_unchecked(lane_choice::current() & (table.len() - 1)).lane }
    }

    #[inline]
    pub(super) fn get(&self, lane: u8) -> &Lane<G> {
        let entry = self.table().and_then(|table| table.get(usize::from(lane).wrapping_sub(1)));
        entry.map_or(&self.first, |entry| &entry.lane)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Lane<G>> {
        let table = self.table().unwrap_or_default();
        core::iter::once(&self.first).chain(table.iter().map(|entry| &entry.lane))
    }

    /// This thread's lane of a shared pool, by its lock. If another thread is there, this one sets
    /// `have_met` and chooses another lane for the next time.
    #[inline]
    pub(super) fn lock_own(&self, have_met: &AtomicBool) -> Entered<'_, Held<'_>> {
        let lane = self.own();
        let held = lane.lock.try_hold().unwrap_or_else(|| {
            have_met.store(true, Relaxed);
            lane_choice::move_on();
            lane.lock.hold_patiently()
        });
        lane.bias.take_over(&held);
        Entered { bin: &lane.bin, guard: Some(held) }
    }

    /// Gives the table back if there is one already.
    pub(super) fn install(&self, table: LaneTable<G>, _inside: Inside<'_>) -> Option<LaneTable<G>> {
        if self.table.get().is_some() {
            return Some(table);
        }
        self.mask.set(table.0.len() - 1);
        self.table.set(table.0.cast());
        None
    }

    /// # Safety
    /// These lanes are not used again, and their counts are not read.
    pub(super) unsafe fn take_table(&self) -> Option<LaneTable<G>> {
        Some(LaneTable(NonNull::slice_from_raw_parts(self.table.get()?, self.mask.get() + 1)))
    }

    /// Keeps every thread out of every lane, or lets them in again. The pool's lock is held.
    pub(super) fn set_frozen(&self, is_frozen: bool) {
        for lane in self.iter().filter(|_| G::IS_SHARED) {
            match is_frozen {
                true => lane.shut_out_others().into_iter().for_each(Held::keep_locked),
                false => lane.lock.set_frozen(false),
            }
        }
    }
}
