//! The system's own walk of a stack, for macOS, iOS, Android and any other system that has none of ours.
//!
//! Asking the loader for a module takes its lock, and on Apple's systems a search of its symbols. So a walker asks
//! once for each module, and after that only checks that the module is still there.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::with_exposed_provenance;
use core::slice;

use super::{Memo, Module, mix_bytes};

const KNOWN_MODULES: usize = 48;

/// A module as the loader had it when it was asked.
#[derive(Clone, Default)]
struct Image {
    code: Range<usize>,
    bias: usize,
    /// The addresses of its name and its build id, which are there while it is loaded.
    name: Range<usize>,
    build_id: Range<usize>,
    fingerprint: u64,
}

/// # Safety
/// The bytes can be read for as long as the result is used.
unsafe fn bytes_at<'a>(addresses: &Range<usize>) -> &'a [u8] {
    if addresses.is_empty() {
        return &[];
    }
    // SAFETY: the caller vouches for them.
    unsafe { slice::from_raw_parts(with_exposed_provenance(addresses.start), addresses.len()) }
}

#[allow(dead_code, reason = "some systems do not tell modules apart")]
fn addresses_of(bytes: &[u8]) -> Range<usize> {
    let start = bytes.as_ptr().expose_provenance();
    start..start + bytes.len()
}

impl Image {
    /// Where the system does not tell modules apart, all code is in one with no name.
    fn at(address: usize) -> Self {
        let image =
            ask_loader(address).unwrap_or(Self { code: address..address + 1, ..Self::default() });
        // SAFETY: the module has a frame on this stack, or its caller keeps it loaded.
        Self { fingerprint: unsafe { image.fingerprint_now() }, ..image }
    }

    /// # Safety
    /// Its name and its build id can be read.
    unsafe fn fingerprint_now(&self) -> u64 {
        // SAFETY: the caller vouches for both.
        unsafe {
            mix_bytes(mix_bytes(self.bias as u64, bytes_at(&self.build_id)), bytes_at(&self.name))
                | 1
        }
    }

    /// Another module may have been loaded in its place.
    fn is_still_loaded(&self) -> bool {
        let borders = [&self.name, &self.build_id].into_iter().filter(|bytes| !bytes.is_empty());
        let mut words =
            borders.flat_map(|bytes| [bytes.start, bytes.end - 1]).map(|address| address & !7);
        // SAFETY: both are shorter than a page, and their ends can be read.
        words.all(is_readable) && unsafe { self.fingerprint_now() } == self.fingerprint
    }
}

#[cfg(all(unix, not(target_os = "emscripten"), not(miri)))]
use crate::sys::os::is_readable;

/// No module has a name or an id here.
#[cfg(not(all(unix, not(target_os = "emscripten"), not(miri))))]
fn is_readable(_address: usize) -> bool {
    false
}

pub(crate) struct Walker {
    /// Each with the number of the walk in which it was last seen to be loaded.
    known: [(Image, u64); KNOWN_MODULES],
    walks: u64,
    #[cfg(test)]
    questions: usize,
}

impl Default for Walker {
    fn default() -> Self {
        Self {
            known: core::array::from_fn(|_| Default::default()),
            walks: 0,
            #[cfg(test)]
            questions: 0,
        }
    }
}

impl Walker {
    pub(crate) fn forget_thread(&mut self) {}

