//! What a pool keeps for all its shares: the classes that their runs come from, and a list of them.
//!
//! A share's header and its first run are one chunk, which is called its cell. There is a class for each size of cell,
//! and one for further runs. These are classes like any other, but no value is ever routed to them. So runs are handed
//! out in address order, a dead actor's goes to the next that is born, and empty blocks are trimmed, all as for values.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::class::{Class, Purpose};
use super::lock_policy::LockPolicy;
use super::run::{Fit, LARGEST_IN_RUN, MOST_ALIGNED, RUN_BYTES, RUN_SPACE};
use super::share::{CELL_HEADER_BYTES, Share};
use super::share_record::ShareRecord;
use super::state::{RawPool, State};
use crate::budget::{TreeCell, TreeLock, limits, uncharged};
use crate::checks;
use crate::classes::{CLASS_STEP, FIRST_RUN_STEP, LARGEST_FIRST_RUN};
use crate::error::{Cause, Result};
use crate::plan::PlannedRuns;
use crate::pool::sizing;
use crate::raw::{List, try_box};
use crate::stats::Stats;
use crate::sys::os;
use crate::sys::sync::Gauge;

/// How many sizes of cell there are. The smallest has no space for values.
const CELL_CLASSES: usize = LARGEST_FIRST_RUN / FIRST_RUN_STEP + 1;
/// The position of the first class for runs. A pool has at most this many classes for values, which come before.
pub(super) const FIRST_POSITION: u16 = 256;
/// How many of the oldest shares are asked for their peaks, to size new cells. The oldest have had time to show what
/// they need.
const SHARES_ASKED: usize = 64;

/// The fit of each size, for the alignments 8 and 16. `spawnpool/share_paths.h` reads this table.
pub(super) type Fits = [[Fit; LARGEST_IN_RUN / CLASS_STEP]; MOST_ALIGNED / CLASS_STEP];

#[repr(C)]
pub(super) struct Shares<G: LockPolicy> {
    /// What the fast path may put in a run.
    pub(super) fits: Fits,
    /// The classes of cells, in order of their space, and then the class of further runs.
    classes: [Class<G>; CELL_CLASSES + 1],
    /// Whether shares use runs at all. If not, every value is in the pool's own chunks.
    has_runs: bool,
    /// Whether another thread can take a share's slack back.
    pub(super) can_recall: bool,
    /// The class in which a cell was last taken or given back.
    recent_cells: Gauge,
    /// The class that gets the next block.
    growing_cells: Gauge,
    members: TreeCell<Members<G>>,
}

struct Members<G: LockPolicy> {
    list: List<ShareRecord<G>>,
    oldest: Cell<Option<NonNull<ShareRecord<G>>>>,
    /// The number of values that ended shares had in runs. `ended_peaks` is the sum of those shares' peaks.
    ended_values: Cell<u64>,
    ended_peaks: Cell<usize>,
}

impl<G: LockPolicy> Shares<G> {
    fn new(pool: &RawPool<G>, plan: Option<PlannedRuns>) -> Self {
        // The checks need a guard after each value.
        let has_runs = (pool.policy.grows || plan.is_some()) && !checks::ARE_ON;
        let first_run = match plan {
            _ if !has_runs => 0,
            Some(plan) => plan.first_run,
            // A plan with no runs has reserved chunks for the shares' values, and first runs would reserve that space
            // again.
            None if pool.is_planned => 0,
            None => sizing::USUAL_FIRST_RUN,
        };
        let class = |at: usize| {
            let (size, purpose) = match at {
                CELL_CLASSES => (RUN_BYTES, Purpose::FurtherRuns),
                _ => (CELL_HEADER_BYTES + at * FIRST_RUN_STEP, Purpose::Cells),
            };
            Class::new(FIRST_POSITION + at as u16, size, purpose, false)
        };
        let mut this = Self {
            fits: [[Fit::NEVER; _]; _],
            classes: core::array::from_fn(class),
            has_runs,
            can_recall: G::IS_SHARED || os::can_fence_other_threads(),
            recent_cells: Gauge::new(first_run / FIRST_RUN_STEP),
            growing_cells: Gauge::new(first_run / FIRST_RUN_STEP),
            members: TreeCell::new(Members {
                list: List::new(),
                oldest: Cell::new(None),
                ended_values: Cell::new(0),
                ended_peaks: Cell::new(0),
            }),
        };
        // In a recorded pool every fit stays `NEVER`, so that no call takes a fast path that the recorder would miss.
        if !pool.account.is_recorded() {
            let fit = |row: usize, column: usize| {
                let [align, size] = [row, column].map(|steps| (steps + 1) * CLASS_STEP);
                let layout = Layout::from_size_align(size, align).ok()?;
                this.fit_of(pool.classes.find(layout)?, layout)
            };
            let row = |row| core::array::from_fn(|column| fit(row, column).unwrap_or(Fit::NEVER));
            this.fits = core::array::from_fn(row);
        }
        this
    }

