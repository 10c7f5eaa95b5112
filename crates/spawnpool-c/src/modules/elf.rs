//! With ELF, every lookup of `free` ends in one of a few modules. We lead those lookups to our function.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{for_each_module, rebind};

use crate::heap::free_or_pass_on;

/// The `free` that the process had, which may be that of another copy of us.
static HIDDEN: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn free(memory: Option<NonNull<u8>>) {
    type Free = unsafe extern "C" fn(Option<NonNull<u8>>);
    // SAFETY: it is a block of ours or of that function, which was stored before this could be called.
    unsafe { free_or_pass_on(memory, || transmute::<usize, Free>(HIDDEN.load(Relaxed))(memory)) }
}

/// What a lookup gives, if the function came with the program.
fn first_definition(name: &CStr) -> Option<usize> {
    let mut first = None;
    for_each_module(|module| first = first.or_else(|| Some(module.definition(name)?.address)));
    first
}

/// Keeps a plugin from being unloaded, since other modules are about to call into it.
fn stay_loaded() {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let (mut own_path, mut is_program) = (None, true);
    for_each_module(|module| {
        if !std::mem::take(&mut is_program) && module.contains(HIDDEN.as_ptr().addr()) {
            own_path = CString::new(module.path()).ok();
        }
    });
    // If we named `dlopen`, the linker would warn of it in every static program.
    if let Some((path, open)) = own_path.zip(first_definition(c"dlopen")) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: that is the function's type, and the path is a C string.
        unsafe { transmute::<usize, Open>(open)(path.as_ptr(), flags) };
    }
}

pub(super) fn share() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // A static program has none, and no other modules.
        let Some(hidden) = first_definition(c"free") else { return };
        HIDDEN.store(hidden, Relaxed);
        stay_loaded();
        let ours = free as *const () as usize;
        // SAFETY: our function passes on all that is not ours, and stays loaded. This runs among the constructors,
        // when no other thread loads a module.
        unsafe {
            for_each_module(|module| {
                if let Some(definition) =
                    module.definition(c"free").filter(|it| it.address == hidden)
                {
                    definition.redirect(ours);
                }
            });
            rebind(&[(c"free", hidden, ours)]);
        }
    });
}

/// Every sanitizer that watches the heap has this function.
pub(super) fn has_sanitizer() -> bool {
    first_definition(c"__sanitizer_get_allocated_size").is_some()
}
