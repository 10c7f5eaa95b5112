//! `PoolRc` and `SyncArc`, the public faces of a value that is shared.

use core::fmt;
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};

use super::raw::counted::{Strong, Weak};
use super::raw::lock_policy::{Local, Shared};
use crate::error::or_panic;

/// Shares a value in a [`Pool`](crate::Pool), as `Rc` does on the heap.
///
/// The chunk holds two counts and a pointer before the value, which take 16 bytes on a 64-bit machine. The chunk goes
/// back to the pool when the last pointer, strong or weak, is dropped.
///
/// ```
/// use spawnpool::{Pool, PoolRc, unsize};
/// use std::{cell::Cell, fmt::Debug};
///
/// let pool = Pool::fixed(64, 8)?;
/// let alarm = pool.try_alloc_rc(Cell::new(false))?;
/// let (guard, watcher) = (alarm.clone(), PoolRc::downgrade(&alarm));
/// guard.set(true);
/// let shown: PoolRc<dyn Debug> = unsize!(guard);
/// assert_eq!(format!("{shown:?}"), "Cell { value: true }");
///
/// drop((alarm, shown));
/// assert!(watcher.upgrade().is_none());
/// # Ok::<(), spawnpool::Error>(())
/// ```
pub struct PoolRc<T: ?Sized>(pub(super) Strong<T, Local>);

/// Refers to the value of a [`PoolRc`] without keeping it.
pub struct PoolWeak<T: ?Sized>(pub(super) Weak<T, Local>);

/// Shares a value in a [`SyncPool`](crate::SyncPool) between threads, as `Arc` does on the heap.
/// A `SyncArc` is otherwise like a [`PoolRc`].
pub struct SyncArc<T: ?Sized>(pub(super) Strong<T, Shared>);

/// Refers to the value of a [`SyncArc`] without keeping it.
pub struct SyncWeak<T: ?Sized>(pub(super) Weak<T, Shared>);

macro_rules! counted_methods {
    ($Strong:ident, $Weak:ident) => {
        impl<T> $Strong<T> {
            /// Moves the value out if this is the only strong pointer, or gives the pointer back.
            pub fn try_unwrap(this: Self) -> Result<T, Self> {
                this.0.try_unwrap().map_err(Self)
            }

            /// Drops this pointer, and gives the value if it was the last strong one.
            pub fn into_inner(this: Self) -> Option<T> {
                this.0.into_inner()
            }

            /// Returns the value mutably. If there is any other pointer, strong or weak, this one first moves to a
            /// clone in the same pool.
            ///
            /// # Panics
            /// If the pool refuses the clone.
            #[track_caller]
            pub fn make_mut(this: &mut Self) -> &mut T
            where
                T: Clone,
            {
                if this.0.get_mut().is_none() {
                    this.0 = or_panic(this.0.sibling(T::clone(this)));
                }
                this.0.get_mut().expect("there is no other pointer")
            }
        }

        impl<T: ?Sized> $Strong<T> {
            /// A weak pointer to the value.
            #[inline]
            pub fn downgrade(this: &Self) -> $Weak<T> {
                $Weak(this.0.downgrade())
            }

            /// Returns the value mutably, unless there is any other pointer, strong or weak.
            #[inline]
            pub fn get_mut(this: &mut Self) -> Option<&mut T> {
                this.0.get_mut()
            }

            /// The number of strong pointers.
            pub fn strong_count(this: &Self) -> usize {
                this.0.counts().get().0
            }

            /// The number of weak pointers.
            pub fn weak_count(this: &Self) -> usize {
                this.0.counts().get().1
            }

            /// Where the value is.
            pub fn as_ptr(this: &Self) -> *const T {
                this.0.as_ptr()
            }

            /// Whether both point to the same value.
            pub fn ptr_eq(this: &Self, other: &Self) -> bool {
                core::ptr::eq(this.0.counts(), other.0.counts())
            }
        }

        impl<T: ?Sized> Deref for $Strong<T> {
            type Target = T;

            #[inline(always)]
            fn deref(&self) -> &T {
                self.0.get()
            }
        }

        impl<T: ?Sized> Clone for $Strong<T> {
            #[inline(always)]
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> $Weak<T> {
            /// Makes a weak pointer that refers to nothing, and is in no pool.
            pub const fn new() -> Self {
                Self(Weak::nothing())
            }
        }

        impl<T: ?Sized> $Weak<T> {
            /// A strong pointer, unless the value has been dropped.
            #[inline]
            pub fn upgrade(&self) -> Option<$Strong<T>> {
                self.0.upgrade().map($Strong)
            }

            /// The number of strong pointers.
            pub fn strong_count(&self) -> usize {
                self.0.counts().map_or(0, |counts| counts.get().0)
            }

            /// Whether both refer to the same value, or both to nothing.
            pub fn ptr_eq(&self, other: &Self) -> bool {
                self.0.address() == other.0.address()
            }
        }

        impl<T> Default for $Weak<T> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<T: ?Sized> Clone for $Weak<T> {
            #[inline]
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T: ?Sized> fmt::Debug for $Weak<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("(Weak)")
            }
        }

        impl<T: ?Sized + RefUnwindSafe> UnwindSafe for $Strong<T> {}
        impl<T: ?Sized + RefUnwindSafe> UnwindSafe for $Weak<T> {}
        impl<T: ?Sized + RefUnwindSafe> RefUnwindSafe for $Weak<T> {}
    };
}

counted_methods!(PoolRc, PoolWeak);
counted_methods!(SyncArc, SyncWeak);
