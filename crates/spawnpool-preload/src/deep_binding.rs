//! Reaches the plugins that ask glibc itself for `malloc`.
//!
//! One that is loaded with `RTLD_DEEPBIND` looks in its own libraries before ours, and so would give glibc's `free`
//! the blocks that it gets from `strdup` or from the game.

use std::ffi::CStr;

use spawnpool::__private::for_each_module;

/// All that we export and glibc may have, but for its hook on `fork`.
const NAMES: [&CStr; 19] = [
    c"malloc",
    c"calloc",
    c"realloc",
    c"reallocarray",
    c"free",
    c"cfree",
    c"free_sized",
    c"free_aligned_sized",
    c"memalign",
    c"aligned_alloc",
    c"posix_memalign",
    c"valloc",
    c"pvalloc",
    c"malloc_usable_size",
    c"malloc_trim",
    c"mallinfo",
    c"mallinfo2",
    c"malloc_stats",
    c"malloc_info",
];

/// For the constructor, once it has found the functions that ours hide.
pub(crate) fn redirect_glibc() {
    let mut ours = [None; NAMES.len()];
    for_each_module(|module| {
        if module.contains(redirect_glibc as *const () as usize) {
            ours = NAMES.map(|name| Some(module.definition(name)?.address));
        } else if module.file_name() == b"libc.so.6" {
            for (name, ours) in NAMES.iter().zip(ours) {
                if let Some((theirs, ours)) = module.definition(name).zip(ours) {
                    // SAFETY: ours has the same contract, takes glibc's blocks too, and is never unloaded.
                    unsafe { theirs.redirect(ours) };
                }
            }
        }
    });
}
