//! Reads registers and the stack, without trusting where a frame says that its caller is.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;

use crate::sys::os::is_readable;

/// The smallest that any system has.
const PAGE_BYTES: usize = 4096;
/// A stack pointer that is further below the thread's top is taken for a fiber's.
const MOST_STACK_BYTES: usize = 64 << 20;
const PROBES_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Registers {
    pub(super) code: usize,
    pub(super) stack: usize,
    pub(super) frame: usize,
    /// The return address, where the processor keeps that in a register and it is known. Otherwise 0.
    pub(super) link: usize,
}

impl Registers {
    #[inline(always)]
    pub(super) fn here() -> Self {
        let (code, stack, frame, link);
        // SAFETY: it only copies registers, and reads those that an output could be given first.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]", "mov esi, 0",
                out("rax") code, out("rcx") stack, out("rdx") frame, out("rsi") link,
                options(preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "mov x3, x30", "mov x2, x29", "mov x1, sp", "adr x0, .",
                out("x0") code, out("x1") stack, out("x2") frame, out("x3") link,
                options(preserves_flags),
            );
        }
        Self { code, stack, frame, link }
    }
}

/// AArch64 may sign a return address in its top bits.
#[inline(always)]
pub(super) fn without_signature(code: usize) -> usize {
    if cfg!(target_arch = "aarch64") { code & ((1 << 48) - 1) } else { code }
}

/// The pages of a thread's own stack stay while it lives, so each is checked once. A fiber's can be
/// freed at any time, so they are checked in each walk.
#[derive(Default)]
pub(super) struct StackReader {
    own: Range<usize>,
    /// The page below `own` is a guard.
    is_whole: bool,
    /// For this walk.
    readable: Range<usize>,
}

impl StackReader {
    #[inline(always)]
    pub(super) fn begin(&mut self, stack: usize) {
        if !self.own.contains(&stack) {
            self.extend_towards(stack);
        }
        let page = stack / PAGE_BYTES * PAGE_BYTES;
        self.readable = match self.own.contains(&stack) {
            true => page..self.own.end,
            false => page..page + PAGE_BYTES,
        };
    }

    fn extend_towards(&mut self, stack: usize) {
        if self.own.end == 0 {
            // SAFETY: the calls take no pointers.
            let top = unsafe {
                // The kernel puts these bytes at the top of the first stack, and libc puts any other
                // thread's record at the top of its own.
                match libc::syscall(libc::SYS_gettid) == libc::getpid().into() {
                    true => libc::getauxval(libc::AT_RANDOM) as usize,
                    false => libc::pthread_self() as usize,
                }
            };
            let top = top.next_multiple_of(PAGE_BYTES);
            self.own = top..top;
        }
        for _ in 0..PROBES_AT_ONCE {
            if self.is_whole || !(1..MOST_STACK_BYTES).contains(&self.own.start.wrapping_sub(stack))
            {
                return;
            }
            match is_readable(self.own.start - PAGE_BYTES) {
                true => self.own.start -= PAGE_BYTES,
                false => self.is_whole = true,
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn move_to(&mut self, address: usize) -> Option<()> {
        let page = address / PAGE_BYTES * PAGE_BYTES;
        (address > self.readable.start && is_readable(page))
            .then(|| self.readable = page..page + PAGE_BYTES)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, address: usize) -> Option<usize> {
        address.is_multiple_of(size_of::<usize>()).then_some(())?;
        if !self.readable.contains(&address) {
            self.move_to(address)?;
        }
        let word;
        // SAFETY: the page can be read. In assembly, the read is no access to another frame's values.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
        }
        Some(word)
    }
}

#[test]
fn a_word_outside_the_mapped_pages_is_not_read() {
    let (mut reader, word) = (StackReader::default(), core::hint::black_box(7usize));
    reader.begin(Registers::here().stack);
    assert_eq!(reader.read((&raw const word).expose_provenance()), Some(7));
    assert_eq!([8, usize::MAX - 7, 1 << 62].map(|address| reader.read(address)), [None; 3]);
}
