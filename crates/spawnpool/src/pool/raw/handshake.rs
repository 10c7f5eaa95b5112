//! Lets one thread use a cache of a `SyncPool` with no lock, and lets any other take that right away.
//!
//! The protocol is the heap's handshake, on the thread's `pool_alerts`. A cache with no owner is used under its pool's
//! lock. Where the system has no fence for all threads, an owner is *eager*: its fast path declines, and the slow one
//! begins with a fence of its own.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;

use super::lock_policy::Inside;
use crate::sys::sync::{AtomicRef, FastSection, Lock, full_fence};
use crate::sys::thread::{self, ThreadState};
use crate::sys::{os, relax};

/// How many slow calls in a row make a thread the owner. The number doubles each time that an owner loses the cache, so
/// that the fences never cost much more than the locking that they save.
const FIRST_STREAK: u16 = 128;
const MAX_DOUBLINGS: u8 = 4;

/// Held while an owner is asked to let go and is fenced. A thread that has been asked is not asked or fenced again, so
/// that moving 100,000 pools costs one system call, and this lock makes sure that the earlier fence has finished. The
/// lock is taken only under a pool's lock, which `fork` waits for.
static ASKING: Lock = Lock::new();

/// The most caches that a class has.
const MAX_CACHES: usize = 64;
/// The distance in bytes from one cache of a table to the next.
pub(super) const CACHE_BYTES: usize = 128;

pub(super) type Section = FastSection<'static>;

/// The calling thread's state. A `Caller` is valid only until the user's code next runs, since a fiber may change
/// threads there.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a>(&'a ThreadState);

impl Caller<'_> {
    /// Runs `work` with the calling thread, for the fast paths. The thread may have no state of its own yet.
    #[inline(always)]
    pub(super) fn with<R>(work: impl FnOnce(Caller<'_>) -> R) -> R {
        thread::peek(
            #[inline(always)]
            |state| work(Caller(state)),
        )
    }

    /// Gives the thread its state. That may allocate, so it must come before the pool's lock is taken.
    #[inline]
    pub(super) fn prepare() {
        thread::lasting();
    }

    /// Returns the byte offset of the thread's cache, which a class takes modulo the size of its table.
    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0.pool_cache.get()
    }

    /// Chooses another cache for this thread. All threads start with the same one, and move on when they contend.
    pub(super) fn move_on(self) {
        use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        static NEXT: AtomicUsize = AtomicUsize::new(CACHE_BYTES);
        if !self.0.is_temporary {
            self.0.pool_cache.set(NEXT.fetch_add(CACHE_BYTES, Relaxed));
        }
    }
}

/// Returns the most caches for a class: twice the processors, so that a thread soon finds a cache of its own, rounded
/// up to a power of two.
pub(super) fn most_caches() -> usize {
    (2 * os::processor_count().min(MAX_CACHES / 2)).next_power_of_two()
}

/// Which thread, if any, may use a cache with no lock. Only the holder of the pool's lock may use the `Cell` fields.
pub(super) struct Ownership {
    owner: AtomicRef<ThreadState>,
    /// Identifies the thread that made the last slow calls, by some bits of its state's address. `streak` is how many
    /// it has made in a row.
    last_user: Cell<u32>,
    streak: Cell<u16>,
    doublings: Cell<u8>,
}

impl Ownership {
    pub(super) fn new() -> Self {
        let (last_user, streak, doublings) = Default::default();
        Self { owner: AtomicRef::new(), last_user, streak, doublings }
    }

    #[inline(always)]
    pub(super) fn is_callers(&self, caller: Caller<'_>) -> bool {
        self.owner.is(caller.0)
    }

    /// Enters the cache if the caller owns it. The cache is then the caller's alone until the section is dropped.
    #[inline(always)]
    pub(super) fn try_enter(&self, caller: Caller<'_>) -> Option<Section> {
        // SAFETY: a state lasts for the rest of the call in which its thread has found it.
        let section = unsafe { &*ptr::from_ref(&caller.0.pool_alerts) }.try_enter()?;
        self.is_callers(caller).then_some(section)
    }

