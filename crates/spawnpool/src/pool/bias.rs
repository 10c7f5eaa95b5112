//! Decides which thread, if any, may use a `SyncPool` without its lock.
//!
//! A pool favours the thread whose seat has the pool's token. A new token cancels the favour of all
//! that thread's pools, so moving 100,000 pools costs one system call. Without such a call, or a
//! free seat, a thread simply uses the lock.

use core::cell::Cell;

use crate::os::ProcessFence;
use crate::sync::{Gauge, Held, Seat, Visit};

const SEAT_COUNT: usize = 128;
/// Held by a pool that favours nobody. A seat's tokens start above it.
const NOBODY: usize = 0;
/// Locked visits in a row that earn the favour. Each loss doubles them, so that the system calls
/// never cost much more than the locking that they save.
const FIRST_STREAK: u16 = 128;
const MAX_DOUBLINGS: u8 = 7;

/// A seat's token is equal to its index, modulo `SEAT_COUNT`.
static SEATS: [Seat; SEAT_COUNT] = [const { Seat::new(NOBODY) }; SEAT_COUNT];

std::thread_local! {
    static SEAT: Cell<Option<&'static Seat>> = const { Cell::new(None) };
    static LEASE: Lease = Lease::take();
}

/// Gives the seat up when its thread ends. The next holder inherits its favours.
struct Lease {
    _occupancy: Option<Held<'static>>,
}

impl Lease {
    fn take() -> Self {
        let occupy = |(index, seat): (usize, &'static Seat)| {
            let occupancy = seat.occupancy.try_hold()?;
            if seat.token.get() == NOBODY {
                seat.token.set(SEAT_COUNT + index);
            }
            SEAT.set(Some(seat));
            Some(occupancy)
        };
        Self {
            _occupancy: ProcessFence::get().and_then(|_| SEATS.iter().enumerate().find_map(occupy)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        SEAT.set(None);
    }
}

pub(super) struct Bias {
    token: Gauge,
    // The rest belongs to the holder of the pool's lock.
    streak: Cell<u16>,
    last_seat: Cell<u8>,
    doublings: Cell<u8>,
}

impl Bias {
    pub(super) fn new() -> Self {
        // The first call is slow, and is better made now than in the middle of a frame.
        ProcessFence::get();
        let token = Gauge::new(NOBODY);
        Self { token, streak: Cell::new(0), last_seat: Cell::new(0), doublings: Cell::new(0) }
    }

    #[inline(always)]
    pub(super) fn visit(&self) -> Option<Visit<'static>> {
        SEAT.get()?.visit(&self.token)
    }

    /// Shuts out whichever other thread is favoured, and favours this one if it has earned that.
    #[inline]
    pub(super) fn take_over(&self, _held: &Held<'_>) {
        let own = SEAT.get().or_else(first_seat).map(|seat| seat.token.get());
        let favoured = self.token.get();
        if favoured != NOBODY {
            match own {
                // The token changed on account of another pool.
                Some(own) if own % SEAT_COUNT == favoured % SEAT_COUNT => return self.favour(own),
                _ => self.revoke(favoured),
            }
        }
        let Some(own) = own else { return self.streak.set(0) };
        let seat = (own % SEAT_COUNT) as u8;
        let streak = if self.last_seat.replace(seat) == seat { self.streak.get() } else { 0 };
        if streak < FIRST_STREAK << self.doublings.get() {
            self.streak.set(streak + 1);
        } else {
            self.favour(own);
        }
    }

    /// Shuts out whichever thread is favoured.
    pub(super) fn cancel(&self, _held: &Held<'_>) {
        if self.token.get() != NOBODY {
            self.revoke(self.token.get());
        }
    }

    fn favour(&self, token: usize) {
        // The last token of a seat could not be replaced, so it is never handed out.
        let has_successor = token.checked_add(SEAT_COUNT).is_some();
        self.token.set(if has_successor { token } else { NOBODY });
    }

    #[cold]
    fn revoke(&self, token: usize) {
        let seat = &SEATS[token % SEAT_COUNT];
        // No seat is taken without a fence.
        if ProcessFence::get().is_some_and(|fence| seat.revoke(token, token + SEAT_COUNT, fence)) {
            self.doublings.set((self.doublings.get() + 1).min(MAX_DOUBLINGS));
        }
        self.token.set(NOBODY);
        self.streak.set(0);
    }
}

/// `None` also while the thread is ending.
#[cold]
fn first_seat() -> Option<&'static Seat> {
    LEASE.try_with(|_| SEAT.get()).ok()?
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_lone_thread_earns_the_favour_and_each_loss_doubles_its_price() {
    let (lock, bias) = (crate::sync::Lock::new(), Bias::new());
    let price = || {
        let visits = (0..100_000).take_while(|_| bias.visit().is_none());
        visits.map(|_| bias.take_over(&lock.hold())).count()
    };
    if ProcessFence::get().is_none() {
        return assert_eq!(price(), 100_000);
    }
    for doublings in [0, 1, 2, 3, 4, 5, 6, 7, 7] {
        assert_eq!(price(), (128 << doublings) + 1);
        bias.cancel(&lock.hold());
    }
    let other = Bias::new();
    (0..200).for_each(|_| other.take_over(&lock.hold()));
    price();
    other.cancel(&lock.hold());
    assert_eq!(price(), 1, "a favour that was lost with another pool's comes straight back");
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_thread_that_has_given_up_its_seat_does_not_use_it() {
    drop(Lease::take());
    assert!(SEAT.get().is_none());
}
