//! With checks: the frees that say a size.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::LazyLock;

use spawnpool::__private::check_size;

use crate::calls::free;

type Delete = unsafe extern "C" fn(Option<NonNull<u8>>);

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(memory: Option<NonNull<u8>>, size: usize) {
    // SAFETY: passed on from the caller.
    unsafe { free(memory.inspect(|&memory| check_size(memory, size.max(1)))) }
}

/// `operator delete(void *, size_t)`. Like the standard one, it leads to the one without a size.
#[unsafe(export_name = "_ZdlPvm")]
unsafe extern "C" fn sized_delete(memory: Option<NonNull<u8>>, size: usize) {
    // A program's own `operator new` may ask `malloc` for any size.
    static HAS_STANDARD_NEW: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: zeroes are a valid `Dl_info`, and a name that is found is a C string.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, c"_Znwm".as_ptr()), &mut found) != 0
                && CStr::from_ptr(found.dli_fname).to_string_lossy().contains("c++")
        }
    });
    static DELETE: LazyLock<Option<Delete>> = LazyLock::new(|| {
        // SAFETY: the symbol, if there is one, has this type.
        unsafe {
            std::mem::transmute::<*mut libc::c_void, Option<Delete>>(libc::dlsym(
                libc::RTLD_DEFAULT,
                c"_ZdlPv".as_ptr(),
            ))
        }
    });
    // SAFETY: passed on from the caller.
    unsafe {
        memory.filter(|_| *HAS_STANDARD_NEW).inspect(|&memory| check_size(memory, size.max(1)));
        DELETE.unwrap_or(free)(memory)
    }
}
