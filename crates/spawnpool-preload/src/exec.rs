//! Gives a recorded process's children our variables, even if a launcher has dropped them.
//!
//! `system`, `posix_spawn` and each `exec` end in glibc's `execve` without a lookup, so its first instructions are
//! replaced by a jump to ours. That runs in the child of a `vfork` too, so it allocates nothing and takes no lock.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null;
use std::sync::OnceLock;

use spawnpool::__private::for_each_module;

const VARIABLES: [&str; 3] =
    ["SPAWNPOOL_RUN_PROFILE", "SPAWNPOOL_RUN_NO_HUGE_PAGES", "SPAWNPOOL_SAMPLE"];
const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// The new environment is on the stack, of which a child of `posix_spawn` has 32 KiB.
const MOST_ENTRIES: usize = 1024;
const MOST_PRELOAD_BYTES: usize = 4096;

/// What the process began with.
struct Inherited {
    library: Vec<u8>,
    /// Those of `VARIABLES` that are set, as `NAME=value`. The first is always there.
    entries: Vec<CString>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

type Strings = *const *const c_char;

/// For the constructor of a process that is recorded.
pub(crate) fn intercept() {
    let entry = |name: &&str| {
        CString::new([name.as_bytes(), b"=", &std::env::var_os(name)?.into_vec()].concat()).ok()
    };
    let ours = execve as *const () as usize;
    for_each_module(|module| {
        if module.contains(ours) {
            let entries = VARIABLES.iter().filter_map(entry).collect();
            _ = INHERITED.set(Inherited { library: module.path().into(), entries });
        } else if module.file_name() == b"libc.so.6"
            && let Some(theirs) = module.definition(c"execve")
            && let jump = jump_to(ours)
            && theirs.bytes >= size_of_val(&jump)
            && theirs.address.is_multiple_of(size_of::<usize>())
        {
            // SAFETY: the jump fits in the function, ours does its work, and the game has not begun.
            unsafe {
                module.overwrite(theirs.address, &jump);
                #[cfg(target_arch = "aarch64")]
                __clear_cache(theirs.address, theirs.address + size_of_val(&jump));
            }
        }
    });
}

/// `endbr64; nop; nop; jmp [rip + 4]`, four traps, and the address.
#[cfg(target_arch = "x86_64")]
fn jump_to(address: usize) -> [usize; 3] {
    [0x25FF_9090_FA1E_0FF3, 0xCCCC_CCCC_0000_0004, address]
}

/// `bti c; ldr x16, .+12; br x16; nop`, and the address.
#[cfg(target_arch = "aarch64")]
fn jump_to(address: usize) -> [usize; 3] {
    [0x5800_0070_D503_245F, 0xD503_201F_D61F_0200, address]
}

#[cfg(target_arch = "aarch64")]
unsafe extern "C" {
    fn __clear_cache(start: usize, end: usize);
}

unsafe extern "C" fn execve(path: *const c_char, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: these are the caller's arguments, and an environment that outlives the call.
    let exec = |environment: Strings| unsafe {
        libc::syscall(libc::SYS_execve, path, arguments, environment) as c_int
    };
    // SAFETY: an environment is null, or is C strings up to a null.
    let entries = (0..).map_while(|at| unsafe {
        let entry = if given.is_null() { null() } else { given.add(at).read() };
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    });
    match INHERITED.get() {
        Some(inherited) if !inherited.is_whole_in(entries.clone()) => {
            inherited.with_restored(entries, exec).unwrap_or_else(|| {
                let line = "spawnpool: a program is not recorded: its launcher has dropped our variables, \
                            and its environment is too large to add them to\n";
                // SAFETY: the text has this length.
                unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
                exec(given)
            })
        }
        _ => exec(given),
    }
}

fn name_of(entry: &CStr) -> Option<&[u8]> {
    entry.to_bytes().split(|&byte| byte == b'=').next()
}

/// The loader takes the last one.
fn preloads<'a>(entries: impl Iterator<Item = &'a CStr>) -> &'a [u8] {
    entries.filter_map(|entry| entry.to_bytes().strip_prefix(PRELOAD)).last().unwrap_or_default()
}

impl Inherited {
    fn is_among(&self, preloads: &[u8]) -> bool {
        preloads.split(|byte| b": ".contains(byte)).any(|library| library == self.library)
    }

    /// Whether it names a profile, which may be that of a `run` within ours.
    fn has_profile<'a>(mut entries: impl Iterator<Item = &'a CStr>) -> bool {
        entries.any(|entry| name_of(entry) == Some(VARIABLES[0].as_bytes()))
    }

    fn is_whole_in<'a>(&self, entries: impl Iterator<Item = &'a CStr> + Clone) -> bool {
        self.is_among(preloads(entries.clone())) && Self::has_profile(entries)
    }

    /// `None` if the environment is too large.
    #[inline(never)]
    fn with_restored<'a>(
        &'a self,
        entries: impl Iterator<Item = &'a CStr> + Clone,
        exec: impl FnOnce(Strings) -> c_int,
    ) -> Option<c_int> {
        use std::io::Write;

        let others = preloads(entries.clone());
        let ours = if self.is_among(others) { &[][..] } else { &self.library };
        let colon = if ours.is_empty() || others.is_empty() { &b""[..] } else { b":" };
        let mut preload = [0; MOST_PRELOAD_BYTES];
        let mut rest = &mut preload[..MOST_PRELOAD_BYTES - 1];
        [PRELOAD, ours, colon, others].iter().try_for_each(|part| rest.write_all(part)).ok()?;

        let is_dropped =
            |ours: &&CStr| entries.clone().all(|entry| name_of(entry) != name_of(ours));
        let dropped = self.entries.iter().map(CString::as_c_str).filter(is_dropped);
        let kept = entries.clone().filter(|entry| !entry.to_bytes().starts_with(PRELOAD));
        let mut restored = [null(); MOST_ENTRIES + 1];
        for (at, entry) in
            kept.chain(dropped).map(CStr::as_ptr).chain([preload.as_ptr().cast()]).enumerate()
        {
            *restored[..MOST_ENTRIES].get_mut(at)? = entry;
        }
        Some(exec(restored.as_ptr()))
    }
}
