//! A word for each thread in one of the 64 slots of its environment block, which a program and a DLL alike
//! can read without a call.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ptr::NonNull;

use windows_sys::Win32::System::Threading::{TlsAlloc, TlsFree, TlsSetValue};

use crate::sys::sync::OnceNumber;

pub(crate) const HAS_THREAD_POINTER: bool = true;

/// The offset of `TlsSlots` in the `TEB` of `winternl.h`, with 64 bits, and their number.
const FIRST_SLOT: isize = 0x1480;
const SLOTS: u32 = 64;

/// `None` until this thread has set the word. The assembly is not `pure`, so it is neither moved nor merged.
///
/// # Safety
/// `offset` is from `expose_thread_word`.
#[inline(always)]
pub(crate) unsafe fn read_thread_word(offset: isize) -> Option<NonNull<()>> {
    let word;
    // SAFETY: the offset is that of a slot, and the ABI keeps the environment block in this register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {word}, qword ptr gs:[{offset}]",
            word = lateout(reg) word,
            offset = in(reg) offset,
            options(readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ldr {word}, [x18, {offset}]",
            word = lateout(reg) word,
            offset = in(reg) offset,
            options(readonly, nostack, preserves_flags),
        );
    }
    NonNull::new(word)
}

/// Copies a thread-local to our slot, and gives the slot's offset if that is not known yet. A process that has
/// used up the 64 goes without.
pub(crate) fn expose_thread_word(word: *mut *const (), known_offset: isize) -> Option<isize> {
    static SLOT: OnceNumber = OnceNumber::new(None);
    // SAFETY: only a slot that we were given is set or freed, and the word is the caller's own thread-local.
    unsafe {
        if SLOT.get().is_none() {
            let slot = TlsAlloc();
            if !SLOT.set(slot.min(SLOTS)) || slot >= SLOTS {
                TlsFree(slot);
            }
        }
        let slot = SLOT.get().filter(|&slot| slot < SLOTS)?;
        TlsSetValue(slot, word.read().cast());
        (known_offset == 0).then_some(FIRST_SLOT + 8 * slot as isize)
    }
}

/// The slot has only a copy, so the thread-local itself is not found this way.
pub(crate) fn thread_local_at(_offset: isize) -> Option<NonNull<()>> {
    None
}

#[cfg(feature = "__unsized")]
pub(crate) fn early_library_offset(_address: usize) -> Option<isize> {
    None
}
