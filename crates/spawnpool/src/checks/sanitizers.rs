//! The only code that speaks to AddressSanitizer, LeakSanitizer and valgrind.
//!
//! A sanitizer's functions are weak symbols, and valgrind's requests do nothing on a real processor,
//! so one build serves with and without them.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::ARE_ON;

type RangeCall = unsafe extern "C" fn(*const u8, usize);

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
macro_rules! weak {
    ($name:literal) => {{
        let call: Option<RangeCall>;
        // SAFETY: this reads the symbol's address, which is null unless a sanitizer defines it.
        unsafe {
            let address: *const ();
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            call = core::mem::transmute::<*const (), Option<RangeCall>>(address);
        }
        call
    }};
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
)))]
macro_rules! weak {
    ($name:literal) => {
        None::<RangeCall>
    };
}

fn call(function: Option<RangeCall>, memory: NonNull<u8>, bytes: usize) {
    // SAFETY: each only changes what the sanitizer believes about the range.
    function.inspect(|function| unsafe { function(memory.as_ptr(), bytes) });
}

/// Notifies the leak checker of a mapping, or it would not see the pointers in our pages.
#[cfg(feature = "std")]
pub(crate) fn note_mapping(memory: NonNull<u8>, bytes: usize, is_mapped: bool) {
    let function = match is_mapped {
        true => weak!("__lsan_register_root_region"),
        false => weak!("__lsan_unregister_root_region"),
    };
    call(function, memory, bytes);
}

/// Each is memcheck's request of that meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    None = 0x4D43_0000,
    Uninitialised,
    Initialised,
}

/// Whether a tool reports bad accesses as they happen.
#[inline(always)]
pub(super) fn is_running() -> bool {
    ARE_ON && is_tool_present()
}

#[inline]
fn is_tool_present() -> bool {
    const RUNNING_ON_VALGRIND: usize = 0x1001;
    /// 0 until it is known.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        let is_running = weak!("__asan_poison_memory_region").is_some()
            || ask_valgrind(RUNNING_ON_VALGRIND, 0, 0) != 0;
        ANSWER.store(1 + u8::from(is_running), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

#[inline(always)]
pub(super) fn set_access(memory: NonNull<u8>, bytes: usize, access: Access) {
    if is_running() {
        notify(memory, bytes, access);
    }
}

#[cold]
fn notify(memory: NonNull<u8>, bytes: usize, access: Access) {
    let function = match access {
        Access::None => weak!("__asan_poison_memory_region"),
        _ => weak!("__asan_unpoison_memory_region"),
    };
    call(function, memory, bytes);
    ask_valgrind(access as usize, memory.addr().get(), bytes);
}

/// Gives 0 without valgrind.
fn ask_valgrind(request: usize, first: usize, second: usize) -> usize {
    let (_arguments, mut _answer) = ([request, first, second, 0, 0, 0], 0);
    #[cfg(all(target_arch = "x86_64", unix, not(miri)))]
    // SAFETY: the rotations add up to whole turns. Valgrind knows the sequence, and reads the array.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") _arguments.as_ptr(), inout("rdx") _answer, options(nostack),
        );
    }
    _answer
}
