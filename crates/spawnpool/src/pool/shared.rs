//! `SyncPool`, the public face of a pool for many threads.

use core::alloc::Layout;
use core::fmt;
use core::mem::MaybeUninit;
use core::panic::{RefUnwindSafe, UnwindSafe};

use super::counted::SyncArc;
use super::raw::boxes::{RawBox, SyncBox};
use super::raw::counted::Strong;
use super::raw::handle::PoolHandle;
use super::raw::lock_policy::Shared;
use crate::backing::Config;
use crate::budget::Budget;
use crate::classes::SizeClasses;
use crate::error::{Result, or_panic};
use crate::stats::{ClassStats, Stats};

/// A [`Pool`](crate::Pool) that is `Send + Sync`, as `Arc` is to `Rc`.
///
/// Threads that use the pool at once each get a stack of free chunks of their own, and take no lock for that. Every
/// chunk is still open to every thread before the pool refuses, and the counts stay exact. A `fork` waits for every
/// such pool, so the child can use them.
///
/// The pool's peaks are exact until several threads use it at its peak, as when they make it grow. From then on the
/// peaks can include free chunks on those stacks: at most 256 of each class for each thread.
///
/// ```
/// use spawnpool::{Config, SizeClasses, SyncPool};
///
/// let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new())?;
/// let order = pool.try_alloc([1.0f32, 2.0, 3.0])?;
/// std::thread::spawn(move || drop(order)).join().unwrap();
/// assert_eq!(pool.stats().frees, 1);
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[derive(Clone)]
pub struct SyncPool(pub(super) PoolHandle<Shared>);

impl SyncPool {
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

    /// A pool for one actor, which draws on this pool's blocks and is charged by the chunk. See
    /// [`Pool::for_budget`](crate::Pool::for_budget).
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
    pub fn try_alloc<T>(&self, value: T) -> Result<SyncBox<T>> {
        Ok(SyncBox(RawBox::try_new(&self.0, value)?))
    }

    /// Like [`try_alloc`](Self::try_alloc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T>(&self, value: T) -> SyncBox<T> {
        SyncBox(RawBox::new(&self.0, value))
    }

    /// Moves what `make` gives into the pool. If the pool refuses, `make` is not called.
    #[inline(always)]
    pub fn try_alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<SyncBox<T>> {
        Ok(SyncBox::write(self.try_alloc_uninit()?, make()))
    }

    /// Like [`try_alloc_with`](Self::try_alloc_with), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_with<T>(&self, make: impl FnOnce() -> T) -> SyncBox<T> {
        SyncBox::write(self.alloc_uninit(), make())
    }

    /// Takes the chunk first, so that a value is made only once it has a place.
    /// Finish with [`SyncBox::write`].
    #[inline(always)]
    pub fn try_alloc_uninit<T>(&self) -> Result<SyncBox<MaybeUninit<T>>> {
        RawBox::uninit(&self.0).map(SyncBox)
    }

    /// Like [`try_alloc_uninit`](Self::try_alloc_uninit), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_uninit<T>(&self) -> SyncBox<MaybeUninit<T>> {
        or_panic(self.try_alloc_uninit())
    }

    /// Copies a slice into the pool.
    #[inline]
    pub fn try_alloc_slice<T: Copy>(&self, items: &[T]) -> Result<SyncBox<[T]>> {
        self.try_alloc_slice_with(items.len(), |index| items[index])
    }

    /// Like [`try_alloc_slice`](Self::try_alloc_slice), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice<T: Copy>(&self, items: &[T]) -> SyncBox<[T]> {
        or_panic(self.try_alloc_slice(items))
    }

    /// Builds a slice in the pool from `make(0)` to `make(len - 1)`.
    #[inline]
    pub fn try_alloc_slice_with<T>(
        &self,
        len: usize,
        make: impl FnMut(usize) -> T,
    ) -> Result<SyncBox<[T]>> {
        RawBox::slice_with(&self.0, len, make).map(SyncBox)
    }

    /// Like [`try_alloc_slice_with`](Self::try_alloc_slice_with), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice_with<T>(&self, len: usize, make: impl FnMut(usize) -> T) -> SyncBox<[T]> {
        or_panic(self.try_alloc_slice_with(len, make))
    }

    /// Collects an iterator of any length into a slice. Unless its length is known, the items move through
    /// chunks that double, each of which counts as an allocation, so the pool must have space for two at once.
    #[inline]
    pub fn try_alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> Result<SyncBox<[T]>> {
        RawBox::collect(&self.0, items.into_iter()).map(SyncBox)
    }

    /// Like [`try_alloc_iter`](Self::try_alloc_iter), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> SyncBox<[T]> {
        or_panic(self.try_alloc_iter(items))
    }

    /// Copies a string into the pool.
    #[inline]
    pub fn try_alloc_str(&self, text: &str) -> Result<SyncBox<str>> {
        RawBox::copy_of(&self.0, text).map(SyncBox)
    }

    /// Like [`try_alloc_str`](Self::try_alloc_str), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_str(&self, text: &str) -> SyncBox<str> {
        or_panic(self.try_alloc_str(text))
    }

    /// Moves `value` into the pool, to be shared. If the pool refuses, the value is dropped.
    #[inline(always)]
    pub fn try_alloc_arc<T>(&self, value: T) -> Result<SyncArc<T>> {
        Strong::new(&self.0, value).map(SyncArc)
    }

    /// Like [`try_alloc_arc`](Self::try_alloc_arc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_arc<T>(&self, value: T) -> SyncArc<T> {
        or_panic(self.try_alloc_arc(value))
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
impl Default for SyncPool {
    #[track_caller]
    fn default() -> Self {
        or_panic(Self::new(&SizeClasses::POWERS_OF_TWO, Config::new()))
    }
}

// A pool never runs the user's code while its own state is half changed.
impl UnwindSafe for SyncPool {}
impl RefUnwindSafe for SyncPool {}

impl fmt::Debug for SyncPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncPool").field(&self.stats()).finish()
    }
}
