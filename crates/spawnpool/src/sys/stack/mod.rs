//! Walks the calling thread's stack, as offsets in modules.
//!
//! On Linux the walk is our own. It takes no lock, allocates nothing, and ends quietly at a frame that
//! makes no sense, such as the filler at the top of a fiber's stack. Elsewhere it is the system's.

#[cfg(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
)))]
#[cfg_attr(all(windows, not(miri)), path = "windows.rs")]
#[cfg_attr(not(all(windows, not(miri))), path = "portable.rs")]
mod system;

// So that it is tested on a system that we can run.
#[cfg(all(test, target_os = "linux", target_arch = "x86_64", not(miri)))]
#[allow(dead_code, reason = "only its tests are run")]
mod portable;

pub(crate) use system::{Walker, fingerprint_at, whole_path};

pub(crate) const MEMO_LEN: usize = 512;

/// What speeds up a walker's next walk. It starts as zeroes, and is too large to be made on a small stack.
pub(crate) type Memo = [[u64; 2]; MEMO_LEN];

/// The program or a library, while it is loaded.
pub(crate) struct Module<'a> {
    /// Tells it from any other, and from another build that is later loaded in its place.
    pub(crate) fingerprint: u64,
    /// What is added to the addresses in its file.
    pub(crate) bias: usize,
    /// As the loader has it. The program's may be empty.
    pub(crate) name: &'a [u8],
    pub(crate) build_id: &'a [u8],
}

/// The file of a module, from its `whole_path`.
pub(crate) fn file_of(path: &[u8]) -> std::path::PathBuf {
    #[cfg(unix)]
    let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(path);
    #[cfg(not(unix))]
    let path = &*alloc::string::String::from_utf8_lossy(path);
    if path.is_empty() { crate::sys::os::program_path() } else { path.into() }
}

/// One step of a hash whose high bits are the best.
#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

fn mix_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_ne_bytes(word));
    words.chain(rest.iter().map(|&byte| byte.into())).fold(hash, mix)
}
