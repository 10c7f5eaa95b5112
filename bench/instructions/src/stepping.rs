//! Counts instructions on x86-64 Windows, where there is no valgrind, by the processor's trap after each one.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const TRAP_FLAG: u32 = 0x100;
const SINGLE_STEP: u32 = 0x8000_0004;
/// Of `EFlags` in a `CONTEXT`.
const FLAGS_OFFSET: usize = 0x44;

static STEPS: AtomicU64 = AtomicU64::new(0);
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

/// `EXCEPTION_POINTERS`. A record starts with its code.
#[repr(C)]
struct Exception {
    code: *const u32,
    context: *mut u32,
}

unsafe extern "system" {
    fn AddVectoredExceptionHandler(
        is_first: u32,
        handler: unsafe extern "system" fn(&Exception) -> i32,
    ) -> usize;
}

unsafe extern "system" fn on_exception(exception: &Exception) -> i32 {
    // SAFETY: the system gives a whole record and context.
    unsafe {
        if *exception.code != SINGLE_STEP {
            return 0;
        }
        STEPS.fetch_add(1, Relaxed);
        let flags = exception.context.byte_add(FLAGS_OFFSET);
        *flags = if IS_COUNTING.load(Relaxed) { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }
    -1
}

pub(crate) fn count(work: impl FnOnce()) -> u64 {
    IS_COUNTING.store(true, Relaxed);
    // SAFETY: the handler takes each trap, and the stack is left as it was.
    unsafe {
        AddVectoredExceptionHandler(1, on_exception);
        std::arch::asm!("pushfq", "or dword ptr [rsp], {}", "popfq", const TRAP_FLAG);
    }
    work();
    IS_COUNTING.store(false, Relaxed);
    STEPS.load(Relaxed)
}
