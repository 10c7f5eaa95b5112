//! Gives each thread a cache for as long as it lives.
//!
//! A key's destructor empties the cache. A thread that first allocates in its very last destructor
//! gets no such call, so each state also has a robust mutex that its thread holds: the kernel marks
//! that when the thread dies, and the next new thread takes the state over.

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use spawnpool::__private::{
    Chained, HAS_CHECKS, MallocTracker, ThreadCache, ThreadRecord, ThreadRecords, disown,
    is_recording,
};

use crate::{glibc, history, recording, tls};

#[repr(C)]
pub(crate) struct ThreadState {
    pub(crate) cache: ThreadCache,
    tracker: MallocTracker,
    is_tracking: Cell<bool>,
    /// What the C library allocates now is for us, and not the game's.
    is_at_own_work: Cell<bool>,
    claim: UnsafeCell<libc::pthread_mutex_t>,
    rest: ThreadRecords<ThreadState>,
}

impl Chained for ThreadState {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl ThreadRecord for ThreadState {
    fn try_claim(&self) -> bool {
        // SAFETY: its mutex is initialised, and it is ours if its holder has died.
        unsafe {
            match libc::pthread_mutex_trylock(self.claim.get()) {
                libc::EOWNERDEAD => {
                    libc::pthread_mutex_consistent(self.claim.get());
                    self.empty();
                    true
                }
                status => status == 0,
            }
        }
    }
}

// SAFETY: a listed state is used by the holder of its mutex alone. The two below are only read: their
// caches are closed, and `with_state` hands one out only when it needs no tracker.
unsafe impl Sync for ThreadState {}

pub(crate) static NOT_STARTED: ThreadState = ThreadState::closed();
static HAS_ENDED: ThreadState = ThreadState::closed();
/// States are never freed.
static STATES: ThreadRecords<ThreadState> = ThreadRecords::empty();

/// For the slow paths. It keeps `errno`.
#[inline]
pub(crate) fn with_state<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    glibc::keeping_errno(|| {
        recording::before_call();
        match own_state().or_else(claim_state) {
            Some(state) => {
                if recording::is_unrecorded() {
                    tls::set_quick_cache(&state.cache);
                }
                work(state)
            }
            None if recording::is_unrecorded() && !HAS_CHECKS => work(&HAS_ENDED),
            None => with_temporary_state(work),
        }
    })
}

/// Leaves what `work` allocates out of the profile and the list of leaks.
pub(crate) fn uncounted<R>(work: impl FnOnce() -> R) -> R {
    glibc::keeping_errno(|| match own_state().or_else(claim_state) {
        Some(state) => state.at_own_work(work),
        None => work(),
    })
}

#[inline(always)]
fn own_state() -> Option<&'static ThreadState> {
    Some(tls::get()).filter(|&state| !ptr::eq(state, &NOT_STARTED) && !ptr::eq(state, &HAS_ENDED))
}

#[cold]
#[inline(never)]
fn with_temporary_state<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    let state = const { ThreadState::closed() };
    let result = work(&state);
    state.empty();
    result
}

#[cold]
fn claim_state() -> Option<&'static ThreadState> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

    unsafe extern "C" fn leave(_: *mut c_void) {
        if let Some(state) = own_state() {
            tls::set(&HAS_ENDED);
            tls::set_quick_cache(&HAS_ENDED.cache);
            state.empty();
            // SAFETY: it is initialised. After a `fork` this fails, and the state stays out of use.
            unsafe { libc::pthread_mutex_unlock(state.claim.get()) };
        }
    }

    if !ptr::eq(tls::get(), &NOT_STARTED) {
        return None;
    }
    let state = STATES.claim(ThreadState::leak)?;
    // First, since the calls below may allocate.
    tls::set(state);
    state.cache.open();
    // SAFETY: the pointer is to our own variable, and the key is used only if it was made.
    state.at_own_work(|| unsafe {
        let mut key = 0;
        let make = || (libc::pthread_key_create(&mut key, Some(leave)) == 0).then_some(key);
        KEY.get_or_init(make)
            .inspect(|&key| _ = libc::pthread_setspecific(key, ptr::from_ref(state).cast()));
    });
    Some(state)
}

