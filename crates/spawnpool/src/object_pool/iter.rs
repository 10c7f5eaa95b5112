//! Iterators that take the objects out of a pool, and the traits that put them in.

use core::iter::FusedIterator;

use super::ObjectPool;
use super::handle::Handle;
use crate::backing::Config;
use crate::error::or_panic;

impl<T> ObjectPool<T> {
    /// Removes the first object from this slot on, and moves `index` past it.
    fn remove_from(&mut self, index: &mut usize) -> Option<(Handle<T>, T)> {
        let handle = self.0.first_from(*index)?;
        *index = handle.index as usize + 1;
        Some((handle, self.remove(handle)?))
    }

    /// Removes every object, and gives each with its handle, in the order of their slots. Dropping
    /// the iterator drops the rest. The blocks stay.
    pub fn drain(&mut self) -> DrainObjects<'_, T> {
        DrainObjects { pool: self, next_index: 0 }
    }
}

/// The iterator of an [`ObjectPool`] that is given up. It drops the objects that it has not given.
#[must_use = "iterators are lazy"]
pub struct IntoObjects<T> {
    pool: ObjectPool<T>,
    next_index: usize,
}

/// The iterator of [`ObjectPool::drain`]. If it is leaked, the objects that it has not given stay.
pub struct DrainObjects<'a, T> {
    pool: &'a mut ObjectPool<T>,
    next_index: usize,
}

impl<T> Drop for DrainObjects<'_, T> {
    fn drop(&mut self) {
        self.pool.clear();
    }
}

macro_rules! removing_iterator {
    ($Iterator:ty) => {
        impl<T> Iterator for $Iterator {
            type Item = (Handle<T>, T);

            fn next(&mut self) -> Option<Self::Item> {
                (!self.pool.is_empty()).then(|| self.pool.remove_from(&mut self.next_index))?
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.pool.len(), Some(self.pool.len()))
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
        IntoObjects { pool: self, next_index: 0 }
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
