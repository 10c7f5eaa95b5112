//! Linux, macOS and their kin.

#![allow(unsafe_code)]

use crate::sys::sync::OnceNumber;

/// Runs `before` ahead of each `fork`, and one of the others after it.
pub(crate) fn at_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: the handlers are plain functions. If there is no memory to register them, `fork`
    // is merely as unsafe around our locks as it is around any other.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Whether `try_fence_all_threads` worked when it was first asked, which can take milliseconds if the process
/// already has threads.
pub(crate) fn has_process_fence() -> bool {
    // Racing threads each register: a `fork` must find nobody waiting for another.
    static WORKS: OnceNumber = OnceNumber::new(None);
    if WORKS.get().is_none() {
        WORKS.set(membarrier(Membarrier::Register).into());
    }
    WORKS.get() == Some(1)
}

/// Acts as a full memory fence on every running thread of the process, unless a sandbox forbids that.
pub(crate) fn try_fence_all_threads() -> bool {
    // Nothing promises that the child of a `fork` is still registered.
    let again = || membarrier(Membarrier::Register) && membarrier(Membarrier::Fence);
    has_process_fence() && (membarrier(Membarrier::Fence) || again())
}

/// The private expedited commands of `membarrier(2)`.
enum Membarrier {
    Fence = 1 << 3,
    Register = 1 << 4,
}

#[cfg(target_os = "linux")]
fn membarrier(command: Membarrier) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command as libc::c_int, 0, 0) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn membarrier(_command: Membarrier) -> bool {
    false
}

/// It is no cancellation point, since `malloc` must not be one.
///
/// A signal ends it early. `std` would sleep again for the time left, to which Linux adds the timer's slack, so
/// under frequent signals that time would grow for ever.
pub(crate) fn sleep(time: core::time::Duration) {
    // SAFETY: zeroes are a valid `timespec`, and the call only reads it.
    let sleep_once = || unsafe {
        let mut request: libc::timespec = core::mem::zeroed();
        (request.tv_sec, request.tv_nsec) = (time.as_secs() as _, time.subsec_nanos() as _);
        libc::nanosleep(&request, core::ptr::null_mut());
    };
    #[cfg(not(target_os = "android"))]
    // SAFETY: the pointer is to our own variable, and the state is put back as it was.
    unsafe {
        unsafe extern "C" {
            fn pthread_setcancelstate(new: libc::c_int, old: *mut libc::c_int) -> libc::c_int;
        }
        const DISABLE: libc::c_int = if cfg!(target_vendor = "apple") { 0 } else { 1 };
        let mut state = 0;
        pthread_setcancelstate(DISABLE, &mut state);
        sleep_once();
        pthread_setcancelstate(state, &mut state);
    }
    // It has no cancellation.
    #[cfg(target_os = "android")]
    sleep_once();
}

/// Whether the calling thread is scheduled ahead of all ordinary ones.
pub(crate) fn is_real_time() -> bool {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    {
        const DEADLINE: libc::c_int = 6;
        // SAFETY: the call takes no pointers. glibc's wrapper for threads may give a stale answer.
        let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as libc::c_int;
        [libc::SCHED_FIFO, libc::SCHED_RR, DEADLINE]
            .contains(&(policy & !libc::SCHED_RESET_ON_FORK))
    }
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    false
}

/// Whether the process is known to have no other thread. A signal handler may ask.
pub(crate) fn is_lone_thread() -> bool {
    // SAFETY: zeroes are a valid `stat`, and the pointers are to our own data.
    cfg!(any(target_os = "linux", target_os = "android"))
        && unsafe {
            let mut folder: libc::stat = core::mem::zeroed();
            // Two links are its own, and each thread is one.
            libc::stat(c"/proc/self/task".as_ptr(), &mut folder) == 0 && folder.st_nlink == 3
        }
}

/// Tells living threads apart, with no use of a thread-local.
pub(crate) fn thread_id() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

/// The calling thread's, padded with zeroes. The first thread is `main`. It does not allocate.
#[cfg(feature = "sites")]
pub(crate) fn thread_name() -> [u8; 32] {
    let mut name = [0; 32];
    // SAFETY: the buffer has room for what each call writes.
    let is_first = unsafe {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let is_first = {
            libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
            libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid())
        };
        #[cfg(target_vendor = "apple")]
        let is_first = {
            libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len());
            libc::pthread_main_np() != 0
        };
        #[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
        let is_first = false;
        is_first
    };
    if is_first {
        name = [0; _];
        name[..4].copy_from_slice(b"main");
    }
    name
}

