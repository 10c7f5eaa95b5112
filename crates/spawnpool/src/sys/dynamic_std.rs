//! Stops a program in which we are the global allocator and the standard library has another.
//!
//! rustc does that when it links the standard library dynamically. Each would then free the other's blocks.

use core::cell::Cell;
use core::fmt::{self, Write};
use core::hint::black_box;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::os;

const UNCHECKED: u8 = 0;
const CHECKING: u8 = 1;
const CHECKED: u8 = 2;

static STAGE: AtomicU8 = AtomicU8::new(UNCHECKED);

std::thread_local!(static HAS_COME_BACK: Cell<bool> = const { Cell::new(false) });

const REMEDY: &str = "the standard library is linked dynamically, by Bevy's `dynamic_linking` or `-Cprefer-dynamic`, and \
    rustc then gives it another allocator than the game's. Leave ours out of such builds, by the feature of your \
    game that turns that on:\n\n    \
    #[cfg(not(feature = \"dynamic_linking\"))]\n    \
    #[global_allocator]";

/// For each slow path of the heap. The first allocation or free of a process takes one.
#[inline(always)]
pub(crate) fn require_one_allocator() {
    if STAGE.load(Relaxed) != CHECKED {
        check();
    }
}

#[cold]
fn check() {
    if STAGE.compare_exchange(UNCHECKED, CHECKING, Relaxed, Relaxed).is_err() {
        return HAS_COME_BACK.set(true);
    }
    // The probes call the global allocator from within it, which a wrapper with a lock could not bear. So they are
    // made only where the alternative is a crash.
    if is_std_another_module()
        // Its block must not go to the game's allocator, which may be a third one.
        && !comes_here(|| core::mem::forget(std::fmt::format(format_args!("{}", black_box(0)))))
        && comes_here(|| drop(black_box(std::boxed::Box::new(0u8))))
    {
        os::abort(REMEDY);
    }
    STAGE.store(CHECKED, Relaxed);
}

/// The caches are still empty, so an allocation that is ours takes a slow path.
fn comes_here(allocate: impl FnOnce()) -> bool {
    HAS_COME_BACK.set(false);
    allocate();
    HAS_COME_BACK.get()
}

fn is_std_another_module() -> bool {
    /// Learns an address in the standard library from a text of its own. That of a function could be a stub's.
    struct LastText(usize);

    impl Write for LastText {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 = text.as_ptr().addr();
            Ok(())
        }
    }

    let mut text = LastText(0);
    write!(text, "{}", std::io::ErrorKind::NotFound).is_ok()
        && os::module_start(text.0) != os::module_start(STAGE.as_ptr().addr())
}
