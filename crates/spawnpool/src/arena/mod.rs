//! Values that are all freed at once.

mod counts;
mod cursor;
mod raw;
mod text;

use core::alloc::Layout;
use core::fmt;
use core::mem::needs_drop;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;
#[cfg(feature = "__unsized")]
pub(crate) use raw::for_c;

use crate::backing::Config;
use crate::error::{Result, or_panic};
use crate::plan::Planned;
use crate::stats::{OwnerKind, Stats};
use raw::Values;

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
pub struct Arena(Values);

impl UnwindSafe for Arena {}
impl RefUnwindSafe for Arena {}

impl Arena {
    /// An empty arena. It takes no block until one is needed.
    pub fn new(config: Config) -> Result<Self> {
        let planned = config.planned(OwnerKind::Arena);
        let arena = Self(Values::new(config)?);
        if let Some(Planned::Bytes(bytes)) = planned {
            arena.reserve(bytes)?;
        }
        Ok(arena)
    }

    /// An arena with the default [`Config`] and space for `bytes`.
    ///
    /// # Panics
    /// If there is no such memory. [`new`](Self::new) and [`reserve`](Self::reserve) give an error instead.
    #[track_caller]
    pub fn with_capacity(bytes: usize) -> Self {
        let arena = Self::default();
        or_panic(arena.reserve(bytes));
        arena
    }

    /// Moves `value` into the arena. It may borrow from the arena, and so must have no destructor:
    /// one that has does not build. Use [`try_alloc_owned`](Self::try_alloc_owned) to run it, or
    /// [`try_alloc_no_drop`](Self::try_alloc_no_drop) to skip it.
    ///
    /// ```compile_fail,E0080
    /// spawnpool::Arena::new(spawnpool::Config::new()).unwrap().try_alloc(String::new());
    /// ```
    #[inline(always)]
    pub fn try_alloc<T>(&self, value: T) -> Result<&mut T> {
        const { refuse_a_destructor::<T>() };
        self.0.alloc(value)
    }

    /// Like [`try_alloc`](Self::try_alloc), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T>(&self, value: T) -> &mut T {
        or_panic(self.try_alloc(value))
    }

    /// Moves what `make` gives into the arena, as [`try_alloc`](Self::try_alloc) does. It is not called if the
    /// arena refuses, and may itself allocate there.
    #[inline(always)]
    pub fn try_alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<&mut T> {
        const { refuse_a_destructor::<T>() };
        self.0.alloc_with(make)
    }

    /// Like [`try_alloc_with`](Self::try_alloc_with), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_with<T>(&self, make: impl FnOnce() -> T) -> &mut T {
        or_panic(self.try_alloc_with(make))
    }

    /// Moves `value` into the arena, which runs its destructor on reset or drop, newest first.
    #[inline(always)]
    pub fn try_alloc_owned<T: Send + 'static>(&self, value: T) -> Result<&mut T> {
        self.0.alloc_owned(value)
    }

    /// Like [`try_alloc_owned`](Self::try_alloc_owned), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_owned<T: Send + 'static>(&self, value: T) -> &mut T {
        or_panic(self.try_alloc_owned(value))
    }

    /// Moves `value` into the arena, which never runs its destructor.
    ///
    /// This suits a value whose destructor would only free memory of this arena, such as a node
    /// that holds an arena `Vec`. Anything else that it owns is leaked, as by `mem::forget`.
    #[inline(always)]
    pub fn try_alloc_no_drop<T>(&self, value: T) -> Result<&mut T> {
        self.0.alloc(value)
    }

    /// Like [`try_alloc_no_drop`](Self::try_alloc_no_drop), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_no_drop<T>(&self, value: T) -> &mut T {
        or_panic(self.try_alloc_no_drop(value))
    }

    /// Uninitialised memory, which is valid until the reset, the drop or the end of the scope.
    #[inline(always)]
    pub fn try_alloc_layout(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.0.bump().alloc(layout)
    }

    /// Like [`try_alloc_layout`](Self::try_alloc_layout), but panics if refused.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_layout(&self, layout: Layout) -> NonNull<u8> {
        or_panic(self.try_alloc_layout(layout))
    }

    /// Copies a slice into the arena.
    #[inline]
    pub fn try_alloc_slice<T: Copy>(&self, items: &[T]) -> Result<&mut [T]> {
        self.0.copy_slice(items)
    }

    /// Like [`try_alloc_slice`](Self::try_alloc_slice), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice<T: Copy>(&self, items: &[T]) -> &mut [T] {
        or_panic(self.try_alloc_slice(items))
    }

    /// Builds a slice from `make(0)` to `make(len - 1)`. `T` must have no destructor.
    ///
    /// ```compile_fail,E0080
    /// spawnpool::Arena::new(spawnpool::Config::new()).unwrap().try_alloc_slice_with(1, |_| String::new());
    /// ```
    #[inline]
    pub fn try_alloc_slice_with<T>(
        &self,
        len: usize,
        make: impl FnMut(usize) -> T,
    ) -> Result<&mut [T]> {
        const { refuse_destructors::<T>() };
        self.0.build_slice(len, make)
    }

    /// Like [`try_alloc_slice_with`](Self::try_alloc_slice_with), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_slice_with<T>(&self, len: usize, make: impl FnMut(usize) -> T) -> &mut [T] {
        or_panic(self.try_alloc_slice_with(len, make))
    }

    /// Collects an iterator of any length into a slice. `T` must have no destructor. The iterator
    /// may itself allocate in the arena.
    ///
    /// ```
    /// let frame = spawnpool::Arena::new(spawnpool::Config::new())?;
    /// let odd = frame.try_alloc_iter((0..10).filter(|n| n % 2 == 1))?;
    /// assert_eq!(odd, [1, 3, 5, 7, 9]);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    #[inline]
    pub fn try_alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> Result<&mut [T]> {
        const { refuse_destructors::<T>() };
        let mut items = items.into_iter();
        let mut slice = self.0.builder(items.size_hint().0)?;
        items.try_for_each(|item| slice.push(item))?;
        Ok(slice.finish())
    }

    /// Like [`try_alloc_iter`](Self::try_alloc_iter), but panics if refused.
    #[inline]
    #[track_caller]
    pub fn alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> &mut [T] {
        or_panic(self.try_alloc_iter(items))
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

    /// Makes sure that `bytes` more, padding included, fit without growing.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.bump().reserve(bytes)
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
        self.0.bump().trim();
    }

    /// This arena's counts and bytes.
    pub fn stats(&self) -> Stats {
        self.0.bump().stats()
    }
}

/// With the default [`Config`].
impl Default for Arena {
    #[track_caller]
    fn default() -> Self {
        or_panic(Self::new(Config::new()))
    }
}

const fn refuse_a_destructor<T>() {
    assert!(
        !needs_drop::<T>(),
        "the type has a destructor: use `alloc_owned` to run it, or `alloc_no_drop` if the type borrows, as an arena `Vec` does"
    );
}

const fn refuse_destructors<T>() {
    assert!(
        !needs_drop::<T>(),
        "the items have a destructor: put each in a `ManuallyDrop` to skip it"
    );
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Arena").field(&self.stats()).finish()
    }
}
