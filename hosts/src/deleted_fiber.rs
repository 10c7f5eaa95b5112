//! Windows calls the callbacks of fiber-local storage when a fiber is deleted, too, so they cannot tell a thread's end.

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::null_mut;

use crate::HEAP;

type Pointer = *mut c_void;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn CreateThread(
        security: Pointer,
        stack_bytes: usize,
        start: unsafe extern "system" fn(Pointer) -> u32,
        argument: Pointer,
        flags: u32,
        id: Pointer,
    ) -> Pointer;
    fn WaitForSingleObject(thread: Pointer, milliseconds: u32) -> u32;
    fn ConvertThreadToFiber(argument: Pointer) -> Pointer;
    fn CreateFiber(
        stack_bytes: usize,
        start: unsafe extern "system" fn(Pointer),
        argument: Pointer,
    ) -> Pointer;
    fn SwitchToFiber(fiber: Pointer);
    fn DeleteFiber(fiber: Pointer);
}

/// The count is no part of the API, so it comes from the debug text.
fn locks() -> u64 {
    let text = format!("{HEAP:?}");
    text.rsplit(": ").next().unwrap().trim_end_matches([' ', '}', ')']).parse().unwrap()
}

unsafe extern "system" fn job(scheduler: Pointer) {
    drop(black_box(Box::new(0u64)));
    // SAFETY: that fiber is waiting for this one.
    unsafe { SwitchToFiber(scheduler) };
}

/// The thread is not `std`'s, so that its very first allocation is in the fiber.
unsafe extern "system" fn worker(taken: Pointer) -> u32 {
    // SAFETY: the job has yielded when it is deleted, and `taken` outlives this thread.
    unsafe {
        let fiber = CreateFiber(0, job, ConvertThreadToFiber(null_mut()));
        SwitchToFiber(fiber);
        DeleteFiber(fiber);
        let before = locks();
        (0..100_000u64).for_each(|number| drop(black_box(Box::new(number))));
        taken.cast::<u64>().write(locks() - before);
    }
    0
}

pub(crate) fn leaves_its_threads_cache_open() {
    let mut taken = u64::MAX;
    // SAFETY: the thread has ended before its result is read.
    unsafe {
        let thread = CreateThread(null_mut(), 0, worker, (&raw mut taken).cast(), 0, null_mut());
        WaitForSingleObject(thread, u32::MAX);
    }
    assert!(taken < 100, "{taken} locks");
}

unsafe extern "system" fn end_as_a_fiber(_: Pointer) -> u32 {
    // SAFETY: the thread is no fiber yet.
    unsafe { ConvertThreadToFiber(null_mut()) };
    drop(black_box(Vec::from_iter((1..2000).map(|size| vec![1u8; size / 2]))));
    0
}

pub(crate) fn a_thread_that_ends_as_one_leaves_nothing_behind() {
    let wave = |threads| {
        for _ in 0..threads {
            // SAFETY: the thread takes no argument.
            unsafe {
                let thread = CreateThread(null_mut(), 0, end_as_a_fiber, null_mut(), 0, null_mut());
                WaitForSingleObject(thread, u32::MAX);
            }
        }
        HEAP.stats().reserved_bytes
    };
    let (before, after) = (wave(10), wave(300));
    assert!(after < before + (1 << 20), "{before} {after}");
}
