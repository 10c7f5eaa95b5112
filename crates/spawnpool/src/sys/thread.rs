//! The one state of each thread, for the library, the C library and the `malloc` replacement.
//!
//! Each layer has a part in a [`ThreadState`], and the thread has only a pointer to that. Two things follow
//! from engines and systems:
//!
//! - A fiber can change threads during any call that we do not control, while a compiler keeps a
//!   thread-local's address in a register across calls. So inlined code reads the pointer anew at each use,
//!   in assembly, and no state is held across a call of the user's code.
//! - Some systems free a thread's thread-locals before they report that it ends. So the state is elsewhere,
//!   and stays in the registry when its thread has gone. The next new thread takes it over.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicIsize, AtomicU8, Ordering::Relaxed};

use super::sync::{Alerts, Chained, Gauge, Lock, PublishedWord, ThreadRecords, signal_fence};
use super::{BUILT_IN, Hooks, NOBODY, lasting_memory, os};

/// Installed by `internal`.
pub(crate) trait ThreadHook {
    /// What the layers above keep for each thread.
    type Parts: 'static;

    /// The fast paths must find nothing to use in these, and so write nothing.
    const UNUSED: Self::Parts;

    /// Gives up all that the parts hold, and leaves them fit for another thread.
    fn end(parts: &Self::Parts);
}

/// All that we keep for one thread.
#[repr(C)]
pub struct ThreadState {
    pub(crate) parts: <Hooks as ThreadHook>::Parts,
    /// The number of the budget that the tracked heap charges.
    pub(crate) scope: PublishedWord,
    /// The allocations so far inside `assert_no_alloc`.
    pub(crate) forbidden: Cell<Option<u32>>,
    /// The handshake for its caches in all `SyncPool`s.
    pub(crate) pool_alerts: Alerts,
    /// Which of a class's caches it uses, as an offset in bytes.
    pub(crate) pool_cache: Cell<usize>,
    /// Its place in every `SyncArena`, which no other state has, or 0.
    seat: Cell<u8>,
    /// It is on the stack for one call, since the thread has ended or there was no memory.
    pub(crate) is_temporary: bool,
    /// Kept locked by the thread whose `os::thread_id` follows.
    claim: Lock,
    thread: Gauge,
    rest: ThreadRecords<Self>,
}

// SAFETY: the cells of a registered state belong to the holder of its claim, and other threads use only its
// atomics. All threads share the two states below, but only `peek` and `try_peek` hand those out, and their
// callers write nothing but atomics there.
unsafe impl Sync for ThreadState {}

/// What a thread points to before its first call.
pub static NOT_STARTED: ThreadState = ThreadState::new(true);
static HAS_ENDED: ThreadState = ThreadState::new(true);
static REGISTRY: ThreadRecords<ThreadState> = ThreadRecords::empty();

/// A thread's own words. They start as two pointers to `NOT_STARTED`, and zeroes.
#[repr(C)]
pub struct ThreadLocals {
    /// For the fast paths of the `malloc` replacement: the state once no call has to be recorded, so that they
    /// need not ask.
    unrecorded: Cell<*const ThreadState>,
    state: Cell<*const ThreadState>,
    /// How many `Locking`s it has.
    locking: Cell<u32>,
    /// For a thread that has ended, and has a new state for each call: its scope, and one more than the count
    /// in `forbidden`.
    kept: Cell<[u32; 2]>,
}

std::thread_local! {
    static LOCALS: ThreadLocals = const {
        let (unrecorded, state) = (Cell::new(&raw const NOT_STARTED), Cell::new(&raw const NOT_STARTED));
        ThreadLocals { unrecorded, state, locking: Cell::new(0), kept: Cell::new([0; 2]) }
    };
}

const POINTER_AT: usize = core::mem::offset_of!(ThreadLocals, state);

/// From the thread pointer to the state's pointer, if that is known to be the same on all threads. Otherwise 0.
static OFFSET: AtomicIsize = AtomicIsize::new(0);

/// Shows `work` the words of whichever thread is calling now.
#[inline(never)]
fn with_locals<R>(work: impl FnOnce(&ThreadLocals) -> R) -> R {
    // It keeps the compiler from merging two calls.
    signal_fence();
    match os::thread_local_at(OFFSET.load(Relaxed)) {
        // SAFETY: every thread has the pointer at this offset, and the other words around it.
        Some(pointer) => work(unsafe { pointer.byte_sub(POINTER_AT).cast().as_ref() }),
        None => LOCALS.with(work),
    }
}

#[inline(always)]
fn read_inline() -> Option<*const ThreadState> {
    if !os::HAS_THREAD_POINTER {
        return Some(read_by_call());
    }
    let offset = OFFSET.load(Relaxed);
    #[allow(unused_unsafe, reason = "it reads nothing where there is no thread pointer")]
    // SAFETY: every thread has the pointer at this offset.
    (offset != 0)
        .then(|| unsafe { os::read_thread_word(offset) })?
        .map(|word| word.as_ptr().cast_const().cast())
}

