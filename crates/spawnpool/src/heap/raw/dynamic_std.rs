//! Stops a program in which we are the global allocator and the standard library has another.
//!
//! rustc does that when it links the standard library dynamically. Each would then free the other's blocks.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::fmt::{self, Write};
use core::hint::black_box;

use super::process;
use crate::sys::os;

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static CONSTRUCTOR: extern "C" fn() = require_one_allocator;

/// The block that we allocate as a test. It is too large for a thread's cache, so the heap's totals show it at once.
const PROBE: Layout = Layout::new::<[u8; 120_000]>();

const REMEDY: &str = "the standard library is linked dynamically, by Bevy's `dynamic_linking` or `-Cprefer-dynamic`, and \
    rustc then gives it another allocator than the game's. Leave ours out of such builds, by the feature of your \
    game that turns that on:\n\n    \
    #[cfg(not(feature = \"dynamic_linking\"))]\n    \
    #[global_allocator]";

extern "C" fn require_one_allocator() {
    // The C library and the `malloc` replacement have a standard library of their own.
    if cfg!(feature = "__unsized") || !is_std_another_module() {
        return;
    }
    // SAFETY: the size is not zero.
    let (block, is_game_ours) = watch_heap(|| unsafe { std::alloc::alloc(PROBE) });
    if !block.is_null() {
        // SAFETY: the block was allocated just now, with this layout.
        unsafe { std::alloc::dealloc(block, PROBE) };
    }
    if is_game_ours {
        // Formatting is compiled into the standard library, and so uses that library's allocator.
        let half = black_box(PROBE.size() / 2);
        let (_text, is_std_ours) = watch_heap(|| std::format!("{0:half$}{0:half$}", ""));
        if !is_std_ours {
            os::abort(REMEDY);
        }
    }
}

/// Runs `probe`, and returns its result and whether our heap served its allocation.
fn watch_heap<T>(probe: impl FnOnce() -> T) -> (T, bool) {
    let before = process::stats().live_bytes;
    let made = black_box(probe());
    (made, process::stats().live_bytes >= before + PROBE.size())
}

fn is_std_another_module() -> bool {
    /// Keeps the address of the last string written to it, to learn an address within the standard library. A
    /// function's address would not do, since it could be that of a stub in our own module.
    struct LastText(usize);

    impl Write for LastText {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 = text.as_ptr().addr();
            Ok(())
        }
    }

    let mut text = LastText(0);
    write!(text, "{}", std::io::ErrorKind::NotFound).is_ok()
        && os::module_start(text.0) != os::module_start((&raw const CONSTRUCTOR).addr())
}
