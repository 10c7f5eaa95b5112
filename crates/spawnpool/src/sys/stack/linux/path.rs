//! The whole path of a module that the loader knows by a relative one, or by none.

#![allow(unsafe_code)]

/// Asks the kernel which file is mapped at `address`, unless `name` is whole already. It runs within `malloc`, so it
/// allocates nothing, takes little stack, and is no cancellation point.
pub(crate) fn whole_path<'a>(name: &'a [u8], address: usize, space: &'a mut [u8]) -> &'a [u8] {
    if name.starts_with(b"/") {
        return name;
    }
    // SAFETY: `errno` is this thread's own. The paths are C strings, and the buffer has the length that is given.
    let length = unsafe {
        let errno = *libc::__errno_location();
        // The first is empty once the first thread has ended, and emulators do not have the second.
        let length = [c"/proc/self/maps", c"/proc/thread-self/maps"].into_iter().find_map(|path| {
            let flags = libc::O_RDONLY | libc::O_CLOEXEC;
            let file = libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags);
            let (mut buffer, mut unread) = ([0u8; 512], 0..0);
            let bytes = core::iter::from_fn(|| {
                if unread.is_empty() {
                    let count =
                        libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len());
                    unread = 0..count.try_into().unwrap_or(0);
                }
                buffer.get(unread.next()?).copied()
            });
            let length = (file >= 0).then(|| copy_path(bytes, address, space))?;
            libc::syscall(libc::SYS_close, file);
            length
        });
        *libc::__errno_location() = errno;
        length
    };
    length.map_or(name, |length| {
        space[..length].strip_suffix(b" (deleted)").unwrap_or(&space[..length])
    })
}

/// Gives the length of the path on the line of `maps` that has this address.
fn copy_path(
    mut maps: impl Iterator<Item = u8>,
    address: usize,
    space: &mut [u8],
) -> Option<usize> {
    loop {
        let mut number = || {
            let digits = maps.by_ref().map_while(|byte| char::from(byte).to_digit(16));
            digits.fold(None, |number, digit| Some(number.unwrap_or(0usize) << 4 | digit as usize))
        };
        let is_wanted = (number()?..number()?).contains(&address);
        let line = maps.by_ref().take_while(|&byte| byte != b'\n');
        if !is_wanted {
            line.for_each(drop);
            continue;
        }
        let mut length = 0;
        for byte in line.skip_while(|&byte| byte != b'/') {
            *space.get_mut(length)? = byte;
            length += 1;
        }
        return (length > 0).then_some(length);
    }
}

#[test]
fn a_relative_name_gives_way_to_the_mapped_file() {
    let (mut space, code) = ([0; 960], whole_path as *const () as usize);
    let program = std::env::current_exe().unwrap();
    assert_eq!(whole_path(b"./game", code, &mut space), program.as_os_str().as_encoded_bytes());
    assert_eq!(whole_path(b"./gone.so", 8, &mut space), b"./gone.so");
}