/// It is `extern "C"` so that callers know that it cannot unwind.
#[inline(never)]
extern "C" fn read_by_call() -> *const ThreadState {
    // SAFETY: the word is this thread's own. A volatile read keeps two calls from being merged.
    LOCALS.with(|locals| unsafe { locals.state.as_ptr().read_volatile() })
}

#[inline(always)]
fn read() -> *const ThreadState {
    read_inline().unwrap_or_else(|| {
        super::unlikely();
        read_by_call()
    })
}

fn point_to(state: *const ThreadState) {
    with_locals(|locals| {
        locals.unrecorded.set(&NOT_STARTED);
        locals.state.set(state);
        ptr::from_ref(locals).expose_provenance();
        if let Some(offset) =
            os::expose_thread_word(locals.state.as_ptr().cast(), OFFSET.load(Relaxed))
        {
            OFFSET.store(offset, Relaxed);
        }
    });
}

/// For a constructor. It lets a library that was loaded with the program find the state without a call.
#[cfg(feature = "__unsized")]
pub fn speed_up_thread_locals() {
    if let Some(offset) = LOCALS.with(|locals| {
        os::early_library_offset(ptr::from_ref(locals).expose_provenance() + POINTER_AT)
    }) {
        OFFSET.store(offset, Relaxed);
    }
}

/// For the `malloc` replacement, in which a `thread_local!` could call `malloc`.
///
/// # Safety
/// Every thread has `ThreadLocals` at this offset from its thread pointer, and none has used ours.
#[cfg(all(feature = "__unsized", feature = "sites"))]
#[inline]
pub unsafe fn use_thread_locals_at(offset: isize) {
    let offset = offset + POINTER_AT.cast_signed();
    if OFFSET.load(Relaxed) != offset {
        OFFSET.store(offset, Relaxed);
    }
}

/// Gives the calling thread's state to the fast paths of the `malloc` replacement.
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub fn note_unrecorded() {
    lasting().inspect(|&state| with_locals(|locals| locals.unrecorded.set(state)));
}

impl Chained for ThreadState {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl ThreadState {
    const fn new(is_temporary: bool) -> Self {
        Self {
            parts: Hooks::UNUSED,
            scope: PublishedWord::new(BUILT_IN),
            forbidden: Cell::new(None),
            pool_alerts: Alerts::new(),
            pool_cache: Cell::new(0),
            seat: Cell::new(0),
            is_temporary,
            claim: Lock::new(),
            thread: Gauge::new(0),
            rest: ThreadRecords::empty(),
        }
    }

    #[inline(always)]
    pub(crate) fn seat(&self) -> u8 {
        self.seat.get()
    }

    /// For a state that lasts, which keeps the seat for its later threads too. It is 0 once all have been taken.
    pub(crate) fn take_a_seat(&self) -> u8 {
        static LAST: AtomicU8 = AtomicU8::new(0);
        if self.seat() == 0
            && let Ok(last) = LAST.fetch_update(Relaxed, Relaxed, |last| last.checked_add(1))
        {
            self.seat.set(last + 1);
        }
        self.seat()
    }

    fn try_claim(&self) -> bool {
        self.claim.try_hold().map(|held| held.keep_locked()).is_some()
    }

    /// A new one, claimed and registered. Its memory is straight from the OS, since `malloc` may be ourselves.
    fn register() -> Option<&'static Self> {
        let memory = lasting_memory::map(size_of::<Self>())?.cast::<Self>();
        // SAFETY: the memory is fresh, and stays for as long as our code does.
        let state = unsafe {
            memory.write(const { Self::new(false) });
            memory.as_ref()
        };
        state.try_claim();
        REGISTRY.add(state);
        Some(state)
    }

    fn begin(&self) {
        let [scope, forbidden] = with_locals(|locals| locals.kept.get());
        self.scope.set(scope.max(BUILT_IN));
        self.forbidden.set(forbidden.checked_sub(1));
        point_to(self);
    }

    fn end(&self) {
        let forbidden = self.forbidden.get().map_or(0, |count| count.saturating_add(1));
        with_locals(|locals| locals.kept.set([self.scope.get(), forbidden]));
        self.scope.set(BUILT_IN);
        point_to(&HAS_ENDED);
        Hooks::end(&self.parts);
    }
}

/// Every state, whether or not a thread has it now.
pub(crate) fn registry() -> impl Iterator<Item = &'static ThreadState> {
    REGISTRY.iter()
}

/// For the fast paths. A thread with no state gets a shared one whose parts are unused.
#[inline(always)]
pub(crate) fn peek<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    // SAFETY: the pointer always leads to a state, and a temporary one outlasts the calls within it.
    work(unsafe { &*read() })
}

/// `peek` for code that must call nothing. It declines where finding the state takes a call, as in a plugin on
/// Linux, so the next thing to try is `peek`.
#[inline(always)]
pub(crate) fn try_peek<R>(work: impl FnOnce(&ThreadState) -> Option<R>) -> Option<R> {
    // SAFETY: as in `peek`.
    work(unsafe { &*read_inline()? })
}

