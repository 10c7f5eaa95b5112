//! Iterating over a pool by value.

use core::iter::FusedIterator;

use super::ObjectPool;
use super::handle::Handle;

/// The iterator of an [`ObjectPool`] that is given up. It drops the objects that it has not given.
#[must_use = "iterators are lazy"]
pub struct IntoObjects<T> {
    pool: ObjectPool<T>,
    /// The slot that was given last. Those before it are empty.
    last_index: u32,
}

impl<T> IntoIterator for ObjectPool<T> {
    type Item = (Handle<T>, T);
    type IntoIter = IntoObjects<T>;

    fn into_iter(self) -> IntoObjects<T> {
        IntoObjects { pool: self, last_index: 0 }
    }
}

impl<T> Iterator for IntoObjects<T> {
    type Item = (Handle<T>, T);

    fn next(&mut self) -> Option<Self::Item> {
        let handle = self.pool.0.first_from_group_of(self.last_index)?;
        self.last_index = handle.index;
        Some((handle, self.pool.remove(handle)?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.pool.len(), Some(self.pool.len()))
    }
}

impl<T> ExactSizeIterator for IntoObjects<T> {}
impl<T> FusedIterator for IntoObjects<T> {}
