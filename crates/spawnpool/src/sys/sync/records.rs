//! A list with a record for each thread.
//!
//! A record is never freed, so any thread may read all of them at any time without a lock.

use crate::sys::sync::OnceRef;

/// A list of records that only grows.
pub(crate) struct ThreadRecords<T: 'static>(OnceRef<T>);

/// A member of [`ThreadRecords`].
pub(crate) trait Chained: Sized + Sync {
    /// The records after this one.
    fn rest(&self) -> &ThreadRecords<Self>;
}

impl<T: Chained> ThreadRecords<T> {
    /// An empty list.
    pub(crate) const fn empty() -> Self {
        Self(OnceRef::new())
    }

    /// Every record, claimed or not, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.0.get(), |record| record.rest().0.get())
    }

    /// Adds a record that is in no list.
    pub(crate) fn add(&self, new: &'static T) {
        let mut end = self;
        while let Some(record) = end.0.get().or_else(|| (!end.0.set(new)).then(|| end.0.get())?) {
            end = record.rest();
        }
    }
}
