//! The arena of one thread.

use super::raw::LocalOwner;
use crate::backing::Config;
use crate::budget::Budget;
use crate::error::Result;
use crate::stats::Stats;

/// Memory for one search or one frame: allocating bumps a pointer, and [`reset`](Self::reset) frees
/// everything. It keeps its blocks, so once warm it never calls the heap.
///
/// ```
/// use spawnpool::{Arena, Config};
///
/// struct Node<'a> { cell: u32, parent: Option<&'a Node<'a>> }
///
/// let mut arena = Arena::new(Config::new())?;
/// let start = arena.try_alloc(Node { cell: 0, parent: None })?;
/// let next = arena.try_alloc(Node { cell: 1, parent: Some(start) })?;
/// assert_eq!(next.parent.unwrap().cell, 0);
///
/// arena.reset();
/// assert_eq!(arena.stats().frees, 2);
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[repr(transparent)]
pub struct Arena(pub(super) LocalOwner);

impl Arena {
    /// Makes an empty arena, which takes no block until one is needed or a plan asks for one.
    pub fn new(config: Config) -> Result<Self> {
        let planned = super::planned_bytes(&config);
        let arena = Self(LocalOwner::new(config)?);
        arena.reserve(planned)?;
        Ok(arena)
    }

    /// Calls `work` with scratch memory, all of which is freed when it returns or panics.
    ///
    /// Scopes nest. This arena's values stay usable meanwhile, and it can make more, which stay.
    /// The scratch shares this arena's blocks, budget and [`stats`](Self::stats).
    ///
    /// ```
    /// let frame = spawnpool::Arena::new(spawnpool::Config::new())?;
    /// let nearest = frame.scope(|scratch| {
    ///     let distances = scratch.alloc_iter((0..1000).map(|n| n * 7 % 1000));
    ///     distances.sort();
    ///     frame.alloc_slice::<u32>(&distances[..3])
    /// });
    /// assert_eq!((&*nearest, frame.stats().live_bytes), (&[0, 1, 2][..], 12));
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    ///
    /// Nothing from the scratch can leave the closure:
    ///
    /// ```compile_fail
    /// let frame = spawnpool::Arena::new(spawnpool::Config::new()).unwrap();
    /// let escaped = frame.scope(|scratch| scratch.alloc(1));
    /// ```
    #[inline(always)]
    pub fn scope<R>(&self, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope(work)
    }

    /// Like [`scope`](Self::scope), but the scratch starts where this arena's values end, so that freeing it only moves
    /// the cursor back. The arena cannot be used meanwhile.
    ///
    /// ```
    /// let mut arena = spawnpool::Arena::default();
    /// for actor in 0..100 {
    ///     let length = arena.scope_mut(|scratch| scratch.alloc_fmt(format_args!("actor {actor}")).len());
    ///     assert!(length <= 8);
    /// }
    /// assert_eq!((arena.stats().frees, arena.stats().live_bytes), (100, 0));
    /// ```
    #[inline(always)]
    pub fn scope_mut<R>(&mut self, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope_mut(work)
    }

    /// Like [`scope`](Self::scope), but the scratch and its own scopes are charged to `budget`, and must keep to its
    /// limit.
    ///
    /// The scratch takes its space from this arena's blocks a piece at a time. Each piece is charged to `budget`, and
    /// in every budget above it that does not pay for the blocks already. The scratch's values count in `budget` and in
    /// the scratch's own [`stats`](Self::stats). In this arena's stats they raise only the peak, on top of what the
    /// arena held when the scope began.
    ///
    /// Until the scope ends, `budget` is charged for the most space that the scratch has held at once. That includes
    /// the old copy of a list that had to move. A `scope_in` within the scope is charged to its own budget alone.
    ///
    /// ```
    /// use spawnpool::{Arena, Budget, ErrorKind};
    ///
    /// let (frame, actor) = (Arena::default(), Budget::new("actor"));
    /// actor.set_limit(Some(4096));
    /// frame.scope_in(&actor, |scratch| {
    ///     scratch.alloc([0u8; 1000]);
    ///     assert_eq!(actor.stats().live_bytes, 1000);
    ///     assert_eq!(scratch.try_alloc([0u8; 4000]).unwrap_err().kind(), ErrorKind::OverBudget);
    /// });
    /// assert_eq!((actor.stats().reserved_bytes, actor.stats().refused), (0, 1));
    /// ```
    #[inline(always)]
    pub fn scope_in<R>(&self, budget: &Budget, work: impl FnOnce(&Arena) -> R) -> R {
        self.0.scope_in(budget, work)
    }

    /// Makes sure that `bytes` more, padding included, fit without growing.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.reserve(bytes)
    }

    /// Frees every value, oversized ones too. If a destructor panics, the rest still run.
    ///
    /// Blocks stay for the next use, and overflows go back to the fallback. However its values'
    /// sizes drift, an arena reserves no more than a few times its largest frame.
    #[inline]
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// Returns every empty block to the source. After a reset, that is all of them.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// This arena's counts and bytes.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}
