//! Records that threads claim for as long as they live, and that later threads reuse.
//!
//! A record is never freed, so any thread may read all of them at any time without a lock.

use crate::sys::sync::OnceRef;

/// A list of records that only grows.
pub struct ThreadRecords<T: 'static>(OnceRef<T>);

/// A member of [`ThreadRecords`].
pub trait ThreadRecord: Sized + Sync {
    /// The records after this one.
    fn rest(&self) -> &ThreadRecords<Self>;

    /// Makes it the calling thread's, unless it is another's.
    fn try_claim(&self) -> bool;
}

impl<T: ThreadRecord> ThreadRecords<T> {
    /// An empty list.
    pub const fn empty() -> Self {
        Self(OnceRef::new())
    }

    /// Every record, claimed or not, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.0.get(), |record| record.rest().0.get())
    }

    /// Claims a record that no thread has. If there is none, it adds the new one that `make` gives.
    pub fn claim(&self, make: impl FnOnce() -> Option<&'static T>) -> Option<&'static T> {
        if let Some(reused) = self.iter().find(|record| record.try_claim()) {
            return Some(reused);
        }
        let new = make().filter(|record| record.try_claim())?;
        let mut end = self;
        while !end.0.set(new) {
            end = end.0.get().map_or(end, T::rest);
        }
        Some(new)
    }
}
