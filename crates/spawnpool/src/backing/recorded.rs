//! How an allocator notifies the recorder of its values.

use core::ptr::NonNull;

use super::account::Account;
use crate::budget::{Demand, PathNumber, RecorderHook, Value};
use crate::classes::{FIRST_RUN_STEP, LARGEST_FIRST_RUN};
use crate::stats::OwnerKind;
use crate::sys::Hooks;

/// `key`, `size` and `bytes` are as in a [`Value`].
impl Account {
    /// Whether the recorder wants to learn of every value. If not, the calls below do nothing.
    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        cfg!(feature = "std") && self.path.is_some()
    }

    /// What the recorder calls it.
    #[inline]
    pub(crate) fn path(&self) -> Option<PathNumber> {
        self.path
    }

    #[inline]
    pub(crate) fn note_value(&self, kind: OwnerKind, key: usize, size: usize, bytes: usize) {
        if let Some(path) = self.path.filter(|_| size > 0) {
            Hooks::value_allocated(Value { path, kind, key, size, bytes });
        }
    }

    /// It must come before their memory is used again.
    #[inline]
    pub(crate) fn note_end(&self, kind: OwnerKind, key: usize) {
        if self.is_recorded() {
            Hooks::values_ended(kind, key);
        }
    }

    #[inline]
    pub(crate) fn note_live_bytes(&self, change: isize) {
        self.path.inspect(|&path| Hooks::values_changed(path, change));
    }

    pub(crate) fn note_classes(&self, mut sizes: impl Iterator<Item = usize>) {
        self.demand_counter().inspect(|counter| counter.note_classes(&mut sizes));
    }

    /// For a `Pool` or a `SyncPool`, here and below.
    #[inline]
    pub(crate) fn note_demand(&self, demand: Demand, change: isize) {
        if self.is_recorded() {
            self.demand_counter().inspect(|counter| counter.count(demand, change));
        }
    }

    /// A share's peak has risen, or has gone to 0 with the share.
    #[inline]
    pub(crate) fn note_share_peak(&self, before: usize, now: usize) {
        for bytes in
            (0..=LARGEST_FIRST_RUN).step_by(FIRST_RUN_STEP).take_while(|_| self.is_recorded())
        {
            if (now > bytes) != (before > bytes) {
                self.note_demand(Demand::ShareOver(bytes), if now > bytes { 1 } else { -1 });
            }
        }
    }

    #[inline]
    pub(crate) fn note_allocated(&self, memory: NonNull<u8>, value: Demand, bytes: usize) {
        if self.is_recorded() && value.size() > 0 {
            self.note_demand(value, 1);
            self.note_value(OwnerKind::Pool, memory.addr().get(), value.size(), bytes);
        }
    }

    #[inline]
    pub(crate) fn note_freed(&self, memory: NonNull<u8>, value: Demand, bytes: usize) {
        if self.is_recorded() && value.size() > 0 {
            self.note_demand(value, -1);
            self.note_end(OwnerKind::Pool, memory.addr().get());
            self.note_live_bytes(-bytes.cast_signed());
        }
    }
}

impl Demand {
    /// What was asked for, if it is a value.
    #[inline]
    fn size(self) -> usize {
        match self {
            Self::Value(layout) | Self::ValueInRun(layout) => layout.size(),
            _ => 0,
        }
    }
}
