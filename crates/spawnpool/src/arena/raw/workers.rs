//! The threads of a `SyncArena`.
//!
//! A *worker* is a set of [`Scopes`] with a lock, its *claim*. Whoever holds the claim may use the worker with no
//! further synchronisation. A thread claims one worker for each scope, until that scope ends. It claims another for the
//! values that it makes outside scopes, and keeps that one until the frame ends in its *seat*: its own entry in a
//! table. An unclaimed worker keeps a little space, which any thread may recall.
//!
//! A fiber can change threads in any code of the user's. So each call reads its seat anew, and a slow path, which may
//! call the user's source, first takes the worker out of the seat.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::cell::Cell;
use core::ptr::NonNull;

use super::bump::Bump;
use super::scopes::Scopes;
use super::state::RawArena;
use super::values::Bumps;
use crate::budget::{Registered, uncharged};
use crate::error::{Cause, Result};
use crate::raw::{Guard, try_box};
use crate::sys::sync::{Lock, OncePointer};

/// The number of seats: one for each value of `thread::seat`. Seat 0 stands for the threads that have none, and stays
/// empty.
const SEATS: usize = 1 << u8::BITS;

/// The alignment keeps each worker on cache lines of its own.
#[repr(C, align(128))]
pub(super) struct Worker {
    pub(super) scopes: Scopes,
    claim: Lock,
    /// How many frames have ended since the worker got its first value outside a scope. `None` if it has no such value.
    age: Cell<Option<usize>>,
    /// The seat that the worker is in, or 0.
    seat: Cell<u8>,
    next: OncePointer<Worker>,
}

type Seats = [Cell<Option<NonNull<Worker>>>; SEATS];

/// All workers of one arena. Only a seat's own thread uses it, except at the end of a frame, when no other call runs.
#[repr(C)]
pub(in crate::arena) struct Workers {
    seated: Seats,
    /// For each seat, the worker that its thread last claimed for values outside scopes. `last_in_scope` has the one
    /// that it last claimed for a scope. The thread tries that worker first, since its space is likely to be in the
    /// cache.
    last_seated: Seats,
    last_in_scope: Seats,
    first: OncePointer<Worker>,
    /// The arena, as `Registered::as_raw` gives it.
    arena: Cell<NonNull<()>>,
}

/// The calling thread's seat, or 0 if it has none yet.
#[inline(always)]
fn current_seat() -> usize {
    #[cfg(feature = "std")]
    return crate::sys::thread::peek(|state| state.seat().into());
    #[cfg(not(feature = "std"))]
    0
}

fn take_a_seat() -> usize {
    #[cfg(feature = "std")]
    return crate::sys::thread::lasting().map_or(0, |state| state.take_a_seat().into());
    #[cfg(not(feature = "std"))]
    0
}

impl Worker {
    #[inline(always)]
    fn try_claim(&self) -> bool {
        self.claim.try_hold().map(core::mem::forget).is_some()
    }

    /// # Safety
    /// The caller has the claim, and does not use the worker again.
    #[inline(always)]
    unsafe fn release(&self) {
        // SAFETY: `try_claim` forgot the guard.
        drop(unsafe { self.claim.assume_claimed() });
    }

    /// Claims the worker, unless it is claimed already or holds values outside scopes.
    #[inline(always)]
    fn try_claim_empty(&self) -> bool {
        self.try_claim() && {
            let is_empty = self.age.get().is_none();
            if !is_empty {
                // SAFETY: `try_claim` has just given us the worker's claim.
                unsafe { self.release() };
            }
            is_empty
        }
    }

    /// # Safety
    /// The worker came from `claim_for_scope`, and the scopes within it are closed. The caller uses neither the worker
    /// nor any of its values again.
    #[inline(always)]
    pub(super) unsafe fn end_scope(&self) {
        // SAFETY: the claim is the caller's, and is released once, even if a destructor panics.
        let _claim = Guard::new((), |()| unsafe { self.release() });
        // SAFETY: the caller has given up the values.
        unsafe { self.scopes.outermost().reset() };
    }
}

impl Workers {
    /// Gives `None` if the heap is full. `settle` must follow before the workers are used.
    pub(super) fn new() -> Option<Box<Self>> {
        let empty = || [const { Cell::new(None) }; SEATS];
        let (first, arena) = (OncePointer::new(), Cell::new(NonNull::dangling()));
        try_box(Self {
            seated: empty(),
            last_seated: empty(),
            last_in_scope: empty(),
            first,
            arena,
        })
    }

    /// # Safety
    /// `arena` is from `Registered::as_raw`, and owns these workers.
    pub(super) unsafe fn settle(&self, arena: NonNull<()>) {
        self.arena.set(arena);
    }

    pub(super) fn raw_arena(&self) -> NonNull<()> {
        self.arena.get()
    }

    pub(super) fn arena(&self) -> &RawArena {
        // SAFETY: the arena that `settle` was given owns these workers, so it is alive while they are.
        unsafe { Registered::borrow_raw(self.arena.get()) }
    }

