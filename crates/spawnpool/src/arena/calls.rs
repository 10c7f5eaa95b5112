//! What `Arena` and `SyncArena` have alike: the calls that make values, and the usual traits.

use core::alloc::Layout;
use core::fmt;
use core::mem::needs_drop;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;

use super::raw::{self, Bumps};
use super::{Arena, SyncArena};
use crate::backing::Config;
use crate::error::{Result, or_panic};

macro_rules! calls_that_make_values {
    ($Arena:ident) => {
        impl UnwindSafe for $Arena {}
        impl RefUnwindSafe for $Arena {}

        /// Makes an arena with the default [`Config`].
        impl Default for $Arena {
            #[track_caller]
            fn default() -> Self {
                or_panic(Self::new(Config::new()))
            }
        }

        impl fmt::Debug for $Arena {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Arena)).field(&self.stats()).finish()
            }
        }

        impl $Arena {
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

            /// Moves `value` into the arena. The value may borrow from the arena, so its type must have no destructor,
            /// or the call does not compile. Use [`try_alloc_owned`](Self::try_alloc_owned) to run the destructor, or
            /// [`try_alloc_no_drop`](Self::try_alloc_no_drop) to skip it.
            ///
            /// ```compile_fail,E0080
            /// spawnpool::Arena::new(spawnpool::Config::new()).unwrap().try_alloc(String::new());
            /// ```
            #[inline(always)]
            pub fn try_alloc<T>(&self, value: T) -> Result<&mut T> {
                const { refuse_a_destructor::<T>() };
                self.0.bumps().alloc(value)
            }

            /// Like [`try_alloc`](Self::try_alloc), but panics if refused.
            #[inline(always)]
            #[track_caller]
            pub fn alloc<T>(&self, value: T) -> &mut T {
                or_panic(self.try_alloc(value))
            }

            /// Moves the result of `make` into the arena, as [`try_alloc`](Self::try_alloc) does. `make` is not called
            /// if the arena refuses, and may itself allocate in the arena.
            #[inline(always)]
            pub fn try_alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<&mut T> {
                const { refuse_a_destructor::<T>() };
                self.0.bumps().alloc_with(make)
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
                self.0.bumps().alloc_owned(value)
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
                self.0.bumps().alloc(value)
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
                self.0.bumps().alloc_layout(layout)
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
                self.0.bumps().copy_slice(items)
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
                self.0.bumps().build_slice(len, make)
            }

            /// Like [`try_alloc_slice_with`](Self::try_alloc_slice_with), but panics if refused.
            #[inline]
            #[track_caller]
            pub fn alloc_slice_with<T>(
                &self,
                len: usize,
                make: impl FnMut(usize) -> T,
            ) -> &mut [T] {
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
            pub fn try_alloc_iter<T>(
                &self,
                items: impl IntoIterator<Item = T>,
            ) -> Result<&mut [T]> {
                const { refuse_destructors::<T>() };
                raw::collect(self.0.bumps(), items.into_iter())
            }

            /// Like [`try_alloc_iter`](Self::try_alloc_iter), but panics if refused.
            #[inline]
            #[track_caller]
            pub fn alloc_iter<T>(&self, items: impl IntoIterator<Item = T>) -> &mut [T] {
                or_panic(self.try_alloc_iter(items))
            }

            /// Copies a string into the arena.
            #[inline]
            pub fn try_alloc_str(&self, text: &str) -> Result<&mut str> {
                self.0.bumps().copy_str(text)
            }

            /// Like [`try_alloc_str`](Self::try_alloc_str), but panics if refused.
            #[inline]
            #[track_caller]
            pub fn alloc_str(&self, text: &str) -> &mut str {
                or_panic(self.try_alloc_str(text))
            }

            /// Formats into the arena, as `format!` does onto the heap.
            ///
            /// ```
            /// let frame = spawnpool::Arena::new(spawnpool::Config::new())?;
            /// let (name, damage) = ("orc", 7);
            /// assert_eq!(frame.try_alloc_fmt(format_args!("{name} takes {damage}"))?, "orc takes 7");
            /// # Ok::<(), spawnpool::Error>(())
            /// ```
            ///
            /// # Panics
            /// If a formatting trait such as `Display` returns an error although the arena refused nothing.
            #[inline]
            pub fn try_alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> Result<&mut str> {
                raw::format(self.0.bumps(), arguments)
            }

            /// Like [`try_alloc_fmt`](Self::try_alloc_fmt), but panics if refused.
            #[inline]
            #[track_caller]
            pub fn alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> &mut str {
                or_panic(self.try_alloc_fmt(arguments))
            }
        }
    };
}

calls_that_make_values!(Arena);
calls_that_make_values!(SyncArena);

const fn refuse_a_destructor<T>() {
    assert!(
        !needs_drop::<T>(),
        "the type has a destructor: use `alloc_owned` to run it, or `alloc_no_drop` if the type borrows, as an arena `Vec` does"
    );
}

pub(super) const fn refuse_destructors<T>() {
    assert!(
        !needs_drop::<T>(),
        "the items have a destructor: put each in a `ManuallyDrop` to skip it"
    );
}
