//! Records that threads claim for as long as they live, and that later threads reuse.
//!
//! A record is never freed, so any thread may read all of them at any time without a lock.

use crate::sys::sync::OnceRef;

/// A list of records that only grows.
pub struct ThreadRecords<T: 'static>(OnceRef<T>);

/// A member of [`ThreadRecords`].
pub trait Chained: Sized + Sync {
    /// The records after this one.
    fn rest(&self) -> &ThreadRecords<Self>;
}

/// A member that a thread can claim.
pub trait ThreadRecord: Chained {
    /// Makes it the calling thread's, unless it is another's.
    fn try_claim(&self) -> bool;
}

impl<T: Chained> ThreadRecords<T> {
    /// An empty list.
    pub const fn empty() -> Self {
        Self(OnceRef::new())
    }

    /// Every record, claimed or not, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.0.get(), |record| record.rest().0.get())
    }

    /// Adds a record that is in no list.
    pub fn add(&self, new: &'static T) {
        let mut end = self;
        while let Some(record) = end.0.get().or_else(|| (!end.0.set(new)).then(|| end.0.get())?) {
            end = record.rest();
        }
    }
}

impl<T: ThreadRecord> ThreadRecords<T> {
    /// Claims a record that no thread has. If there is none, it adds the new one that `make` gives.
    pub fn claim(&self, make: impl FnOnce() -> Option<&'static T>) -> Option<&'static T> {
        let add_new = || make().filter(|new| new.try_claim()).inspect(|new| self.add(new));
        self.iter().find(|record| record.try_claim()).or_else(add_new)
    }
}
