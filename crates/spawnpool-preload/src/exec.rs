//! Gives a recorded process's children our variables, even if a launcher has dropped them.
//!
//! `system`, `posix_spawn` and most kinds of `exec` end in glibc's `execve` without a lookup, so its first instructions
//! are replaced by a jump to ours. That runs in the child of a `vfork` too, so it allocates nothing and takes no lock.

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null;
use std::sync::OnceLock;

use spawnpool::__private::for_each_module;

use crate::glibc::set_errno;

const VARIABLES: [&str; 3] =
    ["SPAWNPOOL_RUN_PROFILE", "SPAWNPOOL_RUN_NO_HUGE_PAGES", "SPAWNPOOL_SAMPLE"];
const PRELOAD: &[u8] = b"LD_PRELOAD=";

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
    let functions = [
        (c"execve", execve as *const ()),
        (c"execveat", execveat as _),
        (c"fexecve", fexecve as _),
    ];
    for_each_module(|module| {
        if module.contains((&raw const INHERITED).addr()) {
            let entries = VARIABLES.iter().filter_map(entry).collect();
            _ = INHERITED.set(Inherited { library: module.path().into(), entries });
        } else if module.file_name() == b"libc.so.6" {
            for (name, ours) in functions {
                let jump = jump_to(ours.expose_provenance());
                if let Some(theirs) = module.definition(name)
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
    // SAFETY: these are the caller's arguments.
    unsafe {
        with_variables(given, &|environment| {
            libc::syscall(libc::SYS_execve, path, arguments, environment)
        })
    }
}

unsafe extern "C" fn execveat(
    folder: c_int,
    path: *const c_char,
    arguments: Strings,
    given: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        with_variables(given, &|environment| {
            libc::syscall(libc::SYS_execveat, folder, path, arguments, environment, flags)
        })
    }
}

unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, given: Strings) -> c_int {
    if file < 0 || arguments.is_null() || given.is_null() {
        set_errno(libc::EINVAL);
        return -1;
    }
    // SAFETY: these are the caller's arguments.
    unsafe { execveat(file, c"".as_ptr(), arguments, given, libc::AT_EMPTY_PATH) }
}

/// Calls `exec` once, with an environment that has our variables.
///
/// # Safety
/// `given` is an environment, as `execve` takes it.
unsafe fn with_variables(given: Strings, exec: &dyn Fn(Strings) -> c_long) -> c_int {
    // SAFETY: an environment is null, or is C strings up to a null.
    let entries = (0..).map_while(|at| unsafe {
        let entry = if given.is_null() { null() } else { given.add(at).read() };
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    });
    let Some(inherited) = INHERITED.get().filter(|it| !it.is_whole_in(entries.clone())) else {
        return exec(given) as c_int;
    };
    // The copy is on the stack. A crash handler's may have 8 KiB, and a child of `posix_spawn` has 32 KiB.
    let result = inherited
        .with_restored::<96, 512>(entries.clone(), exec)
        .or_else(|| inherited.with_restored::<1024, 4096>(entries, exec));
    result.unwrap_or_else(|| {
        let line = "spawnpool: a program is not recorded: its launcher has dropped our variables, \
                    and its environment is too large to add them to\n";
        // SAFETY: the text has this length.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        exec(given)
    }) as c_int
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
    fn with_restored<'a, const ENTRIES: usize, const PRELOAD_BYTES: usize>(
        &'a self,
        entries: impl Iterator<Item = &'a CStr> + Clone,
        exec: &dyn Fn(Strings) -> c_long,
    ) -> Option<c_long> {
        use std::io::Write;

        let others = preloads(entries.clone());
        let ours = if self.is_among(others) { &[][..] } else { &self.library };
        let colon = if ours.is_empty() || others.is_empty() { &b""[..] } else { b":" };
        let mut preload = [0; PRELOAD_BYTES];
        let mut rest = &mut preload[..PRELOAD_BYTES - 1];
        [PRELOAD, ours, colon, others].iter().try_for_each(|part| rest.write_all(part)).ok()?;

        let is_dropped =
            |ours: &&CStr| entries.clone().all(|entry| name_of(entry) != name_of(ours));
        let dropped = self.entries.iter().map(CString::as_c_str).filter(is_dropped);
        let kept = entries.clone().filter(|entry| !entry.to_bytes().starts_with(PRELOAD));
        let mut restored = [null(); ENTRIES];
        for (at, entry) in
            kept.chain(dropped).map(CStr::as_ptr).chain([preload.as_ptr().cast()]).enumerate()
        {
            *restored[..ENTRIES - 1].get_mut(at)? = entry;
        }
        Some(exec(restored.as_ptr()))
    }
}
