//! The system's walk of a stack on Windows, and the headers of the modules on it.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::{null_mut, with_exposed_provenance};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleFileNameW, GetModuleHandleExW,
};

use super::{Memo, Module, mix_bytes};

const MOST_CALLS: usize = 256;
const KNOWN_MODULES: usize = 8;
const NAME_BYTES: usize = 512;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn RtlCaptureStackBackTrace(skipped: u32, most: u32, calls: *mut usize, hash: *mut u32) -> u16;
    fn RtlPcToFileHeader(code: usize, base: *mut usize) -> usize;
}

#[link(name = "kernel32")]
unsafe extern "system" {
    fn FreeLibrary(module: *mut c_void) -> i32;
}

/// A module while it is loaded, as one is that has a frame on this stack.
#[derive(Clone, Copy)]
struct Image {
    base: usize,
    bytes: usize,
    /// Its PDB's GUID and age. Without those, its time, size and checksum, and then zeroes.
    id: [u8; 20],
}

impl Image {
    /// # Safety
    /// The module that has `code`, if any, stays loaded during the call.
    unsafe fn at(code: usize) -> Option<Self> {
        const CODE_VIEW: usize = 2;
        let mut base = 0;
        // SAFETY: the loader has mapped the headers, and each other place is checked to be in the image.
        unsafe {
            (RtlPcToFileHeader(code, &mut base) != 0).then_some(())?;
            let place = |offset: usize| with_exposed_provenance::<u32>(base + offset);
            let word = |offset| place(offset).read_unaligned() as usize;
            let header = word(0x3C);
            let (bytes, directories) =
                (word(header + 80), header + if usize::BITS == 64 { 136 } else { 120 });
            let (debug, length) = (word(directories + 48), word(directories + 52));
            let entries = (debug..debug + length).step_by(28).filter(|entry| entry + 28 <= bytes);
            let mut records =
                entries.filter(|entry| word(entry + 12) == CODE_VIEW).map(|entry| word(entry + 20));
            let id = match records.find(|&record| record > 0 && record + 24 <= bytes) {
                Some(record) => place(record + 4).cast::<[u8; 20]>().read(),
                None => {
                    let words = [word(header + 8), bytes, word(header + 88), 0, 0];
                    core::array::from_fn(|at| (words[at / 4] >> (8 * (at % 4))) as u8)
                }
            };
            Some(Self { base, bytes, id })
        }
    }

    fn fingerprint(&self) -> u64 {
        mix_bytes(self.base as u64, &self.id) | 1
    }
}

/// A module's path in UTF-8, and its fingerprint.
struct ModuleName(u64, [u8; NAME_BYTES], usize);

impl Default for ModuleName {
    fn default() -> Self {
        Self(0, [0; _], 0)
    }
}

impl ModuleName {
    #[cold]
    fn read(&mut self, image: &Image) {
        let mut wide = [0; NAME_BYTES];
        // SAFETY: the buffer has this length.
        let length = unsafe {
            GetModuleFileNameW(image.base as *mut c_void, wide.as_mut_ptr(), NAME_BYTES as u32)
        };
        (self.0, self.2) = (image.fingerprint(), 0);
        for character in char::decode_utf16(wide.into_iter().take(length as usize)).flatten() {
            if let Some(space) = self.1.get_mut(self.2..self.2 + character.len_utf8()) {
                self.2 += character.encode_utf8(space).len();
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Walker {
    names: [ModuleName; KNOWN_MODULES],
    oldest: usize,
}

impl Walker {
    pub(crate) fn forget_thread(&mut self) {}

    /// Shows `visit` the calls, from the innermost outwards, for as long as it returns true.
    pub(crate) fn walk(
        &mut self,
        _: &mut Memo,
        mut visit: impl FnMut(&Module<'_>, &[usize]) -> bool,
    ) {
        let mut calls = [0; MOST_CALLS];
        // SAFETY: there is space for that many.
        let count = unsafe {
            RtlCaptureStackBackTrace(0, MOST_CALLS as u32, calls.as_mut_ptr(), null_mut())
        };
        let mut rest = &mut calls[..count.into()];
        // SAFETY: its module has a frame on this stack.
        while let Some(image) = rest.first().and_then(|&call| unsafe { Image::at(call) }) {
            let length =
                rest.iter().take_while(|call| call.wrapping_sub(image.base) < image.bytes).count();
            let (own, others) = rest.split_at_mut(length);
            // A return address may be past the end of its function, so this is within the call.
            own.iter_mut().for_each(|call| *call = call.wrapping_sub(image.base + 1));
            let (fingerprint, name) = (image.fingerprint(), self.name_of(&image));
            if length == 0
                || !visit(&Module { fingerprint, bias: image.base, name, build_id: &image.id }, own)
            {
                return;
            }
            rest = others;
        }
    }

    fn name_of(&mut self, image: &Image) -> &[u8] {
        let at =
            self.names.iter().position(|name| name.0 == image.fingerprint()).unwrap_or_else(|| {
                self.oldest = (self.oldest + 1) % KNOWN_MODULES;
                self.names[self.oldest].read(image);
                self.oldest
            });
        &self.names[at].1[..self.names[at].2]
    }
}

/// The system gives every module its whole path.
pub(crate) fn whole_path<'a>(name: &'a [u8], _address: usize, _space: &'a mut [u8]) -> &'a [u8] {
    name
}

/// That of the module which has any `address` now.
pub(crate) fn fingerprint_at(address: usize) -> Option<u64> {
    let mut module = null_mut();
    // SAFETY: the first call keeps the module loaded until the last.
    unsafe {
        (GetModuleHandleExW(
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
            address as *const u16,
            &mut module,
        ) != 0)
            .then_some(())?;
        let image = Image::at(address);
        FreeLibrary(module);
        Some(image?.fingerprint())
    }
}
