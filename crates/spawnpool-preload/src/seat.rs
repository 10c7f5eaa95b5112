//! Gives each thread a cache for as long as it lives.
//!
//! A key's destructor empties the cache. A thread that first allocates in its very last destructor
//! gets no such call, so each seat also has a robust mutex that its thread holds: the kernel marks
//! that when the thread dies, and the next new thread takes the seat over.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use spawnpool::__private::{Chain, Chained, Observer, ThreadCache};

use crate::{glibc, recording, tls};

#[repr(C)]
pub(crate) struct Seat {
    pub(crate) cache: ThreadCache,
    observer: Observer,
    observes: Cell<bool>,
    occupant: UnsafeCell<libc::pthread_mutex_t>,
    rest: Chain<Seat>,
}

impl Chained for Seat {
    fn rest(&self) -> &Chain<Self> {
        &self.rest
    }
}

// SAFETY: a listed seat is used by the holder of its mutex alone. The two below are only read: their
// caches are closed, and `with_seat` never hands them out.
unsafe impl Sync for Seat {}

pub(crate) static NOT_SEATED: Seat = Seat::closed();
static HAS_LEFT: Seat = Seat::closed();
/// Seats are never freed.
static SEATS: Chain<Seat> = Chain::empty();

/// For the slow paths. It keeps `errno`.
#[inline]
pub(crate) fn with_seat<R>(work: impl FnOnce(&Seat) -> R) -> R {
    glibc::keeping_errno(|| match own_seat().or_else(sit_down) {
        Some(seat) => work(seat),
        None => standing(work),
    })
}

#[inline(always)]
fn own_seat() -> Option<&'static Seat> {
    Some(tls::get()).filter(|&seat| !ptr::eq(seat, &NOT_SEATED) && !ptr::eq(seat, &HAS_LEFT))
}

#[cold]
#[inline(never)]
fn standing<R>(work: impl FnOnce(&Seat) -> R) -> R {
    let seat = Seat::closed();
    let result = work(&seat);
    seat.empty();
    result
}

#[cold]
fn sit_down() -> Option<&'static Seat> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

    unsafe extern "C" fn leave(_: *mut c_void) {
        if let Some(seat) = own_seat() {
            tls::set(&HAS_LEFT);
            seat.empty();
            // SAFETY: it is initialised. After a `fork` this fails, and the seat stays out of use.
            unsafe { libc::pthread_mutex_unlock(seat.occupant.get()) };
        }
    }

    if !ptr::eq(tls::get(), &NOT_SEATED) {
        return None;
    }
    let seat = SEATS.iter().find(|seat| seat.try_occupy()).or_else(Seat::add)?;
    // First, since the calls below may allocate.
    tls::set(seat);
    seat.cache.open();
    // SAFETY: the pointer is to our own variable, and the key is used only if it was made.
    unsafe {
        let mut key = 0;
        let make = || (libc::pthread_key_create(&mut key, Some(leave)) == 0).then_some(key);
        KEY.get_or_init(make)
            .inspect(|&key| _ = libc::pthread_setspecific(key, ptr::from_ref(seat).cast()));
    }
    Some(seat)
}

impl Seat {
    const fn closed() -> Self {
        Self {
            cache: ThreadCache::closed(),
            observer: Observer::closed(),
            observes: Cell::new(false),
            occupant: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            rest: Chain::empty(),
        }
    }

    /// A new one, occupied and listed.
    fn add() -> Option<&'static Self> {
        // SAFETY: the memory is fresh and never freed, and the mutex is initialised where it stays.
        let seat = unsafe {
            let memory = ptr::NonNull::new(std::alloc::alloc(std::alloc::Layout::new::<Self>()))?
                .cast::<Self>();
            memory.write(Self::closed());
            let (mutex, mut kind) = (memory.as_ref().occupant.get(), MaybeUninit::uninit());
            libc::pthread_mutexattr_init(kind.as_mut_ptr());
            libc::pthread_mutexattr_setrobust(kind.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, kind.as_ptr());
            libc::pthread_mutex_lock(mutex);
            memory.as_ref()
        };
        SEATS.push(seat);
        Some(seat)
    }

    fn try_occupy(&self) -> bool {
        // SAFETY: a listed seat's mutex is initialised, and it is ours if its holder has died.
        unsafe {
            match libc::pthread_mutex_trylock(self.occupant.get()) {
                libc::EOWNERDEAD => {
                    libc::pthread_mutex_consistent(self.occupant.get());
                    self.empty();
                    true
                }
                status => status == 0,
            }
        }
    }

    fn empty(&self) {
        self.cache.close();
        if self.observes.take() {
            self.observer.close();
        }
    }

    /// `None` unless the run is being recorded.
    #[inline(always)]
    pub(crate) fn observer(&self) -> Option<&Observer> {
        if !recording::is_on() {
            return None;
        } else if !self.observes.replace(true) {
            // It may allocate, which a thread that has left would do on yet another seat.
            let own = tls::get();
            // SAFETY: the seat outlives this call, after which the thread no longer points to it.
            tls::set(unsafe { &*ptr::from_ref(self) });
            self.observer.open();
            tls::set(own);
        }
        Some(&self.observer)
    }

    /// For the fast paths of a recorded run.
    #[inline(always)]
    pub(crate) fn open_observer(&self) -> Option<&Observer> {
        self.observes.get().then_some(&self.observer)
    }
}
