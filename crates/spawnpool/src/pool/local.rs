//! `Pool`, the public face of a pool for one thread.

use core::alloc::Layout;
use core::fmt;
use core::mem::MaybeUninit;
use core::panic::{RefUnwindSafe, UnwindSafe};

use super::counted::PoolRc;
use super::raw::boxes::{PoolBox, RawBox};
use super::raw::counted::Strong;
use super::raw::handle::PoolHandle;
use super::raw::lock_policy::Local;
use crate::backing::Config;
use crate::budget::Budget;
use crate::classes::SizeClasses;
use crate::error::{Result, or_panic};
use crate::stats::{ClassStats, Stats};

/// Values of any type, freed one by one, on one thread. A clone is the same pool, as with `Rc`.
///
/// Allocating from a block and freeing are O(1) in the worst case. A value of no size takes no
/// chunk. There is no way to free all values at once, since each box owns its value: keep them
/// in an [`ObjectPool`](crate::ObjectPool) or an [`Arena`](crate::Arena) for that.
///
/// ```
/// use spawnpool::{ErrorKind, Pool, PoolBox, unsize};
///
/// trait Task { fn tick(&mut self) -> bool; }
/// struct Wait(u32);
/// impl Task for Wait {
///     fn tick(&mut self) -> bool { self.0 -= 1; self.0 == 0 }
/// }
///
/// let pool = Pool::fixed(64, 1)?;
/// let mut task: PoolBox<dyn Task> = unsize!(pool.try_alloc(Wait(1))?);
/// assert!(task.tick());
/// assert_eq!(pool.try_alloc(0u8).unwrap_err().kind(), ErrorKind::Full);
/// drop(task);
/// assert!(pool.try_alloc(0u8).is_ok());
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(pub(super) PoolHandle<Local>);

impl Pool {
    /// One block of `count` equal chunks, allocated now. It never grows and has no fallback.
    ///
    /// `chunk_size` is rounded up to a multiple of 8. A chunk is aligned to the largest
    /// power of two that divides its size, up to 64.
    pub fn fixed(chunk_size: usize, count: usize) -> Result<Self> {
        Self::fixed_with(chunk_size, count, Config::new())
    }

    /// [`fixed`](Self::fixed) with a budget, a name, a source or a buffer.
    pub fn fixed_with(chunk_size: usize, count: usize, config: Config) -> Result<Self> {
        PoolHandle::fixed(chunk_size, count, config).map(Self)
    }

    /// The small memory allocator: a value takes the smallest class that fits, and a larger
    /// one goes to the fallback. It takes no block until one is needed.
    pub fn new(classes: &SizeClasses, config: Config) -> Result<Self> {
        PoolHandle::new(classes.sizes().map(|size| (size, 0)), false, config).map(Self)
    }

    /// A pool for one actor, which draws on this pool's blocks. `budget` is this pool's or one below
    /// it; any other is [`BadConfig`](crate::ErrorKind::BadConfig).
    ///
    /// A share keeps its values side by side, in runs of its own, and shares lie in the order in which they
    /// were made. So make them in the order in which their actors are ticked. Values of a class over 256 B
    /// or aligned to over 16, and all those of a pool that cannot grow, take the pool's own chunks instead.
    ///
    /// Each value is charged, by its class, to `budget` and to those between it and this pool's, so their
    /// limits bind to the chunk. This pool's budget and those above it pay for the blocks, and count each
    /// byte once.
    ///
    /// The new pool's [`stats`](Self::stats) are of its own values, and its refusals are its alone.
    /// Overflows, [`class_stats`](Self::class_stats), [`reserve`](Self::reserve) and
    /// [`trim`](Self::trim) concern the shared blocks.
    ///
    /// ```
    /// use spawnpool::{Budget, Config, Pool, SizeClasses};
    ///
    /// let ai = Budget::new("ai");
    /// let tasks = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai))?;
    /// let scout = ai.child("scout");
    /// scout.set_limit(Some(64));
    /// let own = tasks.for_budget(&scout)?;
    ///
    /// let _plans = (own.try_alloc([0u8; 32])?, own.try_alloc([0u8; 32])?);
    /// assert!(own.try_alloc(0u8).is_err());
    /// assert_eq!((scout.stats().live_bytes, ai.stats().live_bytes), (64, 64));
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn for_budget(&self, budget: &Budget) -> Result<Self> {
        self.0.for_budget(budget).map(Self)
    }

    /// The budget that it was made with.
    pub fn budget(&self) -> Budget {
        self.0.budget().clone()
    }

    /// A hint that this share's values are about to be used. The call starts to load the first run into the processor's
    /// cache, and does nothing on a pool that is not a share.
    ///
    /// Where actors are not ticked in the order of their making, call it two or three actors ahead.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }

    /// Moves `value` into the pool. If the pool refuses, the value is dropped.
    #[inline(always)]
    pub fn try_alloc<T>(&self, value: T) -> Result<PoolBox<T>> {
        Ok(PoolBox(RawBox::try_new(&self.0, value)?))
    }

