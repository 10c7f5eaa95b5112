//! An allocator's state, kept where its budget can read it from any thread.

use alloc::boxed::Box;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;

use super::account::{Account, Calls, Options};
use super::list::Links;
use super::locks::TreeLock;
use super::{Budget, Owner};
use crate::config::Config;
use crate::error::{Cause, Error, Result};
use crate::source::try_box;
use crate::stats::{OwnerKind, Stats};
use crate::sync::{Counter, Gauge, Held, Lock};

/// The state of an allocator that its budget reads.
///
/// # Safety
/// These are called from any thread while the owner works, so they may touch only atomics and fields
/// that never change. They run under the tree's lock, so they must not allocate or panic.
pub(crate) unsafe trait Meter {
    const KIND: OwnerKind;

    /// All but `refused` and `reserved_bytes`, which the account keeps.
    fn read(&self) -> Stats;

    /// The size and alignment of all that it holds, if they are alike.
    fn unit(&self) -> Option<(usize, usize)> {
        None
    }

    /// For one that threads share: its lock, held, with no thread at work that skips it.
    fn freeze(&self) -> Option<Held<'_>> {
        None
    }

    /// That same lock.
    fn lock(&self) -> Option<&Lock> {
        None
    }
}

/// An account and the meter that it reports, side by side.
#[repr(C)]
struct Entry<M> {
    account: Account,
    meter: M,
}

impl<M: Meter> Entry<M> {
    fn stats(&self) -> Stats {
        let mut stats = self.meter.read();
        stats.refused = self.account.refused.get();
        stats.reserved_bytes = self.account.reserved.get();
        stats
    }

    /// # Safety
    /// `account` points to a live `Entry<M>`.
    unsafe fn read(account: NonNull<Account>) -> Owner {
        // SAFETY: passed on from the caller.
        unsafe { account.cast::<Self>().as_ref() }.owner()
    }

    /// # Safety
    /// As for `read`, and for `Account::set_frozen`.
    unsafe fn set_frozen(account: NonNull<Account>, is_frozen: bool) {
        // SAFETY: passed on from the caller, so a lock that is released was forgotten here.
        unsafe {
            let Self { account, meter } = account.cast::<Self>().as_ref();
            let buffer = account.source().lock();
            match is_frozen {
                true => core::mem::forget((meter.freeze(), buffer.map(Lock::hold))),
                false => {
                    meter.lock().into_iter().chain(buffer).for_each(|lock| lock.release_forgotten())
                }
            }
        }
    }

    fn owner(&self) -> Owner {
        let stats = self.stats();
        let demand = self.meter.unit().map(|unit| (unit, stats.peak_bytes / unit.0.max(1)));
        Owner {
            kind: M::KIND,
            serial: 0,
            depth: 0,
            limit: None,
            has_passed_limit: false,
            stats,
            heap_bytes: 0,
            turnover: 0,
            demand,
        }
    }
}

/// Owns an `M` on the heap, listed in its budget until dropped. Other threads read it meanwhile,
/// so it is only ever shared.
pub(crate) struct Metered<M: Meter>(NonNull<Entry<M>>);

impl<M: Meter> Metered<M> {
    /// `make` returns `None` if the heap is full.
    pub(crate) fn new(config: Config, make: impl FnOnce() -> Option<M>) -> Result<Self> {
        super::start_recorder_once();
        let budget = config.budget.unwrap_or_else(Budget::built_in);
        let no_memory = || Error::new(Cause::OutOfMemory { asked: size_of::<Entry<M>>() }, &budget);
        let options = match (config.name, config.source) {
            (None, None) => None,
            (name, source) => {
                #[cfg(feature = "std")]
                let watch = name
                    .as_ref()
                    .filter(|_| M::KIND == OwnerKind::Pool)
                    .and_then(|_| super::demand::Watch::if_wanted());
                Some(
                    try_box(Options {
                        name,
                        source,
                        #[cfg(feature = "std")]
                        watch,
                    })
                    .ok_or_else(no_memory)?,
                )
            }
        };
        let account = Account {
            budget: budget.clone(),
            links: Links::new(),
            calls: &Calls { read: Entry::<M>::read, set_frozen: Entry::<M>::set_frozen },
            options,
            reserved: Gauge::default(),
            refused: Counter::new(),
        };
        let entry = make().and_then(|meter| try_box(Entry { account, meter }));
        let entry = NonNull::from(Box::leak(entry.ok_or_else(no_memory)?));
        // SAFETY: the account is the entry's first field, and `drop` removes it before freeing it.
        unsafe { budget.0.accounts.push(entry.cast(), &TreeLock::hold()) };
        Ok(Self(entry))
    }

    #[inline]
    fn entry(&self) -> &Entry<M> {
        // SAFETY: we own it.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn account(&self) -> &Account {
        &self.entry().account
    }

    pub(crate) fn stats(&self) -> Stats {
        self.entry().stats()
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> NonNull<()> {
        self.0.cast()
    }

    /// # Safety
    /// `raw` came from `as_raw` for this `M`. The result is not used once the original is dropped,
    /// and is itself dropped only in the original's place.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: NonNull<()>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(raw.cast()))
    }
}

impl<M: Meter> Deref for Metered<M> {
    type Target = M;

    #[inline]
    fn deref(&self) -> &M {
        &self.entry().meter
    }
}

impl<M: Meter> Drop for Metered<M> {
    fn drop(&mut self) {
        let (node, lock) = (&self.account().budget.0, TreeLock::hold());
        // SAFETY: `new` put it there.
        unsafe { node.accounts.remove(self.account(), &lock) };
        node.inherit(&self.stats(), &lock);
        drop(lock);
        #[cfg(feature = "std")]
        if let (Some(name), Some((unit, peak))) =
            (self.account().name(), self.entry().owner().demand)
        {
            super::demand::note_peak(name, M::KIND, unit, peak);
        }
        // SAFETY: it came from a `Box`, and the tree no longer leads to it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
