//! Iterators that take the objects out of a pool, and the traits that put them in.

use core::iter::FusedIterator;

use super::ObjectPool;
use super::handle::Handle;
use super::raw::{RawObjects, Removing};
use crate::backing::Config;
use crate::error::or_panic;

impl<T> ObjectPool<T> {
    /// Removes every object, and gives each with its handle, in the order of their slots. Dropping
    /// the iterator clears the pool. The blocks stay.
    #[inline]
    pub fn drain(&mut self) -> DrainObjects<'_, T> {
        DrainObjects(Removing::new::<T>(&mut self.0))
    }
}

/// The iterator of an [`ObjectPool`] that is consumed by `into_iter`. Dropping the iterator drops the remaining
/// objects.
#[must_use = "iterators are lazy"]
pub struct IntoObjects<T>(Removing<RawObjects<T>>);

/// The iterator of [`ObjectPool::drain`]. If the iterator is leaked, the remaining objects stay in the pool.
pub struct DrainObjects<'a, T>(Removing<&'a mut RawObjects<T>>);

impl<T> Drop for DrainObjects<'_, T> {
    fn drop(&mut self) {
        self.0.clear::<T>();
    }
}

macro_rules! removing_iterator {
    ($Iterator:ty) => {
        impl<T> Iterator for $Iterator {
            type Item = (Handle<T>, T);

            #[inline(always)]
            fn next(&mut self) -> Option<Self::Item> {
                self.0.next(false)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                let len = self.0.pool().slots.len();
                (len, Some(len))
            }
        }

        impl<T> DoubleEndedIterator for $Iterator {
            #[inline(always)]
            fn next_back(&mut self) -> Option<Self::Item> {
                self.0.next(true)
            }
        }

        impl<T> ExactSizeIterator for $Iterator {}
        impl<T> FusedIterator for $Iterator {}
    };
}

removing_iterator!(IntoObjects<T>);
removing_iterator!(DrainObjects<'_, T>);

impl<T> IntoIterator for ObjectPool<T> {
    type Item = (Handle<T>, T);
    type IntoIter = IntoObjects<T>;

    fn into_iter(self) -> IntoObjects<T> {
        IntoObjects(Removing::new::<T>(self.0))
    }
}

/// A growing pool with the default [`Config`].
impl<T> Default for ObjectPool<T> {
    #[track_caller]
    fn default() -> Self {
        or_panic(Self::new(Config::new()))
    }
}

/// Panics if the pool refuses an object.
impl<T> Extend<T> for ObjectPool<T> {
    #[track_caller]
    fn extend<I: IntoIterator<Item = T>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}

/// A growing pool with the default [`Config`].
impl<T> FromIterator<T> for ObjectPool<T> {
    fn from_iter<I: IntoIterator<Item = T>>(objects: I) -> Self {
        let mut pool = Self::default();
        pool.extend(objects);
        pool
    }
}
