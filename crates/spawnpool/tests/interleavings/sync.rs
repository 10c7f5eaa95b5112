//! The library's `sync` module, on loom's atomics.

#[path = "../../src/sync/chain.rs"]
mod chain;
#[path = "../../src/sync/counter.rs"]
mod counter;
#[path = "../../src/sync/inspection.rs"]
mod inspection;
#[path = "../../src/sync/lock.rs"]
mod lock;
#[path = "../../src/sync/once.rs"]
mod once;
#[path = "../../src/sync/references.rs"]
mod references;
#[path = "../../src/sync/seat.rs"]
mod seat;
#[path = "../../src/sync/summary.rs"]
mod summary;

pub(crate) use {
    chain::*, counter::*, inspection::*, lock::*, once::*, references::*, seat::*, summary::*,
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
    lazy!(AtomicBool: bool, AtomicIsize: isize, AtomicPtr<T>: *mut T, AtomicU16: u16, AtomicU32: u32);
    lazy!(AtomicU64: u64, AtomicUsize: usize);
}
