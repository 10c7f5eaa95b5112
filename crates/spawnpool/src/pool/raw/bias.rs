//! Decides which thread, if any, may use a lane of a `SyncPool` without its lock.
//!
//! A lane's bias owner is the thread whose slot has the lane's token. A new token cancels the bias of
//! all that thread's lanes, so moving 100,000 pools costs one system call. Without such a call, or a
//! free slot, a thread simply uses the lock.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys::Hooks;
use crate::sys::os::ProcessFence;
use crate::sys::sync::{BiasedSection, Gauge, Held, ThreadRecords, ThreadSlot};
use crate::sys::thread::{self, PoolThreadHook, ThreadPart};

const SLOT_COUNT: usize = 128;
/// Held by a lane that has no bias owner. A slot's tokens start above it.
const NOBODY: usize = 0;
/// Locked sections in a row that earn the bias. Each loss doubles them, so that the system calls
/// never cost much more than the locking that they save.
const FIRST_STREAK: u16 = 128;
const MAX_DOUBLINGS: u8 = 7;

/// A slot's token is equal to its index, modulo `SLOT_COUNT`.
static SLOTS: [ThreadSlot; SLOT_COUNT] = [const { ThreadSlot::new(NOBODY) }; SLOT_COUNT];

static CLAIMED: ThreadRecords<ThreadSlot> = ThreadRecords::empty();

/// What the pools keep for each thread.
pub(crate) struct PoolThread {
    /// For `lane_choice`.
    pub(super) lane: Cell<usize>,
    slot: Cell<Option<&'static ThreadSlot>>,
    /// A thread asks for a slot once. It has none after that if all were taken.
    has_asked: Cell<bool>,
}

impl PoolThreadHook for Hooks {
    type Part = PoolThread;
}

impl ThreadPart for PoolThread {
    const UNUSED: Self =
        Self { lane: Cell::new(0), slot: Cell::new(None), has_asked: Cell::new(false) };

    fn end(&self) {
        self.lane.set(0);
        self.has_asked.set(false);
        self.slot.take().inspect(|slot| slot.unclaim());
    }
}

/// What a fast path needs of the calling thread, read at once. It is good until the user's code next runs.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    /// The offset of its lane in bytes. A class takes it modulo the length of its table.
    pub(super) lane: usize,
    slot: Option<&'static ThreadSlot>,
}

impl Caller {
    pub(super) const NOBODY: Self = Self { lane: 0, slot: None };

    #[inline(always)]
    pub(super) fn get() -> Self {
        thread::peek(|state| Self { lane: state.pools.lane.get(), slot: state.pools.slot.get() })
    }
}

fn own_slot() -> Option<&'static ThreadSlot> {
    Caller::get().slot
}

#[cold]
fn claim_slot() -> Option<&'static ThreadSlot> {
    static USED: AtomicUsize = AtomicUsize::new(0);

    let own = &thread::lasting()?.pools;
    if own.has_asked.replace(true) || ProcessFence::get().is_none() {
        return None;
    }
    own.slot.set(CLAIMED.claim(|| {
        let index = USED
            .fetch_update(Relaxed, Relaxed, |used| (used < SLOT_COUNT).then_some(used + 1))
            .ok()?;
        SLOTS[index].token.set(SLOT_COUNT + index);
        Some(&SLOTS[index])
    }));
    own.slot.get()
}

pub(super) type Section = BiasedSection<'static>;

pub(super) struct Bias {
    token: Gauge,
    // The rest belongs to the holder of the lane's lock.
    streak: Cell<u16>,
    last_slot: Cell<u8>,
    doublings: Cell<u8>,
}

impl Bias {
    /// The first call is slow, and is better made with a pool than in the middle of a frame.
    pub(super) fn prepare() {
        ProcessFence::get();
    }

    pub(super) fn new() -> Self {
        let token = Gauge::new(NOBODY);
        Self { token, streak: Cell::new(0), last_slot: Cell::new(0), doublings: Cell::new(0) }
    }

    #[inline(always)]
    pub(super) fn enter(&self, caller: Caller) -> Option<Section> {
        caller.slot?.enter(&self.token)
    }

    /// Shuts out whichever other thread owns the bias, and gives it to this one if it has earned that.
    #[inline]
    pub(super) fn take_over(&self, _held: &Held<'_>) {
        let own = own_slot().or_else(claim_slot).map(|slot| slot.token.get());
        let owner = self.token.get();
        if owner != NOBODY {
            match own {
                // The token changed on account of another lane.
                Some(own) if own % SLOT_COUNT == owner % SLOT_COUNT => return self.bias_to(own),
                _ => self.revoke(owner),
            }
        }
        let Some(own) = own else { return self.streak.set(0) };
        let slot = (own % SLOT_COUNT) as u8;
        let streak = if self.last_slot.replace(slot) == slot { self.streak.get() } else { 0 };
        if streak < FIRST_STREAK << self.doublings.get() {
            self.streak.set(streak + 1);
        } else {
            self.bias_to(own);
        }
    }

    /// Shuts out whichever other thread owns the bias.
    #[inline]
    pub(super) fn cancel(&self, _held: &Held<'_>) {
        let owner = self.token.get();
        let is_own = |slot: &ThreadSlot| slot.token.get() % SLOT_COUNT == owner % SLOT_COUNT;
        if owner != NOBODY && !own_slot().is_some_and(is_own) {
            self.revoke(owner);
        }
    }

    fn bias_to(&self, token: usize) {
        // The last token of a slot could not be replaced, so it is never handed out.
        let has_successor = token.checked_add(SLOT_COUNT).is_some();
        self.token.set(if has_successor { token } else { NOBODY });
    }

    #[cold]
    fn revoke(&self, token: usize) {
        let slot = &SLOTS[token % SLOT_COUNT];
        // No slot is allocated without a fence.
        let revoke = |fence: ProcessFence| {
            slot.revoke(token, token + SLOT_COUNT, || fence.fence_all_threads())
        };
        if ProcessFence::get().is_some_and(revoke) {
            self.doublings.set((self.doublings.get() + 1).min(MAX_DOUBLINGS));
        }
        self.token.set(NOBODY);
        self.streak.set(0);
    }
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_lone_thread_earns_the_bias_and_each_loss_doubles_its_price() {
    let (lock, bias) = (crate::sys::sync::Lock::new(), Bias::new());
    let price = || {
        let sections = (0..100_000).take_while(|_| bias.enter(Caller::get()).is_none());
        sections.map(|_| bias.take_over(&lock.hold())).count()
    };
    if ProcessFence::get().is_none() {
        return assert_eq!(price(), 100_000);
    }
    for doublings in [0, 1, 2, 3, 4, 5, 6, 7, 7] {
        assert_eq!(price(), (128 << doublings) + 1);
        bias.revoke(bias.token.get());
    }
    let other = Bias::new();
    (0..200).for_each(|_| other.take_over(&lock.hold()));
    price();
    other.revoke(other.token.get());
    assert_eq!(price(), 1, "a bias that was lost with another lane's comes straight back");
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_thread_that_has_given_up_its_slot_does_not_use_it() {
    claim_slot();
    thread::with(|state| state.pools.end());
    assert!(own_slot().is_none());
}
