//! A class's bins, each with its own lock.
//!
//! A class starts with one lane. When threads meet there, it gets a table of lanes, and each thread
//! then keeps to one of them. A thread that has a lane to itself comes to skip its lock.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bias::{Bias, Caller, Section};
use super::bin::{Bin, Slot, Stack};
use super::block::OpenGroups;
use super::lane_choice;
use super::lock_policy::{Inside, LockPolicy};
use crate::backing::Source;
use crate::sys::sync::{GrowingRun, Held, Lock};

/// Names a lane within its pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LaneId {
    pub(super) class: u16,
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
    /// The groups that it was the first to free into. It refills from these before any others, so
    /// that neighbouring chunks stay with one thread. They too belong to the holder of the pool's lock.
    pub(super) open: OpenGroups,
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
            open: OpenGroups::new(None),
            policy: PhantomData,
        }
    }

    /// The stack, if that needs no lock. It may be used until the section is dropped.
    #[inline(always)]
    fn try_begin(&self, caller: Caller) -> Option<Entered<'_, Section>> {
        let section = if G::IS_SHARED { Some(self.bias.enter(caller)?) } else { None };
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

/// A lane on cache lines that no other lane touches.
#[repr(C, align(128))]
struct PaddedLane<G>(Lane<G>);

/// Owns lanes, followed by their slots, that no class has yet or has any longer. Dropping it leaks them.
pub(super) struct LaneTable<G> {
    lanes: NonNull<[PaddedLane<G>]>,
    room: usize,
}

impl<G: LockPolicy> LaneTable<G> {
    fn layout(len: usize, room: usize) -> Option<Layout> {
        let slots = Layout::array::<Slot>(len.checked_mul(room)?).ok()?;
        Some(Layout::array::<PaddedLane<G>>(len).ok()?.extend(slots).ok()?.0)
    }

    /// `None` if the source is full.
    pub(super) fn new(class: u16, len: usize, room: usize, source: &Source) -> Option<Self> {
        assert!(len.is_power_of_two() && (2..u8::MAX.into()).contains(&len));
        let first = source.alloc(Self::layout(len, room)?)?.cast::<PaddedLane<G>>();
        for at in 0..len {
            // SAFETY: the memory is fresh, has room for the lanes and slots, and is this thread's alone.
            unsafe {
                let (lane, slots) = (first.add(at), first.add(len).cast::<Slot>().add(at * room));
                lane.write(PaddedLane(Lane::new(LaneId { class, lane: at as u8 + 1 })));
                lane.as_ref()
                    .0
                    .bin
                    .stack()
                    .replace_slots(NonNull::slice_from_raw_parts(slots, room));
            }
        }
        Some(Self { lanes: NonNull::slice_from_raw_parts(first, len), room })
    }

    /// # Safety
    /// It came from `source`.
    pub(super) unsafe fn free(self, source: &Source) {
        // SAFETY: we own the memory, and `new` allocated it with this layout.
        unsafe {
            source.free(
                self.lanes.cast(),
                Self::layout(self.lanes.len(), self.room).unwrap_unchecked(),
            )
        };
    }
}

#[repr(C)]
pub(super) struct Lanes<G> {
    /// Once there is a table it stays empty and closed, and only keeps its counts.
    pub(super) first: Lane<G>,
    /// The first lane alone, or the table.
    in_use: GrowingRun<Lane<G>>,
}

impl<G: LockPolicy> Lanes<G> {
    const STRIDE: usize = size_of::<PaddedLane<G>>();

    /// `settle` must follow before a thread asks for its own lane.
    pub(super) fn new(class: u16) -> Self {
        const { assert!(Self::STRIDE == lane_choice::LANE_BYTES) };
        if G::IS_SHARED {
            Bias::prepare();
        }
        Self { first: Lane::new(LaneId { class, lane: 0 }), in_use: GrowingRun::new() }
    }

    /// # Safety
    /// They never move again, and have no table yet.
    pub(super) unsafe fn settle(&self) {
        self.in_use.set(NonNull::from(&self.first), 0);
    }

    #[inline]
    fn table(&self) -> &[PaddedLane<G>] {
        match self.in_use.get() {
            // SAFETY: only a table has more than one lane, and it is ours for good.
            (first, last @ 1..) if G::IS_SHARED => unsafe {
                core::slice::from_raw_parts(first.cast(), last / Self::STRIDE + 1)
            },
            _ => &[],
        }
    }

    /// How many lanes are in use.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.table().len().max(1)
    }

    /// The lane that this thread uses.
    #[inline(always)]
    pub(super) fn own(&self) -> &Lane<G> {
        self.of(Self::caller())
    }

    /// The stack of that lane, if that needs no lock.
    #[inline(always)]
    pub(super) fn try_begin_own(&self) -> Option<Entered<'_, Section>> {
        let caller = Self::caller();
        self.of(caller).try_begin(caller)
    }

    #[inline(always)]
    fn caller() -> Caller {
        if G::IS_SHARED { Caller::get() } else { Caller::NOBODY }
    }

    #[inline(always)]
    fn of(&self, caller: Caller) -> &Lane<G> {
        if !G::IS_SHARED {
            return &self.first;
        }
        let (first, last) = self.in_use.get();
        // SAFETY: the number of lanes is a power of two, so the last one's offset masks any other.
        unsafe { &*first.byte_add(caller.lane & last) }
    }

    #[inline]
    pub(super) fn get(&self, lane: u8) -> &Lane<G> {
        self.table().get(usize::from(lane).wrapping_sub(1)).map_or(&self.first, |padded| &padded.0)
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Lane<G>> {
        core::iter::once(&self.first).chain(self.table().iter().map(|padded| &padded.0))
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
        if self.count() > 1 {
            return Some(table);
        }
        self.in_use.set(table.lanes.cast(), (table.lanes.len() - 1) * Self::STRIDE);
        None
    }

    /// # Safety
    /// These lanes are not used again, and their counts are not read.
    pub(super) unsafe fn take_table(&self) -> Option<LaneTable<G>> {
        // SAFETY: no other thread is left.
        let room = unsafe { self.table().first()?.0.bin.stack() }.room();
        let first = NonNull::new(self.in_use.get().0)?.cast();
        Some(LaneTable { lanes: NonNull::slice_from_raw_parts(first, self.count()), room })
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