/// A cheap clock that may be a few milliseconds coarse, and wraps.
pub(crate) fn milliseconds() -> usize {
    // The coarse clock never needs a system call, whatever the machine's clock source.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: zeroes are a valid `timespec`, and the pointer is to our own variable.
    let now = unsafe {
        let mut now: libc::timespec = core::mem::zeroed();
        libc::clock_gettime(CLOCK, &mut now);
        now
    };
    (now.tv_sec as usize).wrapping_mul(1000).wrapping_add(now.tv_nsec as usize / 1_000_000)
}

/// Standard error without its lock, which a thread of the game may hold for good.
pub(crate) fn with_stderr<R>(write: impl FnOnce(&mut dyn std::io::Write) -> R) -> R {
    // SAFETY: the descriptor is only written to, and never closed.
    let file =
        unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(libc::STDERR_FILENO) };
    write(&mut *core::mem::ManuallyDrop::new(file))
}

/// Runs `last` when the process exits normally.
pub(crate) fn at_exit(last: extern "C" fn()) {
    // SAFETY: it is a plain function.
    unsafe { libc::atexit(last) };
}

/// An environment variable. It may be read inside an allocation, so it cannot take `std`'s lock.
pub(crate) fn variable(name: &core::ffi::CStr) -> Option<std::ffi::OsString> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the name is a C string, and so is the result. Changing the environment while another
    // thread reads it is itself unsafe.
    let value = unsafe {
        core::ffi::CStr::from_ptr(core::ptr::NonNull::new(libc::getenv(name.as_ptr()))?.as_ptr())
    };
    Some(std::ffi::OsStr::from_bytes(value.to_bytes()).into())
}

/// A thread that `work` starts gets none of the program's signals either.
pub(crate) fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: zeroes are a valid set, and the pointers are to our own variables.
    unsafe {
        let (mut all, mut before) = core::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, core::ptr::null_mut());
        result
    }
}

/// Tells open files apart.
pub(crate) fn identity(file: &std::fs::File) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Returns false if another process has claimed the file. Readers are not held up.
pub(crate) fn claim(file: &std::fs::File) -> bool {
    !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))
}

/// The same for a file that a process's children add to. They do not inherit this claim.
pub(crate) fn claim_for_this_process(file: &std::fs::File) {
    use std::os::fd::AsRawFd;
    // SAFETY: zeroes are a valid `flock` of the whole file, and the descriptor is open.
    unsafe {
        let mut lock: libc::flock = core::mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &lock);
    }
}

pub(crate) fn file_size_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is to our own variable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as _)
}

/// Whether the process is known to have lost its first thread, and to have none left but the caller.
pub(crate) fn is_last_thread() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.contains("\nState:\tZ") && status.contains("\nThreads:\t2\n")
}

/// One of the process's files in `/proc`. Those under `self` are empty once the first thread has ended, but
/// they come first, since emulators provide only them.
pub(crate) fn read_process_file(name: &str) -> Option<std::vec::Vec<u8>> {
    let read = |whose| std::fs::read(std::format!("/proc/{whose}/{name}")).ok();
    ["self", "thread-self"].into_iter().filter_map(read).find(|bytes| !bytes.is_empty())
}

/// The program's name and arguments. `std` has them only once its constructor has run.
pub(crate) fn arguments() -> std::vec::Vec<std::string::String> {
    let lossy = |word: &[u8]| std::string::String::from_utf8_lossy(word).into();
    match read_process_file("cmdline") {
        Some(line) => {
            line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).map(lossy).collect()
        }
        None => std::env::args_os().map(|word| lossy(word.as_encoded_bytes())).collect(),
    }
}

pub(crate) fn split_at_colon(text: &std::ffi::OsStr) -> Option<(&str, &std::ffi::OsStr)> {
    use std::os::unix::ffi::OsStrExt;
    let (start, rest) =
        text.as_bytes().split_at(text.as_bytes().iter().position(|&byte| byte == b':')?);
    Some((str::from_utf8(start).ok()?, std::ffi::OsStr::from_bytes(&rest[1..])))
}

/// The start of the program or library that an address is in, or 0.
pub(crate) fn module_start(address: usize) -> usize {
    // SAFETY: zeroes are a valid `Dl_info`, and the address is only compared.
    unsafe {
        let mut found: libc::Dl_info = core::mem::zeroed();
        libc::dladdr(core::ptr::without_provenance(address), &mut found);
        found.dli_fbase.addr()
    }
}

#[test]
fn a_signal_ends_a_sleep() {
    use std::os::unix::thread::JoinHandleExt;
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and no other test uses this signal.
    unsafe { libc::signal(libc::SIGURG, ignore as *const () as libc::sighandler_t) };
    let sleeper = std::thread::spawn(|| sleep(core::time::Duration::from_secs(3600)));
    let is_awake = |_| {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(sleeper.as_pthread_t() as _, libc::SIGURG) };
        sleep(core::time::Duration::from_millis(1));
        sleeper.is_finished()
    };
    assert!((0..60_000).any(is_awake));
}