    /// Shows `visit` each call, from the innermost outwards, for as long as it returns true.
    pub(crate) fn walk(
        &mut self,
        _: &mut Memo,
        mut visit: impl FnMut(&Module<'_>, &[usize]) -> bool,
    ) {
        self.walks += 1;
        let each = |frame: &backtrace::Frame| {
            let Some(call) = frame.ip().addr().checked_sub(1) else { return false };
            let Image { bias, name, build_id, fingerprint, .. } = self.image_at(call);
            // SAFETY: the module has a frame on this stack.
            let (name, build_id) = unsafe { (bytes_at(name), bytes_at(build_id)) };
            visit(
                &Module { fingerprint: *fingerprint, bias: *bias, name, build_id },
                &[call.wrapping_sub(*bias)],
            )
        };
        // SAFETY: only Windows has an unwinder that needs a lock, and it has a walker of its own.
        unsafe { backtrace::trace_unsynchronized(each) };
    }

    fn image_at(&mut self, address: usize) -> &Image {
        let (walk, mut at) =
            (self.walks, self.known.iter().position(|(image, _)| image.code.contains(&address)));
        if let Some((image, seen)) = at.map(|at| &mut self.known[at])
            && *seen != walk
            && !image.is_still_loaded()
        {
            (*image, *seen, at) = (Image::default(), 0, None);
        }
        let at = at.unwrap_or_else(|| {
            let oldest = (0..KNOWN_MODULES).min_by_key(|&at| self.known[at].1).unwrap_or(0);
            self.known[oldest].0 = Image::at(address);
            #[cfg(test)]
            {
                self.questions += 1;
            }
            oldest
        });
        self.known[at].1 = walk;
        &self.known[at].0
    }
}

#[cfg(all(any(target_os = "linux", target_os = "android", target_os = "freebsd"), not(miri)))]
fn ask_loader(address: usize) -> Option<Image> {
    use core::ops::ControlFlow;

    use crate::sys::loader;

    let mut found = None;
    loader::walk_modules(&mut |module| {
        let bias = module.dlpi_addr as usize;
        // SAFETY: the loader's record has that many headers and a C string or null, and it has mapped the notes.
        unsafe {
            let headers = slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            let segments = |kind| {
                headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                    let start = bias.wrapping_add(header.p_vaddr as usize);
                    start..start + header.p_memsz as usize
                })
            };
            found = segments(libc::PT_LOAD).find(|code| code.contains(&address)).map(|code| {
                let id =
                    segments(libc::PT_NOTE).find_map(|notes| loader::build_id(bytes_at(&notes)));
                let name = (!module.dlpi_name.is_null())
                    .then(|| core::ffi::CStr::from_ptr(module.dlpi_name).to_bytes());
                let [name, build_id] =
                    [name, id].map(|bytes| addresses_of(bytes.unwrap_or_default()));
                Image { code, bias, name, build_id, fingerprint: 0 }
            });
        }
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

#[cfg(all(target_vendor = "apple", not(miri)))]
fn ask_loader(address: usize) -> Option<Image> {
    // SAFETY: zeroes are a valid `Dl_info`, and the address is only compared. A name is a C string, and a module starts
    // with its header, which is followed by as many bytes of commands as it says.
    unsafe {
        let mut found: libc::Dl_info = core::mem::zeroed();
        let is_found = libc::dladdr(core::ptr::without_provenance(address), &mut found) != 0;
        (is_found && !found.dli_fname.is_null()).then_some(())?;
        let (header, bias) = (found.dli_fbase.cast::<u32>(), found.dli_fbase.expose_provenance());
        let (code_bytes, id) = read_load_commands(slice::from_raw_parts(
            header.add(8).cast(),
            header.add(5).read() as usize,
        ));
        let name = addresses_of(core::ffi::CStr::from_ptr(found.dli_fname).to_bytes());
        Some(Image {
            code: bias..(bias + code_bytes).max(address + 1),
            bias,
            name,
            build_id: addresses_of(id),
            fingerprint: 0,
        })
    }
}

#[cfg(any(
    miri,
    not(any(
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd",
        target_vendor = "apple"
    ))
))]
fn ask_loader(_address: usize) -> Option<Image> {
    None
}

/// The size of a Mach-O module's `__TEXT` segment, which starts at its header, and its UUID.
#[cfg(any(all(target_vendor = "apple", not(miri)), test))]
fn read_load_commands(mut commands: &[u8]) -> (usize, &[u8]) {
    const SEGMENT_64: u32 = 0x19;
    const UUID: u32 = 0x1B;
    let (mut code_bytes, mut id) = (0, &[][..]);
    while let [kind, length, ..] = *commands.as_chunks().0
        && let length @ 8.. = u32::from_le_bytes(length) as usize
        && let Some((command, rest)) = commands.split_at_checked(length)
    {
        match (u32::from_le_bytes(kind), command.as_chunks().0) {
            (SEGMENT_64, [_, name, _, _, size, ..]) if name.starts_with(b"__TEXT\0") => {
                code_bytes = u64::from_le_bytes(*size) as usize
            }
            (UUID, _) => id = &command[8..],
            _ => {}
        }
        commands = rest;
    }
    (code_bytes, id)
}

/// These loaders give a library its whole path.
pub(crate) fn whole_path<'a>(name: &'a [u8], _address: usize, _space: &'a mut [u8]) -> &'a [u8] {
    name
}

pub(crate) fn fingerprint_at(address: usize) -> Option<u64> {
    Some(Image::at(address).fingerprint)
}

#[cfg(all(unix, not(target_os = "emscripten"), not(miri)))]
#[test]
fn the_loader_is_asked_once_for_each_module_and_gives_its_build_id() {
    let (mut walker, mut calls, mut with_ids) = (Walker::default(), 0, 0);
    for _ in 0..100 {
        walker.walk(&mut [[0; 2]; _], |module, _| {
            (calls, with_ids) = (calls + 1, with_ids + usize::from(!module.build_id.is_empty()));
            true
        });
    }
    assert!(
        calls >= 500 && with_ids > 0 && walker.questions <= 4,
        "{calls} {with_ids} {}",
        walker.questions
    );
    let replaced = Image { fingerprint: 2, ..walker.known[0].0.clone() };
    let unloaded = Image { build_id: 8..28, ..walker.known[0].0.clone() };
    assert_eq!(
        [&walker.known[0].0, &replaced, &unloaded].map(Image::is_still_loaded),
        [true, false, false]
    );
}

#[test]
fn a_mach_o_header_gives_the_size_of_its_code_and_its_uuid() {
    let segment = |name: &[u8; 8], size: u64| {
        [[0x19, 0, 0, 0, 40, 0, 0, 0], *name, [0; 8], [0; 8], size.to_le_bytes()].concat()
    };
    let uuid = [&[0x1B, 0, 0, 0, 24, 0, 0, 0][..], &[7; 16]].concat();
    let commands = [segment(b"__PAGEZE", 1 << 30), segment(b"__TEXT\0\0", 0x8000), uuid].concat();
    assert_eq!(read_load_commands(&commands), (0x8000, &[7; 16][..]));
}
