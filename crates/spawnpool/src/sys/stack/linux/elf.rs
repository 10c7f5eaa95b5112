//! Finds the loaded object that an address is in, and reads its headers.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::{ControlFlow, Range};
use core::ptr::with_exposed_provenance;
use core::slice;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Ehdr, Elf64_Phdr, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

use crate::sys::loader::{FoundModule, LinkMap, build_id, find_module, lock_free_search};
use crate::sys::os::is_readable;
use crate::sys::stack::{Module, mix, mix_bytes};

/// It is good only while the object stays loaded, as one does that has a frame on this stack.
pub(super) struct Object {
    bias: usize,
    name: &'static [u8],
    headers: &'static [Elf64_Phdr],
    build_id: &'static [u8],
    fingerprint: u64,
    /// The segment that it was found by.
    code: Range<usize>,
}

impl Object {
    /// `address` is in code that stays loaded, as a return address on this stack is.
    #[inline(never)]
    pub(super) fn at(address: usize) -> Option<Self> {
        let Some(find) = lock_free_search() else { return search_under_lock(address, Some) };
        let found = find_module(find, address)?;
        // SAFETY: the loader's records and a library's first page, which has its file header, are there while it is
        // loaded.
        unsafe {
            let LinkMap { bias, name, .. } = found.link_map.read();
            let name = CStr::from_ptr(name).to_bytes();
            let (first, count) = if name.is_empty() {
                let [first, count] =
                    [libc::AT_PHDR, libc::AT_PHNUM].map(|key| libc::getauxval(key));
                (with_exposed_provenance(first as usize), count as usize)
            } else {
                let header = &*found.start.cast::<Elf64_Ehdr>();
                header.e_ident.starts_with(b"\x7FELF").then_some(())?;
                let first = match header.e_phoff as usize {
                    offset @ ..1024 => found.start.add(offset).cast(),
                    _ => moved_headers(&found, header)?,
                };
                (first, header.e_phnum.into())
            };
            Self::new(address, bias, name, slice::from_raw_parts(first, count))
        }
    }

    /// The program, the C library and our own module, which are there for as long as we are.
    #[cold]
    pub(super) fn permanent() -> [Option<Self>; 3] {
        // SAFETY: the call takes no pointers.
        let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
        let [libc, ours] =
            [libc::getauxval as *const (), build_id as *const ()].map(<*const ()>::addr);
        [entry, libc, ours].map(Self::at)
    }

    /// `None` unless it has code at `address`.
    fn new(
        address: usize,
        bias: usize,
        name: &'static [u8],
        headers: &'static [Elf64_Phdr],
    ) -> Option<Self> {
        let mut this = Self { bias, name, headers, build_id: &[], fingerprint: 0, code: 0..0 };
        this.code = this.segment_at(address, libc::PF_X)?;
        let mut notes = headers.iter().filter(|header| header.p_type == PT_NOTE);
        this.build_id = notes.find_map(|header| build_id(this.bytes_of(header)?)).unwrap_or(&[]);
        let identity = match this.build_id {
            // The unwind index has the start of every function.
            [] => {
                let index = this.unwind_index().unwrap_or(&[]);
                mix_bytes(mix_bytes(index.len() as u64, name), &index[..index.len().min(256)])
            }
            id => mix_bytes(0, id),
        };
        this.fingerprint = mix(identity, bias as u64) | 1;
        Some(this)
    }

    #[inline(always)]
    pub(super) fn contains(&self, address: usize) -> bool {
        self.code.contains(&address)
    }

