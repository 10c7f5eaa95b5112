//! The program's own thread-locals, reached through the thread pointer on Linux.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ptr::NonNull;

pub(crate) const HAS_THREAD_POINTER: bool = true;

/// The assembly is not `pure`, so it is neither moved nor merged with an earlier read.
///
/// # Safety
/// This thread has a pointer that is not null at `offset` from its thread pointer.
#[inline(always)]
pub(crate) unsafe fn read_thread_word(offset: isize) -> Option<NonNull<()>> {
    let word;
    // SAFETY: the caller vouches for the offset.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {word}, qword ptr fs:[{offset}]",
            word = lateout(reg) word,
            offset = in(reg) offset,
            options(readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {word}, tpidr_el0",
            "ldr {word}, [{word}, {offset}]",
            word = out(reg) word,
            offset = in(reg) offset,
            options(readonly, nostack, preserves_flags),
        );
        Some(NonNull::new_unchecked(word))
    }
}

/// The offset at which `read_thread_word` finds a thread-local, if it has one and that is not known yet.
pub(crate) fn expose_thread_word(word: *mut *const (), known_offset: isize) -> Option<isize> {
    (known_offset == 0).then(|| fixed_thread_offset(word.expose_provenance()))?
}

/// The calling thread's thread-local at this offset, unless that is 0.
#[inline(always)]
pub(crate) fn thread_local_at(offset: isize) -> Option<NonNull<()>> {
    let address = || thread_pointer().wrapping_add_signed(offset);
    (offset != 0).then(|| NonNull::new(core::ptr::with_exposed_provenance_mut(address())))?
}

fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: this is how the ABI gives it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(readonly, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack));
    }
    pointer
}

/// The offset of a thread-local from the thread pointer, if that is the same on all threads.
///
/// It is for those of the program itself, which lie next to the thread pointer. A library's may be
/// anywhere, and so may emulated ones.
fn fixed_thread_offset(address: usize) -> Option<isize> {
    // SAFETY: the kernel gives the address and number of the program's headers, which stay mapped.
    let headers: &[libc::Elf64_Phdr] = unsafe {
        let first = core::ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR) as usize);
        core::slice::from_raw_parts(first, libc::getauxval(libc::AT_PHNUM) as usize)
    };
    let block = headers.iter().find(|header| header.p_type == libc::PT_TLS)?;
    let (bytes, align) = (block.p_memsz as usize, block.p_align.max(1) as usize);
    let offsets = match cfg!(target_arch = "x86_64") {
        true => -bytes.next_multiple_of(align).cast_signed()..0,
        false => 16..(align.max(16) + bytes).cast_signed(),
    };
    Some(address.wrapping_sub(thread_pointer()).cast_signed()).filter(|at| offsets.contains(at))
}

/// The same for a library that was loaded with the program, whose thread-locals have a fixed place too.
/// The loader lists those before itself. It takes the loader's lock, so it is for a constructor or a destructor.
pub(crate) fn early_library_offset(address: usize) -> Option<isize> {
    struct Search {
        address: usize,
        is_first: bool,
        has_address: bool,
    }
    const EARLY: core::ffi::c_int = 1;
    const OTHER: core::ffi::c_int = 2;
    unsafe extern "C" fn visit(
        module: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut core::ffi::c_void,
    ) -> core::ffi::c_int {
        // SAFETY: these are the loader's record, which has that many headers, and the search below.
        unsafe {
            let (module, search) = (&*module, &mut *search.cast::<Search>());
            // A list that starts with anything but the program is one of `dlmopen`.
            if core::mem::take(&mut search.is_first) {
                return if module.dlpi_phdr.addr() as u64 == libc::getauxval(libc::AT_PHDR) {
                    0
                } else {
                    OTHER
                };
            } else if module.dlpi_addr == libc::getauxval(libc::AT_BASE) {
                return if search.has_address { EARLY } else { OTHER };
            }
            let headers = core::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            let offset = search.address.wrapping_sub(module.dlpi_tls_data.addr()) as u64;
            search.has_address |= headers
                .iter()
                .any(|header| header.p_type == libc::PT_TLS && offset < header.p_memsz);
            0
        }
    }
    let mut search = Search { address, is_first: true, has_address: false };
    // SAFETY: `visit` gets the search, which outlives the call.
    let is_early = unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) } == EARLY;
    is_early.then(|| address.wrapping_sub(thread_pointer()).cast_signed())
}
