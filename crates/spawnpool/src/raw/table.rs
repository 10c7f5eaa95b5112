//! A sparse array that any thread can read and extend without a lock.

use super::memory::leak_on_system_heap;
use crate::sys::sync::OnceRef;

const RUN_LEN: usize = 1 << 10;
const RUNS: usize = 1 << 12;
pub(crate) const MAX_TABLE_LEN: usize = RUNS * RUN_LEN;

/// A `T` for each index below `MAX_TABLE_LEN`; larger ones wrap. The items are made a run at a
/// time, and never freed.
pub(crate) struct Table<T: 'static>(&'static Runs<T>);

pub(crate) type Runs<T> = [OnceRef<[T; RUN_LEN]>; RUNS];

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Table<T> {}

impl<T: Default + Sync> Table<T> {
    pub(crate) const fn on(runs: &'static Runs<T>) -> Self {
        Self(runs)
    }

    /// `None`, here and below, means that the system has no memory for it.
    pub(crate) fn new() -> Option<Self> {
        leak_on_system_heap().map(Self)
    }

    #[inline(always)]
    pub(crate) fn get(self, index: u32) -> Option<&'static T> {
        Some(&self.0[index as usize / RUN_LEN % RUNS].get()?[index as usize % RUN_LEN])
    }

    pub(crate) fn get_or_make(self, index: u32) -> Option<&'static T> {
        self.get(index).or_else(|| {
            // If another thread wins a race to make this run, ours goes unused.
            self.0[index as usize / RUN_LEN % RUNS].set(leak_on_system_heap()?);
            self.get(index)
        })
    }
}
