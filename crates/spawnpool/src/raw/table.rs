//! A sparse array that any thread can read and extend without a lock.

use crate::sys::lasting_memory;
use crate::sys::sync::OnceRef;

const RUN_LEN: usize = 1 << 8;
/// Enough for 67 million budgets, which take some 20 GiB. With 32 bits, for 4 million.
const RUNS: usize = if usize::BITS < 64 { 1 << 14 } else { 1 << 18 };

/// A `T` for each index of `LEN` runs. The items are made a run at a time, and never freed.
pub(crate) struct Table<T: 'static, const LEN: usize = RUNS>([OnceRef<[T; RUN_LEN]>; LEN]);

impl<T: Default + Sync, const LEN: usize> Table<T, LEN> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceRef::new() }; LEN])
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Option<&'static T> {
        Some(&self.0.get(index as usize / RUN_LEN)?.get()?[index as usize % RUN_LEN])
    }

    /// `None` if the index is past the end, or the system has no memory for it.
    pub(crate) fn get_or_make(&self, index: u32) -> Option<&'static T> {
        self.get(index).or_else(|| {
            // If another thread wins a race to make this run, ours goes unused.
            let run = self.0.get(index as usize / RUN_LEN)?;
            run.set((&*lasting_memory::on_system_heap(RUN_LEN)?).try_into().ok()?);
            self.get(index)
        })
    }
}

/// How many runs hold an item for each `group` of those in two whole tables.
pub(super) const fn runs_for_groups_of(group: usize) -> usize {
    (2 * RUNS).div_ceil(group)
}