/// The thread's own state, if it has one that lasts or can get one.
#[inline(always)]
pub(crate) fn lasting() -> Option<&'static ThreadState> {
    let state = read();
    // SAFETY: the pointer always leads to a state, and only a temporary one is ever freed.
    if let state @ ThreadState { is_temporary: false, .. } = unsafe { &*state } {
        return Some(state);
    }
    ptr::eq(state, &NOT_STARTED).then(start)?
}

/// Runs `work` on a state that is this thread's alone.
#[inline(always)]
pub(crate) fn with<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    match lasting() {
        Some(state) => work(state),
        None => with_temporary(work),
    }
}

#[cold]
#[inline(never)]
fn with_temporary<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    let before = read();
    if ptr::eq(before, &HAS_ENDED) || ptr::eq(before, &NOT_STARTED) {
        return with_new_temporary(before, work);
    }
    // SAFETY: it is the temporary state of a call further up this stack.
    work(unsafe { &*before })
}

/// It is apart so that a nested call does not need the stack for another state.
#[inline(never)]
fn with_new_temporary<R>(before: *const ThreadState, work: impl FnOnce(&ThreadState) -> R) -> R {
    struct Temporary<'a>(&'a ThreadState, *const ThreadState);

    impl Drop for Temporary<'_> {
        fn drop(&mut self) {
            self.0.end();
            point_to(self.1);
        }
    }

    let state = const { ThreadState::new(true) };
    let _temporary = Temporary(&state, before);
    state.begin();
    work(&state)
}

#[cold]
fn start() -> Option<&'static ThreadState> {
    // A state that has this thread's id is either its own, whose pointer the system has freed ahead of the exit
    // call, or that of a dead thread, which first called us too late to get such a call.
    let thread = os::thread_id();
    let own = registry().find(|state| thread != 0 && state.thread.get() == thread);
    let mut is_new = false;
    let state = match own {
        Some(state) => state,
        None => {
            let unclaimed = registry().find(|state| state.try_claim());
            is_new = unclaimed.is_none();
            unclaimed.or_else(ThreadState::register).inspect(|state| state.begin())?
        }
    };
    point_to(state);
    state.thread.set(thread);

    // These calls may allocate, and not for the game.
    let scope = state.scope.get();
    state.scope.set(NOBODY);
    if is_new && read_inline().is_none() {
        os::prepare_for_unload();
    }
    let argument = NonNull::from(state).cast();
    // SAFETY: `finish` takes a state that the thread has claimed.
    let will_finish = unsafe { os::call_at_thread_exit(finish, argument) };
    state.scope.set(scope);
    if !will_finish {
        // SAFETY: the thread has claimed it.
        unsafe { finish(argument) };
    }
    will_finish.then_some(state)
}

/// # Safety
/// `state` is the one that the calling thread has claimed.
unsafe fn finish(state: NonNull<()>) {
    // SAFETY: a registered state stays for as long as our code does.
    let state = unsafe { state.cast::<ThreadState>().as_ref() };
    state.end();
    state.thread.set(0);
    drop(state.claim.resume());
}

/// In the child of a `fork`. The others' states stay claimed, since their threads may have been changing them.
pub(super) fn forget_other_threads() {
    for state in registry().filter(|&state| !ptr::eq(state, read())) {
        state.thread.set(0);
        state.scope.set(BUILT_IN);
        state.pool_alerts.forget_owner();
    }
}

/// While it lives, its thread is known to be in a call that takes locks, in case a signal handler forks there.
///
/// Blocking signals would not do: a collector that stops the world by a signal would wait for ever for a thread
/// that waits for a stopped one's lock.
pub(crate) struct Locking(());

impl Locking {
    pub(crate) fn begin() -> Self {
        with_locals(|locals| locals.locking.update(|count| count + 1));
        Self(())
    }

    pub(crate) fn is_on_this_thread() -> bool {
        with_locals(|locals| locals.locking.get() > 0)
    }
}

impl Drop for Locking {
    fn drop(&mut self) {
        with_locals(|locals| locals.locking.update(|count| count.saturating_sub(1)));
    }
}

#[cfg(all(any(target_os = "linux", windows), target_arch = "x86_64", not(miri)))]
#[test]
fn a_program_finds_each_threads_state_without_a_call() {
    let agree = || with(|state| read_inline() == Some(state));
    assert!(agree() && std::thread::spawn(agree).join().unwrap());
}

#[cfg(all(unix, not(target_os = "emscripten")))]
#[test]
fn a_thread_whose_locals_were_freed_finds_its_state_again() {
    let address = || with(|state| ptr::from_ref(state).addr());
    let both = move || (address(), point_to(&NOT_STARTED), address());
    let (before, (), after) = std::thread::spawn(both).join().unwrap();
    assert_eq!(before, after);
}

#[cfg(not(target_family = "wasm"))]
#[test]
fn the_state_of_a_thread_that_has_ended_is_used_again() {
    (0..200).for_each(|_| std::thread::spawn(|| with(|_| ())).join().unwrap());
    assert!(registry().count() < 100);
}
