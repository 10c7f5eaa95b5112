//! What all scopes and threads of an arena share: its blocks, and when it takes or frees one.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::blocks::{ArenaBlock, Extent, GRANULE, HEADER_BYTES, round_up};
use super::free_space::{FreeSpace, Request};
use super::scopes::Scopes;
use super::workers::Workers;
use crate::backing::{AllocatorState, Backed, Config, Policy, register};
use crate::budget::{Registered, limits};
use crate::checks::{arena::spread, poison};
use crate::error::{Cause, Result};
use crate::raw::Guard;
use crate::stats::{OwnerKind, Stats};
use crate::sys::relax;
use crate::sys::sync::{Gauge, Lock};

const FIRST_BLOCK_BYTES: usize = 512;
/// An arena that is smaller than this may triple when it grows. A larger one doubles.
const TRIPLES_BELOW: usize = 32 * 1024;
/// Growth in proportion stops at blocks of this size, or of an eighth of what is reserved if that is more. So there are
/// few blocks to search, however large the arena.
const LARGE_BLOCK_BYTES: usize = 1 << 20;
/// `grow_for_speed` adds a block only while the arena reserves at most three times its peak, plus this.
const SMALL_ARENA_BYTES: usize = 4096;
/// The bounds of `piece_bytes`.
pub(super) const SMALLEST_PIECE: usize = 256;
const LARGEST_PIECE: usize = 512 * 1024;
/// A piece is small enough that this many fit under the arena's limit, or in an arena that cannot grow.
const PIECES_IN_A_LIMIT: usize = 64;
/// How many rounds a thread waits for space that another thread is adding. The wait must be bounded: if the source
/// allocates in the arena, the thread that is adding is the one that waits.
const WAITING_ROUNDS: u32 = 500;

pub(super) type RawArena = Backed<ArenaState>;

#[expect(clippy::large_enum_variant, reason = "an `Arena` finds its scopes without another load")]
pub(super) enum Users {
    One(Scopes),
    Many(Box<Workers>),
}

#[repr(C)]
pub(super) struct ArenaState {
    pub(super) users: Users,
    policy: Policy,
    /// In a `SyncArena`, this lock guards `free_space` and the gauges below. An `Arena` does not use it.
    lock: Lock,
    free_space: UnsafeCell<FreeSpace>,
    /// The largest request to `reserve` since all spare blocks were last freed. Growth leaves this much spare.
    promised: Gauge,
    /// The workers' peak in earlier frames.
    earlier_peak: Gauge,
    most_reserved: Gauge,
    /// The number of threads that are recalling space or adding a block.
    threads_adding: AtomicUsize,
}

// SAFETY: other threads read only the counts of an `Arena`, which are atomic. A `SyncArena`'s free space is behind
// the lock, and each of its workers behind a claim.
unsafe impl Sync for ArenaState {}

impl AllocatorState for ArenaState {
    const KIND: OwnerKind = OwnerKind::Arena;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((1, 1))
    }

    fn counts(&self) -> Stats {
        let mut stats = Stats::default();
        self.for_each_user(|scopes| stats.add(&scopes.stats()));
        if self.is_shared() {
            // The workers' peaks need not have come at once.
            stats.peak_bytes = stats.peak_bytes.min(self.most_reserved.get()).max(stats.live_bytes);
        }
        Stats { peak_bytes: stats.peak_bytes.max(self.earlier_peak.get()), ..stats }
    }

    fn disable_fast_paths(&self) {
        self.for_each_user(Scopes::disable_fast_paths);
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.lock.set_frozen(is_frozen);
    }
}

impl ArenaState {
    /// Makes an arena and lists it in its budget. `make_users` gives `None` if the heap is full.
    pub(super) fn register(
        config: Config,
        make_users: impl FnOnce() -> Option<Users>,
    ) -> Result<Registered<RawArena>> {
        let policy = config.policy;
        register(config, || {
            let (promised, earlier_peak, most_reserved, threads_adding) = Default::default();
            let (users, lock, free_space) = (make_users()?, Lock::new(), FreeSpace::new().into());
            Some(Self {
                users,
                policy,
                lock,
                free_space,
                promised,
                earlier_peak,
                most_reserved,
                threads_adding,
            })
        })
    }

    #[inline(always)]
    pub(super) fn is_shared(&self) -> bool {
        matches!(self.users, Users::Many(_))
    }

    /// Visits the arena's own `Scopes`, or those of each worker. Another thread may be using them, so `visit` may touch
    /// only their atomic fields.
    #[inline]
    fn for_each_user(&self, mut visit: impl FnMut(&Scopes)) {
        match &self.users {
            Users::One(scopes) => visit(scopes),
            Users::Many(workers) => workers.all().for_each(|worker| visit(&worker.scopes)),
        }
    }

    /// Calls `work` with the free space, under the lock if the arena is shared. `work` must not call this function
    /// again.
    #[inline(always)]
    fn with_free_space<R>(&self, work: impl FnOnce(&mut FreeSpace) -> R) -> R {
        let _held = self.is_shared().then(|| self.lock.hold());
        // SAFETY: either the lock is held, or one thread has the arena.
        work(unsafe { &mut *self.free_space.get() })
    }

