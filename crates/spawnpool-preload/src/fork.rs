//! Makes our handlers the innermost around a `fork`.
//!
//! The heap's locks must be taken after every other handler has prepared, since those may allocate
//! or wait for a thread that does. Handlers prepare in the reverse of the order in which they were
//! registered, so ours go first, whoever comes to register one.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spawnpool::__private::guard_forks;

type Handler = Option<unsafe extern "C" fn()>;
type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;

unsafe extern "C" {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = register_ours;

extern "C" fn register_ours() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Relaxed) {
        crate::tls::in_library(guard_forks);
        // `fork` takes this lock after all handlers, and its holder may wait for one who allocates.
        // SAFETY: the lock is recursive, and these are the calls that `fork` itself makes.
        unsafe { libc::pthread_atfork(Some(_IO_list_lock), Some(_IO_list_unlock), Some(in_child)) };
    }
}

unsafe extern "C" fn in_child() {
    // SAFETY: the child has one thread, which took this lock before the `fork`.
    unsafe { _IO_list_resetlock() };
    crate::swaps::note_fork_in_child();
}

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: Handler,
    parent: Handler,
    child: Handler,
    module: *mut c_void,
) -> c_int {
    register_ours();
    // SAFETY: this is glibc's function of the same name and type.
    unsafe {
        let next = crate::glibc::hidden(c"__register_atfork");
        let next = std::mem::transmute::<*mut c_void, Option<Register>>(next);
        next.map_or(libc::ENOMEM, |register| register(prepare, parent, child, module))
    }
}