impl ThreadState {
    const fn closed() -> Self {
        Self {
            cache: ThreadCache::closed(),
            tracker: MallocTracker::closed(),
            is_tracking: Cell::new(false),
            is_at_own_work: Cell::new(false),
            claim: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            rest: ThreadRecords::empty(),
        }
    }

    /// A new one that is never freed.
    fn leak() -> Option<&'static Self> {
        // SAFETY: the memory is fresh and never freed, and the mutex is initialised where it stays.
        let state = unsafe {
            let memory = NonNull::new(std::alloc::alloc(Layout::new::<Self>()))?.cast::<Self>();
            memory.write(const { Self::closed() });
            let (mutex, mut kind) = (memory.as_ref().claim.get(), MaybeUninit::uninit());
            libc::pthread_mutexattr_init(kind.as_mut_ptr());
            libc::pthread_mutexattr_setrobust(kind.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, kind.as_ptr());
            memory.as_ref()
        };
        Some(state)
    }

    fn empty(&self) {
        self.cache.close();
        self.is_tracking.set(false);
        self.tracker.close();
    }

    fn at_own_work<R>(&self, work: impl FnOnce() -> R) -> R {
        let before = self.is_at_own_work.replace(true);
        let result = work();
        self.is_at_own_work.set(before);
        result
    }

    /// `None` unless the run is being recorded.
    #[inline(always)]
    fn tracker(&self) -> Option<&MallocTracker> {
        if !is_recording() {
            return None;
        } else if !self.is_tracking.replace(true) {
            // It may allocate, which a thread that has ended would do on yet another state.
            let own = tls::get();
            // SAFETY: the state outlives this call, after which the thread no longer points to it.
            tls::set(unsafe { &*ptr::from_ref(self) });
            self.at_own_work(|| self.tracker.open());
            tls::set(own);
        }
        Some(&self.tracker)
    }

    /// For taking a stack, which needs no recording.
    pub(crate) fn any_tracker(&self) -> &MallocTracker {
        &self.tracker
    }

    /// For the fast paths of a recorded run.
    #[inline(always)]
    pub(crate) fn open_tracker(&self) -> Option<&MallocTracker> {
        (!HAS_CHECKS
            && self.is_tracking.get()
            && !self.is_at_own_work.get()
            && recording::is_steady())
        .then_some(&self.tracker)
    }

    /// Tells the recorder and the checks' history.
    ///
    /// # Safety
    /// As for `MallocTracker::allocated`, but checks may be on.
    #[inline(always)]
    pub(crate) unsafe fn note_allocated(
        &self,
        memory: NonNull<u8>,
        asked: Layout,
        is_resized: bool,
    ) {
        if self.is_at_own_work.get() {
            // SAFETY: the block is the caller's, from a cache.
            unsafe { disown(memory) };
        } else if HAS_CHECKS {
            let count = |tracker: &MallocTracker| {
                tracker.count(memory.addr().get(), asked, asked.size(), is_resized)
            };
            history::note_allocated(&self.tracker, memory, self.tracker().map_or(0, count));
        } else if let Some(tracker) = self.tracker() {
            // SAFETY: the two contracts are the same, and checks are off.
            unsafe { tracker.allocated(memory, asked, is_resized) };
        }
    }

    /// # Safety
    /// As for `MallocTracker::freeing`, but checks may be on.
    #[inline(always)]
    pub(crate) unsafe fn note_freeing(&self, memory: NonNull<u8>, bytes: usize) {
        if HAS_CHECKS {
            let tag = history::note_freed(&self.tracker, memory);
            self.tracker().inspect(|tracker| tracker.count_free(memory.addr().get(), bytes, tag));
        } else if let Some(tracker) = self.tracker() {
            // SAFETY: the two contracts are the same, and checks are off.
            unsafe { tracker.freeing(memory, bytes) };
        }
    }
}
