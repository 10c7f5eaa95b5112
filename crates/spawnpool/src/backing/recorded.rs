//! How an allocator tells the recorder of its values.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::account::Account;
use super::hooks::{Value, ValueHook};
use crate::stats::OwnerKind;
use crate::sys::Hooks;

/// `key`, `size` and `bytes` are as in a [`Value`].
impl Account {
    /// Whether the recorder wants to hear of every value. If not, the calls below do nothing.
    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.watched.path.get().is_some()
    }

    #[inline]
    pub(crate) fn note_value(&self, kind: OwnerKind, key: usize, size: usize, bytes: usize) {
        if let Some(path) = self.watched.path.get().filter(|_| size > 0) {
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
        self.watched.path.get().inspect(|&path| Hooks::values_changed(path, change));
    }

    pub(crate) fn note_classes(&self, mut sizes: impl Iterator<Item = usize>) {
        self.size_watch().inspect(|(watch, name)| watch.note_classes(name, &mut sizes));
    }

    /// For a `Pool` or a `SyncPool`, here and below.
    #[inline]
    pub(crate) fn note_allocated(&self, memory: NonNull<u8>, layout: Layout, bytes: usize) {
        if self.is_recorded() && layout.size() > 0 {
            self.size_watch().inspect(|(watch, name)| watch.allocated(name, layout));
            self.note_value(OwnerKind::Pool, memory.addr().get(), layout.size(), bytes);
        }
    }

    #[inline]
    pub(crate) fn note_freed(&self, memory: NonNull<u8>, layout: Layout, bytes: usize) {
        if self.is_recorded() && layout.size() > 0 {
            self.size_watch().inspect(|(watch, _)| watch.freed(layout));
            self.note_end(OwnerKind::Pool, memory.addr().get());
            self.note_live_bytes(-bytes.cast_signed());
        }
    }
}