    #[inline(always)]
    pub(super) fn module(&self) -> Module<'_> {
        let Self { fingerprint, bias, name, build_id, .. } = *self;
        Module { fingerprint, bias, name, build_id }
    }

    fn segment_at(&self, address: usize, flag: u32) -> Option<Range<usize>> {
        let is_wanted =
            |header: &&Elf64_Phdr| header.p_type == PT_LOAD && header.p_flags & flag != 0;
        let range = |header: &Elf64_Phdr| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_filesz as usize)
        };
        self.headers.iter().filter(is_wanted).map(range).find(|range| range.contains(&address))
    }

    /// From `address` to the end of its segment.
    pub(super) fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        let end = self.segment_at(address, libc::PF_R)?.end;
        // SAFETY: the loader has mapped the segment, and these are tables that nothing writes.
        Some(unsafe { slice::from_raw_parts(with_exposed_provenance(address), end - address) })
    }

    fn bytes_of(&self, header: &Elf64_Phdr) -> Option<&'static [u8]> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        self.bytes_from(start)?.get(..header.p_filesz as usize)
    }

    /// Its `.eh_frame_hdr`.
    pub(super) fn unwind_index(&self) -> Option<&'static [u8]> {
        self.bytes_of(self.headers.iter().find(|header| header.p_type == PT_GNU_EH_FRAME)?)
    }
}

/// patchelf moves a library's program headers to a new last segment, and only the loader's lock guards its record of
/// where that is. But they have the same offset in their page as in the file, so we try each page from the end.
///
/// # Safety
/// The library stays loaded, and this is its file header.
#[cold]
unsafe fn moved_headers(found: &FoundModule, header: &Elf64_Ehdr) -> Option<*const Elf64_Phdr> {
    const PAGE_BYTES: usize = 4096;
    /// Where they were last found, for a few libraries.
    static HINTS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];
    let (start, end, count) = (found.start.addr(), found.end.addr(), usize::from(header.e_phnum));
    let bytes = count * size_of::<Elf64_Phdr>();
    let are_at = |&first: &usize| {
        let pages = (first / PAGE_BYTES..(first + bytes).div_ceil(PAGE_BYTES))
            .map(|page| page * PAGE_BYTES);
        // SAFETY: the bytes are within the library, are aligned, and can be read.
        first >= start
            && first + bytes <= end
            && first.is_multiple_of(8)
            && pages.into_iter().all(is_readable)
            && unsafe {
                let LinkMap { bias, dynamic_section, .. } = found.link_map.read();
                let headers =
                    slice::from_raw_parts(with_exposed_provenance::<Elf64_Phdr>(first), count);
                let is_own = |header: &Elf64_Phdr| {
                    header.p_type == libc::PT_DYNAMIC
                        && bias.wrapping_add(header.p_vaddr as usize) == dynamic_section
                };
                headers.iter().any(is_own)
            }
    };
    let hint = &HINTS[(mix(0, start as u64) >> 58) as usize];
    let places = (start + header.e_phoff as usize % PAGE_BYTES..end).step_by(PAGE_BYTES).rev();
    let first = [hint.load(Relaxed)].into_iter().chain(places).find(are_at)?;
    hint.store(first, Relaxed);
    Some(with_exposed_provenance(first))
}

/// No object is unloaded during `read`, since it runs under the loader's lock.
fn search_under_lock<R>(address: usize, read: fn(Object) -> Option<R>) -> Option<R> {
    let mut result = None;
    crate::sys::loader::walk_modules(&mut |info| {
        // SAFETY: the record has a C string and that many headers.
        let (name, headers) = unsafe {
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (name.to_bytes(), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        result = Object::new(address, info.dlpi_addr as usize, name, headers).and_then(read);
        if result.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    result
}

/// That of the module which has code at any `address` now. It waits for the loader.
pub(crate) fn fingerprint_at(address: usize) -> Option<u64> {
    search_under_lock(address, |object| Some(object.fingerprint))
}

#[test]
fn both_searches_agree_on_the_program_and_on_a_library() {
    let [ours, theirs] = [fingerprint_at as *const (), libc::getpid as *const ()].map(|code| {
        let found = Object::at(code.addr()).unwrap().fingerprint;
        assert_eq!(fingerprint_at(code.addr()), Some(found));
        found
    });
    assert_ne!(ours, theirs);
    assert!(Object::at(0xF1BE_2F1B_E2F1_BE20).is_none() && fingerprint_at(8).is_none());
}
