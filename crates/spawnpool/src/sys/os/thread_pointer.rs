//! The program's own thread-locals, reached through the thread pointer on Linux.

#![allow(unsafe_code)]

use core::arch::asm;

pub(crate) const HAS_THREAD_POINTER: bool = true;

/// The assembly is not `pure`, so it is neither moved nor merged with an earlier read.
///
/// # Safety
/// This thread has a pointer at `offset` from its thread pointer.
#[inline(always)]
pub(crate) unsafe fn read_thread_word(offset: isize) -> *const () {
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
    }
    word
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
pub(crate) fn fixed_thread_offset(address: usize) -> Option<isize> {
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