    /// Does what `try_enter` does, for an eager owner.
    #[inline]
    pub(super) fn try_enter_eagerly(&self, caller: Caller<'_>) -> Option<Section> {
        // SAFETY: a state lasts for the rest of the call in which its thread has found it.
        let section = unsafe { &*ptr::from_ref(&caller.0.pool_alerts) }.enter_if_eager()?;
        self.is_callers(caller).then_some(section)
    }

    /// Takes the cache from any other thread for a slow call, and makes the caller its owner after enough such calls in
    /// a row. Returns whether the caller has contended with another thread, and so should move to another cache.
    #[inline]
    pub(super) fn take_over(&self, caller: Caller<'_>, inside: Inside<'_>) -> bool {
        if caller.0.is_temporary {
            self.exclude_others(inside);
            return false;
        }
        // This acknowledges any request to let go that the thread has had on account of another cache.
        drop(caller.0.pool_alerts.enter());
        let address = (ptr::from_ref(caller.0).addr() / align_of::<ThreadState>()) as u32 | 1;
        let last_user = self.last_user.replace(address);
        let was_fenced = self.exclude_others(inside);
        if last_user != address {
            self.doublings.set((self.doublings.get() + u8::from(was_fenced)).min(MAX_DOUBLINGS));
            self.streak.set(0);
            return last_user != 0 && inside.has_waited;
        }
        if self.streak.get() < FIRST_STREAK << self.doublings.get() {
            self.streak.update(|streak| streak + 1);
        } else if self.owner.get().is_none() {
            if !os::can_fence_other_threads() {
                caller.0.pool_alerts.set_eager(true);
            }
            self.owner.set(thread::lasting());
        }
        false
    }

    /// Leaves the cache to the holder of the pool's lock. An owner gets it back with its next slow call. Returns
    /// whether that took a fence.
    #[inline]
    pub(super) fn exclude_others(&self, _inside: Inside<'_>) -> bool {
        let other =
            self.owner.get().filter(|&owner| !Caller::with(|caller| ptr::eq(owner, caller.0)));
        other.is_some_and(|owner| self.revoke(owner))
    }

    /// Leaves the cache with no owner, not even the caller.
    pub(super) fn give_up(&self, inside: Inside<'_>) {
        self.exclude_others(inside);
        self.owner.set(None);
    }

    #[cold]
    fn revoke(&self, owner: &ThreadState) -> bool {
        self.owner.set(None);
        let asking = ASKING.hold();
        let is_eager = owner.pool_alerts.is_eager();
        let needs_fence = is_eager || owner.pool_alerts.ask();
        if needs_fence && !is_eager {
            os::fence_other_threads();
        }
        full_fence();
        drop(asking);
        (0..u32::MAX).take_while(|_| owner.pool_alerts.is_busy()).for_each(relax);
        needs_fence
    }
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_lone_thread_becomes_the_owner_and_each_loss_doubles_the_price() {
    use super::lock_policy::{PoolLock, Shared};
    struct Cache(Ownership, PoolLock<Shared>);
    // SAFETY: the threads below take turns.
    unsafe impl Sync for Cache {}
    let cache = &Cache(Ownership::new(), PoolLock::new());
    let slow_call = move || {
        Caller::prepare();
        cache.1.enter(|inside| Caller::with(|caller| cache.0.take_over(caller, inside)))
    };
    let is_slow = |_: &u32| Caller::with(|caller| cache.0.try_enter(caller).is_none());
    let price = || (0..100_000).take_while(is_slow).inspect(|_| _ = slow_call()).count();
    if !os::can_fence_other_threads() {
        return assert_eq!(price(), 100_000, "an eager owner has no fast path");
    }
    for doublings in [0, 1, 2, 3, 4, 4] {
        assert_eq!(price(), (128 << doublings) + 2);
        assert!(
            !std::thread::scope(|threads| threads.spawn(slow_call).join().unwrap()),
            "they have only taken turns"
        );
    }
    price();
    let exclude = move || cache.1.enter(|inside| cache.0.exclude_others(inside));
    assert!(std::thread::scope(|threads| threads.spawn(exclude).join().unwrap()));
    assert_eq!(price(), 1, "a cache that was only closed comes straight back");
}