    /// What a value of this layout takes in a run, if it may be in one. `class` is the layout's.
    #[inline]
    pub(super) fn fit_of(&self, class: &Class<G>, layout: Layout) -> Option<Fit> {
        let is_small = class.size() <= LARGEST_IN_RUN && layout.align() <= MOST_ALIGNED;
        (self.has_runs && is_small).then(|| Fit::of(class.size()))
    }

    pub(super) fn classes(&self) -> &[Class<G>] {
        &self.classes
    }

    #[inline]
    pub(super) fn further_runs(&self) -> &Class<G> {
        &self.classes[CELL_CLASSES]
    }

    /// # Safety
    /// The record is in no list, and stays until `unlist`.
    pub(super) unsafe fn list(&self, record: NonNull<ShareRecord<G>>, lock: &TreeLock) {
        let members = self.members.get(lock);
        // SAFETY: the caller guarantees that the record is in no list, and stays until `unlist`.
        unsafe { members.list.push(record) };
        members.oldest.update(|oldest| oldest.or(Some(record)));
    }

    /// # Safety
    /// The record is in this list.
    pub(super) unsafe fn unlist(&self, record: &ShareRecord<G>, lock: &TreeLock) {
        let members = self.members.get(lock);
        // SAFETY: the caller guarantees that the record is in the list. No iterator is in use, since those borrow the
        // lock, and the caller has none.
        unsafe {
            if members.oldest.get() == Some(record.into()) {
                members.oldest.set(members.list.before(record));
            }
            members.list.remove(record);
        }
        let in_runs = record.counts_in_runs();
        members.ended_values.update(|values| values + in_runs.frees);
        members.ended_peaks.update(|peaks| peaks.saturating_add(in_runs.peak_bytes));
    }

    /// The share that was made next after this one, or the first of all.
    ///
    /// # Safety
    /// `after` is in this list.
    pub(super) unsafe fn next_share(&self, after: Option<&ShareRecord<G>>) -> Option<Share<G>> {
        let lock = &TreeLock::hold();
        let members = self.members.get(lock);
        // SAFETY: a listed record stays while the lock is held.
        unsafe {
            let next = after.map_or(members.oldest.get(), |after| members.list.before(after));
            next.map(|record| record.as_ref().share())
        }
    }

    /// Returns the shares' records, the oldest first.
    fn records<'a>(&'a self, lock: &'a TreeLock) -> impl Iterator<Item = &'a ShareRecord<G>> {
        let members = self.members.get(lock);
        // SAFETY: a listed record stays while the lock is held.
        unsafe {
            let newer = |record: &NonNull<_>| members.list.before(record.as_ref());
            core::iter::successors(members.oldest.get(), newer).map(|record| record.as_ref())
        }
    }

    /// Adds the values in runs to the pool's own stats.
    pub(super) fn add_counts(&self, stats: &mut Stats, lock: &TreeLock) {
        let members = self.members.get(lock);
        let (ended, mut peaks) = (members.ended_values.get(), members.ended_peaks.get());
        stats.add_activity(&Stats { allocs: ended, frees: ended, ..Stats::default() });
        for in_runs in self.records(lock).map(ShareRecord::counts_in_runs) {
            stats.add_activity(&in_runs);
            peaks = peaks.saturating_add(in_runs.peak_bytes);
        }
        // Shares do not tell each other when they peak, but no more was ever live than their runs held.
        let space = self.classes.iter().map(|class| class.peak.bound() * class.space()).sum();
        stats.peak_bytes = stats.peak_bytes.saturating_add(peaks.min(space)).max(stats.live_bytes);
    }

    /// The class of cells that should get the next block.
    fn choose_cells(&self, is_planned: bool) -> usize {
        if self.has_runs && !is_planned {
            let lock = &TreeLock::hold();
            let peaks = self
                .records(lock)
                .take(SHARES_ASKED)
                .map(|share| share.counts_in_runs().peak_bytes);
            if let Some(space) = sizing::first_run(peaks, RUN_SPACE) {
                self.growing_cells.set(space / FIRST_RUN_STEP);
            }
        }
        self.growing_cells.get()
    }
}

impl<G: LockPolicy> State<G> {
    /// `None` until the pool has had a share, or a plan for some.
    #[inline]
    pub(super) fn shares(&self) -> Option<&Shares<G>> {
        // SAFETY: `make_shares` leaked the pointer from a `Box`, which is freed only with the pool.
        self.shares.get().map(|shares| unsafe { shares.as_ref() })
    }

    /// The classes for values, and then those for runs.
    pub(super) fn all_classes(&self) -> impl Iterator<Item = &Class<G>> {
        self.classes.iter().chain(self.shares().map_or(&[][..], Shares::classes))
    }

    #[inline]
    pub(super) fn class_numbered(&self, position: u16) -> &Class<G> {
        match position.checked_sub(FIRST_POSITION).zip(self.shares()) {
            Some((at, shares)) => &shares.classes[usize::from(at)],
            None => self.classes.get(position),
        }
    }
}