    #[inline]
    pub(super) fn take(&self, request: Request) -> Option<Extent> {
        self.with_free_space(|free| free.take(request))
    }

    /// # Safety
    /// As for `FreeSpace::give_back`.
    #[inline]
    pub(super) unsafe fn give_back(&self, extent: Extent) {
        // SAFETY: the caller vouches that the extent was taken, and is now unused.
        self.with_free_space(|free| unsafe { free.give_back(extent) });
    }

    /// Saves the arena's peak so far. The end of a frame calls this before it resets the workers' own peaks.
    pub(super) fn keep_peak(&self) {
        let peak = self.counts().peak_bytes;
        self.with_free_space(|_| self.earlier_peak.raise_to(peak));
    }
}

impl RawArena {
    #[inline(always)]
    pub(super) fn spread(&self) -> usize {
        spread(self.account.has_guards())
    }

    /// The size of a *piece*: the most that a scope or thread takes beyond its need, or keeps for its next use.
    pub(super) fn piece_bytes(&self) -> usize {
        let capacity = match self.account.source().buffer_space(GRANULE) {
            _ if !self.policy.grows => self.account.reserved(),
            Some(bytes) => bytes,
            None => limits::tightest(self.account.budget().node()),
        };
        round_up(capacity / PIECES_IN_A_LIMIT).clamp(SMALLEST_PIECE, LARGEST_PIECE)
    }

    /// Finds space for a request that no hole can meet, by recalling unused space and then by growing. `Ok(None)` means
    /// that the value has to go to the fallback.
    ///
    /// `asked` is the value's size, for the error. `recall(margin)` makes the caller's own scopes give up all but
    /// `margin` bytes of the space that they have not used.
    #[inline(never)]
    pub(super) fn make_space(
        &self,
        request: Request,
        asked: usize,
        recall: impl Fn(usize),
    ) -> Result<Option<Extent>> {
        let adding = self.begin_adding();
        let refusal = match self.recall_for(request, recall) {
            Some(extent) => return Ok(Some(extent)),
            None if self.policy.grows => match self.grow(request) {
                Ok(extent) => return Ok(Some(extent)),
                Err(refusal) => Err(refusal),
            },
            None if self.policy.falls_back => Ok(None),
            None => {
                let reserved = self.account.reserved();
                Err(self.account.error(Cause::ArenaFull { asked, reserved }))
            }
        };
        drop(adding);
        if !self.is_shared() {
            return refusal;
        }
        let is_adding = |_: &u32| self.threads_adding.load(Relaxed) > 0;
        (0..WAITING_ROUNDS).take_while(is_adding).for_each(relax);
        self.take(request).map_or(refusal, |extent| Ok(Some(extent)))
    }

    fn begin_adding(&self) -> impl Sized {
        let change = |by: isize| {
            let count = &self.threads_adding;
            self.with_free_space(|_| {
                count.store(count.load(Relaxed).wrapping_add_signed(by), Relaxed)
            });
        };
        change(1);
        Guard::new((), move |()| change(-1))
    }

    fn recall_for(&self, request: Request, recall: impl Fn(usize)) -> Option<Extent> {
        /// The first round of recalls leaves each scope this much, so that two scopes which take turns do not take each
        /// other's space each time.
        const MARGIN: usize = 1024;
        [MARGIN, 0].into_iter().find_map(|margin| {
            recall(margin);
            if let Users::Many(workers) = &self.users {
                workers.recall_from_idle(margin);
            }
            self.take(request)
        })
    }

    /// Adds a block, and takes the request from it.
    fn grow(&self, request: Request) -> Result<Extent> {
        let (account, space) = (&self.account, request.least);
        self.make_way_for(space.saturating_add(HEADER_BYTES));
        let (spare, taken, gap) =
            self.with_free_space(|free| (free.spare_bytes(), free.taken(), free.largest_gap()));
        // A small arena with one user triples, so that most frames fit its last block, and take no slow path.
        let factor =
            if request.takes_whole_hole() && account.reserved() < TRIPLES_BELOW { 2 } else { 1 };
        let in_proportion =
            (factor * account.reserved()).min((taken + HEADER_BYTES).saturating_mul(2));
        let largest = LARGE_BLOCK_BYTES.max(account.reserved() / 8);
        let wanted = in_proportion.clamp(FIRST_BLOCK_BYTES, largest) - HEADER_BYTES;
        let buffer = account.source().buffer_space(GRANULE);
        let wanted = match buffer {
            // A caller's buffer serves nobody else, so it may as well be one block.
            Some(bytes) => bytes.saturating_sub(HEADER_BYTES),
            // A block in use has nearly enough space, as when a small value precedes a large one that is made again and
            // again. The new block gets space for both values.
            None if gap > space / 2 && space > wanted / 2 => {
                wanted.max(space.saturating_add(space / 2))
            }
            // The request has outgrown the spare blocks, and will probably be larger still in the next frame.
            None if spare > 0 => wanted.max(space.saturating_add(space / 8)),
            None => wanted,
        };
        // Under a tight limit, a block holds a link and a whole number of requests of this size, so that it has no
        // useless tail.
        let is_tight = buffer.is_none() && limits::allowance(account.budget().node()) < wanted;
        let link = if taken > 0 && space > GRANULE { GRANULE } else { 0 };
        let unit = if is_tight { space - link } else { GRANULE };
        let mut growth =
            account.growth(unit, (space - link) / unit, (wanted.max(link) - link) / unit);
        if taken > 0 {
            // Headers and links would take much of smaller blocks.
            growth = growth.starting_from(SMALLEST_PIECE / unit);
        }
        let extent =
            self.add(growth.attempt(|count| self.new_block(link + count * unit))?, request);
        self.free_spares_past_peak(spare);
        Ok(extent)
    }

