//! The library's `sync` module, on loom's atomics.

#[path = "../../src/sys/sync/counter.rs"]
mod counter;
#[path = "../../src/sys/sync/cursor.rs"]
mod cursor;
#[path = "../../src/sys/sync/inspection.rs"]
mod inspection;
#[path = "../../src/sys/sync/lock.rs"]
mod lock;
#[path = "../../src/sys/sync/mailbox.rs"]
mod mailbox;
#[path = "../../src/sys/sync/marks.rs"]
mod marks;
#[path = "../../src/sys/sync/once.rs"]
mod once;
#[path = "../../src/sys/sync/queue.rs"]
mod queue;
#[path = "../../src/sys/sync/records.rs"]
mod records;
#[path = "../../src/sys/sync/references.rs"]
mod references;
#[path = "../../src/sys/sync/scavenging.rs"]
mod scavenging;
#[path = "../../src/sys/sync/summary.rs"]
mod summary;
#[path = "../../src/sys/sync/turnstile.rs"]
mod turnstile;
#[path = "../../src/sys/sync/window.rs"]
mod window;

pub(crate) use {
    counter::*, cursor::*, inspection::*, lock::*, mailbox::*, marks::*, once::*, queue::*,
    records::*, references::*, scavenging::*, summary::*, turnstile::*, window::*,
};

fn alone(test: fn()) {
    loom::model(test);
}

pub(crate) mod atomic {
    pub(crate) use std::sync::atomic::Ordering;

    // With the fence that another thread imposes on all, a compiler fence acts as a full one.
    pub(crate) use loom::sync::atomic::{fence, fence as compiler_fence};

    /// loom's atomics cannot be made in a `const fn`, so these make one on first use. A model
    /// therefore uses each before it starts a thread.
    macro_rules! lazy {
        ($($Atomic:ident $(<$T:ident>)?: $Value:ty),*) => {$(
            #[derive(Default)]
            pub(crate) struct $Atomic$(<$T>)?($Value, std::sync::OnceLock<loom::sync::atomic::$Atomic$(<$T>)?>);

            impl$(<$T>)? $Atomic$(<$T>)? {
                pub(crate) const fn new(value: $Value) -> Self {
                    Self(value, std::sync::OnceLock::new())
                }
            }

            impl$(<$T>)? std::ops::Deref for $Atomic$(<$T>)? {
                type Target = loom::sync::atomic::$Atomic$(<$T>)?;

                fn deref(&self) -> &Self::Target {
                    self.1.get_or_init(|| loom::sync::atomic::$Atomic::new(self.0))
                }
            }
        )*};
    }
    // SAFETY: the pointer is only the initial value of an atomic one.
    unsafe impl<T> Sync for AtomicPtr<T> {}
    lazy!(AtomicBool: bool, AtomicIsize: isize, AtomicPtr<T>: *mut T, AtomicU16: u16, AtomicU32: u32);
    lazy!(AtomicU8: u8, AtomicU64: u64, AtomicUsize: usize);
}