impl<G: LockPolicy> RawPool<G> {
    fn no_memory_for(&self, asked: usize) -> crate::error::Error {
        self.account.error(Cause::OutOfMemory { asked })
    }

    #[inline]
    pub(super) fn prepare_for_shares(&self, plan: Option<PlannedRuns>) -> Result<&Shares<G>> {
        self.shares().map_or_else(|| self.make_shares(plan), Ok)
    }

    #[cold]
    fn make_shares(&self, plan: Option<PlannedRuns>) -> Result<&Shares<G>> {
        let no_memory = || self.no_memory_for(size_of::<Shares<G>>());
        let made = uncharged(|| try_box(Shares::new(self, plan))).ok_or_else(no_memory)?;
        let made = NonNull::from(Box::leak(made));
        // SAFETY: the box is ours alone until it is set, and never moves.
        unsafe {
            made.as_ref()
                .classes
                .iter()
                .for_each(|class| class.settle(self.classes.first().pool.get()));
            // The pointer is set under the lock, so that a `fork` thaws the same classes that it froze.
            if !self.lock.enter(|_| self.shares.set(made)) {
                drop(Box::from_raw(made.as_ptr()));
            }
        }
        self.shares().ok_or_else(no_memory)
    }

    pub(super) fn reserve_runs(&self, plan: PlannedRuns) -> Result<()> {
        let shares = self.prepare_for_shares(Some(plan))?;
        self.reserve_in(&shares.classes[shares.growing_cells.get()], plan.shares)?;
        self.reserve_in(shares.further_runs(), plan.further_runs)
    }

    /// A cell for a new share, and the space that it has for values.
    #[inline]
    pub(super) fn alloc_cell(&self, shares: &Shares<G>) -> Result<(NonNull<u8>, usize)> {
        let class = &shares.classes[shares.recent_cells.get()];
        match class.pop() {
            Some(cell) => Ok((cell, class.space())),
            None => self.find_cell(shares),
        }
    }

    /// Finds a cell when the fast path has none. A free cell of any size is preferred to a new block, since lying among
    /// the other shares matters more than the size of the first run.
    #[cold]
    fn find_cell(&self, shares: &Shares<G>) -> Result<(NonNull<u8>, usize)> {
        let take = |at: usize, may_grow: bool| {
            let class = &shares.classes[at];
            let cell = (may_grow || class.chunks.capacity() > 0)
                .then(|| self.alloc_run(class, may_grow))??;
            if at > 0 || shares.growing_cells.get() == 0 {
                shares.recent_cells.set(at);
            }
            Some((cell, class.space()))
        };
        let mut sizes = core::iter::once(shares.recent_cells.get()).chain((1..CELL_CLASSES).rev());
        sizes
            .find_map(|at| take(at, false))
            .or_else(|| take(shares.choose_cells(self.is_planned), true))
            .or_else(|| take(0, true))
            .ok_or_else(|| self.no_memory_for(CELL_HEADER_BYTES))
    }

    /// # Safety
    /// `alloc_cell` returned this `cell` and `space`, and the cell is not used again.
    #[inline]
    pub(super) unsafe fn free_cell(&self, shares: &Shares<G>, cell: NonNull<u8>, space: usize) {
        if space > 0 {
            shares.recent_cells.set(space / FIRST_RUN_STEP);
        }
        // SAFETY: the cell is a chunk of this class.
        unsafe { self.free_run(&shares.classes[space / FIRST_RUN_STEP], cell) }
    }

    /// Allocates a cell or a further run. Failing to get one is not counted as a refusal, since the pool's own chunks
    /// can serve the share instead.
    pub(super) fn alloc_run(&self, class: &Class<G>, may_grow: bool) -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(class.size(), 1).ok()?;
        loop {
            let chunk = self.alloc_chunk(class, layout, !self.policy.grows);
            if chunk.is_some() || !may_grow {
                return chunk;
            }
            let wanted = sizing::block_chunks(class.size(), class.chunks.capacity());
            let add = |chunks: usize| {
                // Space in a run serves one share alone, so the second half of a limit is left to chunks.
                let is_allowed = self.policy.grows
                    && limits::is_half_free_after(
                        self.account.budget().node(),
                        chunks * class.space(),
                    );
                (is_allowed || class.space() == 0).then(|| self.add_block(class, chunks).ok())?
            };
            let most = self.account.growth(class.space(), 1, wanted).first();
            add(most).or_else(|| add(1))?;
        }
    }

    /// # Safety
    /// `chunk` came from this class, and is not used again. The caller keeps the pool alive.
    #[inline]
    pub(super) unsafe fn free_run(&self, class: &Class<G>, chunk: NonNull<u8>) {
        // SAFETY: the chunk is of this class, and is not used again.
        unsafe {
            if !class.push(chunk) {
                drop(self.free_chunk_slow(chunk, class));
            }
        }
    }
}
