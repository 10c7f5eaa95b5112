//! With the `checks` feature: failure on demand, guards around what an account takes, and the list
//! of unfreed values at exit.

use core::alloc::Layout;
use core::num::NonZeroUsize;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Account, Budget};
use crate::checks::guarded::{self, Header};
use crate::checks::{self, off_limits};
use crate::error::{Cause, Error, Result};

const SHOWN_OWNERS: usize = 20;

static MAY_FAIL: AtomicBool = AtomicBool::new(false);

impl Budget {
    /// Makes the `nth` next allocation under this budget fail, once, to test how a game copes.
    /// `None` calls that off. It needs the `checks` feature.
    ///
    /// Pools, object pools, arenas and `try_charge` count, and give
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory). The heap does not, since that would abort.
    ///
    /// ```
    /// use spawnpool::{Budget, Config, Pool};
    ///
    /// let ai = Budget::new("ai");
    /// let tasks = Pool::fixed_with(8, 10, Config::new().budget(&ai.child("actor")))?;
    /// ai.fail_allocation(std::num::NonZeroUsize::new(2));
    /// assert_eq!([1, 2, 3].map(|task| tasks.try_alloc(task).is_ok()), [true, false, true]);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn fail_allocation(&self, nth: Option<NonZeroUsize>) {
        MAY_FAIL.store(true, Relaxed);
        self.0.fails_in.store(nth.map_or(0, NonZeroUsize::get), Relaxed);
    }
}

/// If not, `count_down` need not be called.
#[inline]
pub(crate) fn may_fail() -> bool {
    MAY_FAIL.load(Relaxed)
}

/// The current owner, if a `Tracked` keeps owners alive for their blocks.
#[inline]
pub(crate) fn tracked_owner() -> u32 {
    super::with_current(|current| {
        current.book.get().map_or(super::BUILT_IN, |_| current.owner.get())
    })
}

impl Account {
    /// Called once for each allocation, ahead of it.
    #[inline]
    pub(crate) fn count_down(&self) -> Result<()> {
        let mut result = Ok(());
        for node in self.budget.0.ancestry().take_while(|_| may_fail()) {
            if node.fails_in.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
                result = Err(Error::new(Cause::OnDemand, &Budget(node.clone())));
            }
        }
        result
    }

    /// A value from the caller's own source has no header to know it by, so this is all that shows a
    /// foreign one.
    pub(crate) fn check_unguarded(&self, memory: NonNull<u8>, is_enough_out: bool) {
        if !(self.has_guards() || is_enough_out && self.source().could_hold(memory)) {
            checks::stop(checks::Fault::Foreign, memory, &self.budget_path());
        }
    }

    fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub(super) fn take_guarded(&self, layout: Layout) -> Option<NonNull<u8>> {
        if !self.has_guards() {
            return self.source().take(layout);
        }
        // SAFETY: it is fresh, with that layout.
        Some(unsafe {
            guarded::arm(
                self.source().take(guarded::whole(layout)?)?,
                layout,
                self.key(),
                super::BUILT_IN,
            )
        })
    }

    /// # Safety
    /// If `memory` came from `take_guarded`, it is not used again. If not, 16 bytes before it are readable.
    pub(super) unsafe fn give_back_guarded(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller; the header shows where it came from.
        unsafe {
            if !self.has_guards() {
                off_limits::open(memory, layout.size());
                return self.source().give_back(memory, layout);
            }
            let header = Header::read(memory);
            let checked = header.check(memory, self.key(), Some(layout.size()));
            let layout =
                checked.unwrap_or_else(|fault| checks::stop(fault, memory, &self.budget_path()));
            header.freed().write(memory);
            let (start, whole) = guarded::disarm(memory, layout);
            self.source().give_back(start, whole);
        }
    }
}

pub(super) extern "C" fn list_unfreed() {
    let mut owners = 0;
    super::tree::visit_accounts(|budget, name, owner| {
        let (count, bytes) = (owner.stats.allocs - owner.stats.frees, owner.stats.live_bytes);
        owners += usize::from(count > 0);
        if count > 0 && owners <= SHOWN_OWNERS {
            let name = name.unwrap_or("unnamed");
            crate::os::say(format_args!(
                "spawnpool: never freed in {name:?}: {count} values, {bytes} B; budget {budget:?}"
            ));
        }
    });
    if owners > SHOWN_OWNERS {
        crate::os::say(format_args!("spawnpool: and in {} more pools", owners - SHOWN_OWNERS));
    }
}