    /// Adds a block for a scope that has had to use several spaces, so that one is enough the next time. The block is
    /// only for speed, so it is left out under a tight limit, and where much is reserved already.
    pub(super) fn grow_for_speed(&self, bytes: usize) -> Option<Extent> {
        let account = &self.account;
        let may_grow = self.policy.grows
            && account.source().buffer_space(GRANULE).is_none()
            && account.reserved() <= 3 * self.counts().peak_bytes + SMALL_ARENA_BYTES
            && limits::is_half_free_after(account.budget().node(), bytes);
        let spare = may_grow.then(|| self.with_free_space(|free| free.spare_bytes()))?;
        let extent = self.add(self.new_block(bytes).ok()?, Request::exactly(bytes));
        self.free_spares_past_peak(spare);
        Some(extent)
    }

    pub(super) fn new_block(&self, space: usize) -> Result<ArenaBlock> {
        let block = ArenaBlock::new(space, &self.account)?;
        self.with_free_space(|_| self.most_reserved.raise_to(self.account.reserved()));
        Ok(block)
    }

    /// Lists a block that has at least `request.least` bytes, and takes the request before another thread can.
    fn add(&self, block: ArenaBlock, request: Request) -> Extent {
        let taken = self.with_free_space(|free| {
            free.add(block, self.spread());
            free.take(request)
        });
        taken.expect("the new block has the space")
    }

    /// Frees spare blocks as far as their `spare` bytes exceed both the peak and what `reserve` promised. Values that
    /// grow from frame to frame would otherwise leave every smaller block behind.
    fn free_spares_past_peak(&self, spare: usize) {
        let most_spare = self.counts().peak_bytes.max(self.promised.get() + HEADER_BYTES);
        self.free_spares(spare.saturating_sub(most_spare));
    }

    /// Frees the spare blocks if they are all that keeps a new block of `bytes` from fitting under a limit or in a
    /// buffer. Each of them is too small for the request.
    fn make_way_for(&self, bytes: usize) {
        let account = &self.account;
        let buffer = account.source().buffer_space(GRANULE).unwrap_or(usize::MAX);
        let fits_after_freeing = |freed: usize| {
            account.check(bytes.saturating_sub(freed)).is_ok()
                && bytes <= buffer.saturating_sub(account.reserved().saturating_sub(freed))
        };
        if !fits_after_freeing(0)
            && fits_after_freeing(self.with_free_space(|free| free.spare_bytes()))
        {
            self.free_all_spares();
        }
    }

    /// Takes the request from a hole, or else from a new block of just that size, whatever the policy.
    pub(super) fn reserve(&self, request: Request, recall: impl Fn(usize)) -> Result<Extent> {
        let extent = match self.take(request).or_else(|| self.recall_for(request, recall)) {
            Some(extent) => extent,
            None => {
                self.make_way_for(request.least.saturating_add(HEADER_BYTES));
                let extent = self.add(self.new_block(request.least)?, request);
                // The new block replaces the smaller spare ones. Otherwise a series of growing reserves would pile up
                // blocks.
                self.free_all_spares();
                extent
            }
        };
        self.with_free_space(|_| self.promised.raise_to(request.least));
        Ok(extent)
    }

    pub(super) fn trim(&self) {
        if let Users::Many(workers) = &self.users {
            workers.recall_from_idle(0);
        }
        self.free_all_spares();
    }

    fn free_all_spares(&self) {
        self.with_free_space(|_| self.promised.set(0));
        self.free_spares(usize::MAX);
    }

    /// Frees at least this many bytes of spare blocks, or all of them.
    fn free_spares(&self, mut bytes: usize) {
        while bytes > 0
            && let Some(block) = self.with_free_space(FreeSpace::remove_spare)
        {
            let extent = block.extent();
            bytes = bytes.saturating_sub(block.bytes());
            // SAFETY: our account made the block, which holds no value and is poisoned.
            unsafe {
                let start = NonNull::new_unchecked(extent.start);
                poison::check_unwritten(start, extent.bytes * self.spread(), &self.account);
                block.free(&self.account);
            }
        }
    }

    pub(super) fn count_refusal(&self) {
        self.with_free_space(|_| self.account.count_refusal());
    }
}
