//! Lets one thread use a cache of a `SyncPool` with no lock, and lets any other take that right away.
//!
//! It is the heap's handshake, on the thread's `pool_alerts`. A cache with no owner is used under its pool's lock.
//! Where the system has no fence for all threads, an owner is *eager*: its fast path declines, and the slow one
//! begins with a fence of its own.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;

use super::lock_policy::Inside;
use crate::sys::sync::{AtomicRef, FastSection, Lock, full_fence};
use crate::sys::thread::{self, ThreadState};
use crate::sys::{os, relax};

/// Slow calls in a row that make a thread the owner. Each loss doubles them, so that the fences
/// never cost much more than the locking that they save.
const FIRST_STREAK: u16 = 128;
const MAX_DOUBLINGS: u8 = 4;

/// A thread that has been asked is not asked or fenced again, so that moving 100,000 pools costs one system call.
/// This makes sure that the fence has finished. It is taken only under a pool's lock, which `fork` waits for.
static ASKING: Lock = Lock::new();

/// The most caches that a class has.
const MAX_CACHES: usize = 64;
/// From one cache of a table to the next.
pub(super) const CACHE_BYTES: usize = 128;

pub(super) type Section = FastSection<'static>;

/// The calling thread. It is good until the user's code next runs.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a>(&'a ThreadState);

impl Caller<'_> {
    /// For the fast paths. Its thread may have no state yet.
    #[inline(always)]
    pub(super) fn with<R>(work: impl FnOnce(Caller<'_>) -> R) -> R {
        thread::peek(
            #[inline(always)]
            |state| work(Caller(state)),
        )
    }

    /// Starts the thread's state, which may allocate. So it comes before the pool's lock.
    #[inline]
    pub(super) fn prepare() {
        thread::lasting();
    }

    /// That of its cache in bytes, which a class takes modulo the length of its table.
    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0.pool_cache.get()
    }

    /// All threads start with the same cache, and one that meets another moves on.
    pub(super) fn move_on(self) {
        use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        static NEXT: AtomicUsize = AtomicUsize::new(CACHE_BYTES);
        if !self.0.is_temporary {
            self.0.pool_cache.set(NEXT.fetch_add(CACHE_BYTES, Relaxed));
        }
    }
}

/// A power of two. Twice the processors, so that a thread soon finds a cache of its own.
pub(super) fn most_caches() -> usize {
    (2 * os::processor_count().min(MAX_CACHES / 2)).next_power_of_two()
}

/// The cells belong to the holder of the pool's lock.
pub(super) struct Ownership {
    owner: AtomicRef<ThreadState>,
    /// Some bits of the address of the state whose thread made the last slow calls, and how many in a row.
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

    /// The cache is the caller's alone until the section is dropped.
    #[inline(always)]
    pub(super) fn try_enter(&self, caller: Caller<'_>) -> Option<Section> {
        // SAFETY: a state lasts for the rest of the call in which its thread has found it.
        let section = unsafe { &*ptr::from_ref(&caller.0.pool_alerts) }.try_enter()?;
        self.is_callers(caller).then_some(section)
    }

    /// The same for an eager owner.
    #[inline]
    pub(super) fn try_enter_eagerly(&self, caller: Caller<'_>) -> Option<Section> {
        // SAFETY: as above.
        let section = unsafe { &*ptr::from_ref(&caller.0.pool_alerts) }.enter_if_eager()?;
        self.is_callers(caller).then_some(section)
    }

    /// For a slow call of the caller's own: takes the cache from any other thread, and makes the caller its owner
    /// if it has earned that. Returns whether it has met another thread here, so that they should part.
    #[inline]
    pub(super) fn take_over(&self, caller: Caller<'_>, inside: Inside<'_>) -> bool {
        if caller.0.is_temporary {
            self.exclude_others(inside);
            return false;
        }
        // It may have been asked on account of another cache.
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

    /// Not even the caller stays its owner.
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