    /// Like [`try_alloc`](Self::try_alloc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T>(&self, value: T) -> PoolBox<T> {
        PoolBox(RawBox::new(&self.0, value))
    }

    /// Moves what `make` gives into the pool. If the pool refuses, `make` is not called.
    #[inline(always)]
    pub fn try_alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<PoolBox<T>> {
        Ok(PoolBox::write(self.try_alloc_uninit()?, make()))
    }

    /// Like [`try_alloc_with`](Self::try_alloc_with), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_with<T>(&self, make: impl FnOnce() -> T) -> PoolBox<T> {
        PoolBox::write(self.alloc_uninit(), make())
    }

    /// Takes the chunk first, so that a value is made only once it has a place.
    /// Finish with [`PoolBox::write`].
    #[inline(always)]
    pub fn try_alloc_uninit<T>(&self) -> Result<PoolBox<MaybeUninit<T>>> {
        RawBox::uninit(&self.0).map(PoolBox)
    }

    /// Like [`try_alloc_uninit`](Self::try_alloc_uninit), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_uninit<T>(&self) -> PoolBox<MaybeUninit<T>> {
        or_panic(self.try_alloc_uninit())
    }

    /// Copies a slice into the pool.
    #[inline]
    pub fn try_alloc_slice<T: Copy>(&self, items: &[T]) -> Result<PoolBox<[T]>> {
        self.try_alloc_slice_with(items.len(), |index| items[index])
    }

    /// Like [`try_alloc_slice`](Self::try_alloc_slice), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice<T: Copy>(&self, items: &[T]) -> PoolBox<[T]> {
        or_panic(self.try_alloc_slice(items))
    }

    /// Builds a slice in the pool from `make(0)` to `make(len - 1)`.
    #[inline]
    pub fn try_alloc_slice_with<T>(
        &self,
        len: usize,
        make: impl FnMut(usize) -> T,
    ) -> Result<PoolBox<[T]>> {
        RawBox::slice_with(&self.0, len, make).map(PoolBox)
    }

    /// Like [`try_alloc_slice_with`](Self::try_alloc_slice_with), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice_with<T>(&self, len: usize, make: impl FnMut(usize) -> T) -> PoolBox<[T]> {
        or_panic(self.try_alloc_slice_with(len, make))
    }

    /// Collects an iterator of any length into a slice. Unless its length is known, the items move through
    /// chunks that double, each of which counts as an allocation, so the pool must have space for two at once.
    #[inline]
    pub fn try_alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> Result<PoolBox<[T]>> {
        RawBox::collect(&self.0, items.into_iter()).map(PoolBox)
    }

    /// Like [`try_alloc_iter`](Self::try_alloc_iter), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> PoolBox<[T]> {
        or_panic(self.try_alloc_iter(items))
    }

    /// Copies a string into the pool.
    #[inline]
    pub fn try_alloc_str(&self, text: &str) -> Result<PoolBox<str>> {
        RawBox::copy_of(&self.0, text).map(PoolBox)
    }

    /// Like [`try_alloc_str`](Self::try_alloc_str), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_str(&self, text: &str) -> PoolBox<str> {
        or_panic(self.try_alloc_str(text))
    }

    /// Moves `value` into the pool, to be shared. If the pool refuses, the value is dropped.
    #[inline(always)]
    pub fn try_alloc_rc<T>(&self, value: T) -> Result<PoolRc<T>> {
        Strong::new(&self.0, value).map(PoolRc)
    }

    /// Like [`try_alloc_rc`](Self::try_alloc_rc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_rc<T>(&self, value: T) -> PoolRc<T> {
        or_panic(self.try_alloc_rc(value))
    }

    /// Makes sure that `count` more values of this layout fit without growing.
    ///
    /// A layout that fits no class is [`DoesNotFit`](crate::ErrorKind::DoesNotFit).
    pub fn reserve(&self, layout: Layout, count: usize) -> Result<()> {
        self.0.reserve(layout, count)
    }

    /// Returns every empty block to the source, except the one that a fixed pool was made with.
    ///
    /// That includes the unused reserve of a plan or of `reserve`. A pool that would otherwise refuse a
    /// value gives up its other empty blocks by itself.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// This pool's counts and bytes. Those of its shares are included, in time linear in their number, and
    /// can make `peak_bytes` as high as if their peaks had come at once.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// The use, high-water mark and overflows of each class, smallest first.
    pub fn class_stats(&self) -> impl Iterator<Item = ClassStats> + '_ {
        self.0.class_stats()
    }

    /// Like [`class_stats`](Self::class_stats), but for the runs of this pool's shares, whose values are in no class's
    /// chunks. There is an entry for each size of run that the pool has, and its `chunk_size` is the space in such a
    /// run.
    pub fn run_stats(&self) -> impl Iterator<Item = ClassStats> + '_ {
        self.0.run_stats()
    }
}

/// [`SizeClasses::POWERS_OF_TWO`], with the default [`Config`].
impl Default for Pool {
    #[track_caller]
    fn default() -> Self {
        or_panic(Self::new(&SizeClasses::POWERS_OF_TWO, Config::new()))
    }
}

// A pool never runs the user's code while its own state is half changed.
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.stats()).finish()
    }
}
