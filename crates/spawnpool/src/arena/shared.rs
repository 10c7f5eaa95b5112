//! One arena for all threads.

use super::Arena;
use super::raw::SharedOwner;
use crate::backing::Config;
use crate::budget::Budget;
use crate::error::Result;
use crate::stats::Stats;

/// An [`Arena`] that all workers of a job system share, and that one [`reset`](Self::reset) frees.
///
/// Each thread bumps a pointer in a piece of a block that is its own, with no lock and no atomic read-modify-write. All
/// pieces come from the same blocks, so what the arena reserves follows the work, not the number of threads. A fiber
/// may change threads at any time, also within a scope.
///
/// ```
/// let mut frame = spawnpool::SyncArena::default();
/// let paths: Vec<&[u32]> = std::thread::scope(|threads| {
///     let frame = &frame;
///     let jobs = [3, 5].map(|length| threads.spawn(move || &*frame.alloc_iter(0..length)));
///     jobs.map(|job| job.join().unwrap()).into()
/// });
/// assert_eq!(paths[1], [0, 1, 2, 3, 4]);
///
/// frame.reset();
/// assert_eq!(frame.stats().frees, 2);
/// ```
pub struct SyncArena(pub(super) SharedOwner);

impl SyncArena {
    /// Makes an empty arena, which takes no block until one is needed or a plan asks for one.
    pub fn new(config: Config) -> Result<Self> {
        let planned = super::planned_bytes(&config);
        let arena = Self(SharedOwner::new(config)?);
        arena.reserve(planned)?;
        Ok(arena)
    }

    /// Calls `work` with scratch memory, all of which is freed when `work` returns or panics. Any thread may open a
    /// scope, and may meanwhile make values in this arena, which outlive the scope.
    ///
    /// ```
    /// let frame = spawnpool::SyncArena::default();
    /// let nearest = frame.scope(|scratch| {
    ///     let distances = scratch.alloc_iter((0..1000).map(|n| n * 7 % 1000));
    ///     distances.sort();
    ///     frame.alloc_slice::<u32>(&distances[..3])
    /// });
    /// assert_eq!((&*nearest, frame.stats().live_bytes), (&[0, 1, 2][..], 12));
    /// ```
    ///
    /// # Panics
    /// If more scopes are open than ever before, and the heap has no memory to keep track of another.
    #[inline(always)]
    #[track_caller]
    pub fn scope<R>(&self, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope(work)
    }

    /// Does what [`scope`](Self::scope) does. This method is for code that is written for either kind of arena.
    #[inline(always)]
    #[track_caller]
    pub fn scope_mut<R>(&mut self, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope(work)
    }

    /// Like [`scope`](Self::scope), but the scratch is charged to `budget`, and must keep to its limit.
    /// [`Arena::scope_in`] says how.
    #[inline(always)]
    #[track_caller]
    pub fn scope_in<R>(&self, budget: &Budget, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope_in(budget, work)
    }

    /// Makes sure that a block has `bytes` free in a row. Threads take that space in pieces, and each thread may leave
    /// its last piece partly unused. Unless one value needs more, a piece has at most 512 KiB. Under a limit, or in an
    /// arena that cannot grow, it has at most a 64th of that size, or 256 B if that is more.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.reserve(bytes)
    }

    /// Frees the values of every thread. If a destructor panics, the rest still run. Blocks stay for the next frame.
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// Returns every empty block to the source. After a reset, that is all of them.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// This arena's counts and bytes. Threads do not tell each other what they hold, so the peak adds up the peak of
    /// each thread and of its scopes within a frame, to at most what was reserved.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}