    #[inline(always)]
    fn worker(&self, pointer: Option<NonNull<Worker>>) -> Option<&Worker> {
        // SAFETY: seats and links lead only to our own workers, which stay until we are dropped.
        pointer.map(|worker| unsafe { worker.as_ref() })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Worker> {
        core::iter::successors(self.worker(self.first.get()), |worker| {
            self.worker(worker.next.get())
        })
    }

    /// Claims a worker with `try_claim`, or else adds a new one. The search starts with this thread's entry of `last`,
    /// and leaves the result there.
    #[inline(always)]
    fn claim(&self, last: &Seats, try_claim: fn(&Worker) -> bool) -> Result<&Worker> {
        match self.worker(last[current_seat()].get()) {
            Some(worker) if try_claim(worker) => Ok(worker),
            _ => self.claim_another(last, try_claim),
        }
    }

    #[inline(never)]
    fn claim_another(&self, last: &Seats, try_claim: fn(&Worker) -> bool) -> Result<&Worker> {
        let worker = match self.all().find(|worker| try_claim(worker)) {
            Some(worker) => worker,
            None => self.add_worker()?,
        };
        if let seat @ 1.. = take_a_seat() {
            last[seat].set(Some(worker.into()));
        }
        Ok(worker)
    }

    /// Makes a new worker and appends it to the list. The caller gets its claim.
    fn add_worker(&self) -> Result<&Worker> {
        let (scopes, claim, next) = (Scopes::new(), Lock::new(), OncePointer::new());
        let worker = Worker { scopes, claim, age: Cell::new(None), seat: Cell::new(0), next };
        let Some(worker) = uncharged(|| try_box(worker)) else {
            self.arena().count_refusal();
            return Err(self
                .arena()
                .account
                .error(Cause::OutOfMemory { asked: size_of::<Worker>() }));
        };
        let pointer = NonNull::from(Box::leak(worker));
        // SAFETY: the worker stays where it is until we are dropped, which is when the arena is.
        let worker = unsafe {
            pointer.as_ref().scopes.settle(self.arena.get(), None);
            pointer.as_ref()
        };
        worker.try_claim();
        while !self.all().last().map_or(&self.first, |last| &last.next).set(pointer) {}
        Ok(worker)
    }

    /// Claims a worker that has no values. The worker is the caller's until `Worker::end_scope`.
    #[inline(always)]
    pub(super) fn claim_for_scope(&self) -> Result<&Worker> {
        self.claim(&self.last_in_scope, Worker::try_claim_empty)
    }

    pub(super) fn recall_from_idle(&self, margin: usize) {
        for worker in self.all().filter(|worker| worker.try_claim()) {
            worker.scopes.recall_own(margin);
            // SAFETY: `try_claim` has just given us the worker's claim.
            unsafe { worker.release() };
        }
    }

    /// Ends a frame, and frees the values that have now lived through `frames` of them. If a destructor panics, the
    /// rest still run.
    ///
    /// # Safety
    /// No other call is under way, no scope is open, and none of those values is used again.
    pub(super) unsafe fn end_frame(&self, frames: usize) {
        self.arena().keep_peak();
        // Claim every worker. One that has values is claimed already, unless its thread had no seat for it.
        for worker in self.all() {
            worker.try_claim();
            self.seated[usize::from(worker.seat.take())].set(None);
            worker.age.update(|age| age.map(|age| age + 1));
            if worker.age.get() == Some(1) && frames > 1 {
                worker.scopes.recall_own(0);
            }
        }
        let mut workers = self.all();
        let expire = |worker: &Worker| {
            // A worker whose values stay is kept claimed, so that it gets no values of a later frame.
            if worker.age.get().is_none_or(|age| age >= frames) {
                let _then = Guard::new((), |()| {
                    worker.scopes.earlier_peak.set(0);
                    // SAFETY: the loop above has left every worker claimed, and each is released only once.
                    unsafe { worker.release() };
                });
                if worker.age.take().is_some() {
                    // SAFETY: the caller has given up the values.
                    unsafe { worker.scopes.outermost().reset() };
                }
            }
        };
        Guard::new(&mut workers, |rest| rest.for_each(expire)).by_ref().for_each(expire);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let mut next = self.first.get();
        while let Some(worker) = next {
            // SAFETY: `add_worker` leaked the worker from a box, and nothing uses it after this drop.
            next = unsafe { Box::from_raw(worker.as_ptr()) }.next.get();
        }
    }
}

// SAFETY: a seated worker is its thread's alone, and is taken out of its seat for any call that may run the user's
// code. The worker keeps its values until a frame ends, and ending a frame borrows the arena mutably.
unsafe impl Bumps for Workers {
    #[inline(always)]
    fn quickly<R>(&self, work: impl FnOnce(&Bump) -> Option<R>) -> Option<R> {
        work(self.worker(self.seated[current_seat()].get())?.scopes.outermost())
    }

    #[inline]
    fn slowly<R>(&self, work: impl FnOnce(&Bump) -> Result<R>) -> Result<R> {
        let seat = &self.seated[current_seat()];
        let worker = match self.worker(seat.get()) {
            Some(worker) => {
                seat.set(None);
                worker.seat.set(0);
                worker
            }
            None => self.claim(&self.last_seated, Worker::try_claim)?,
        };
        worker.age.set(Some(0));
        let result = work(worker.scopes.outermost());
        match current_seat() {
            seat @ 1.. if self.seated[seat].get().is_none() => {
                worker.seat.set(seat as u8);
                self.seated[seat].set(Some(worker.into()));
            }
            // SAFETY: we hold the worker's claim, and the worker is in no seat.
            _ => unsafe { worker.release() },
        }
        result
    }
}
