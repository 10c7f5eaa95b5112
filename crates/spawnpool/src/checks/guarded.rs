//! A block with a header before it and a guard after it.
//!
//! ```text
//! | padding to the alignment | header | the value | guard |
//! ```

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{Blame, Fault, poison};

const GUARD_BYTES: usize = 8;
const SIZE_BITS: u32 = 56;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct GuardHeader {
    /// The size, below the alignment's logarithm.
    layout: u64,
    /// Made from the layout, the address and the allocator's key. It is inverted by a free.
    seal: u32,
    /// A number from `Tracked`.
    pub(crate) owner: u32,
}

/// The whole block. The value starts one alignment into it.
#[inline]
pub(crate) fn whole(layout: Layout) -> Option<Layout> {
    let align = layout.align().max(size_of::<GuardHeader>());
    let size = layout
        .size()
        .checked_add(align + GUARD_BYTES)
        .filter(|&size| size as u64 >> SIZE_BITS == 0)?;
    Layout::from_size_align(size, align).ok()
}

#[inline]
fn seal(layout: u64, memory: NonNull<u8>, key: usize) -> u32 {
    ((layout ^ (memory.addr().get() ^ key.rotate_left(17)) as u64)
        .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        >> 32) as u32
}

/// Gives the value's address.
///
/// # Safety
/// `start` is ours, with the layout that `whole` gives.
#[inline]
pub(crate) unsafe fn arm(
    start: NonNull<u8>,
    layout: Layout,
    key: usize,
    owner: u32,
) -> NonNull<u8> {
    let bits = layout.size() as u64 | u64::from(layout.align().ilog2()) << SIZE_BITS;
    // SAFETY: the whole has space for the header, the value and the guard.
    unsafe {
        let memory = start.add(layout.align().max(size_of::<GuardHeader>()));
        GuardHeader { layout: bits, seal: seal(bits, memory, key), owner }.write(memory);
        poison::poison(memory.add(layout.size()), GUARD_BYTES);
        memory
    }
}

/// Undoes `arm`, and gives the whole block. Its contents stay.
///
/// # Safety
/// `memory` was armed with this layout.
#[inline]
pub(crate) unsafe fn disarm(memory: NonNull<u8>, layout: Layout) -> (NonNull<u8>, Layout) {
    // SAFETY: it was armed, so its layout has a whole, which starts one alignment earlier.
    let (start, whole) =
        unsafe { whole(layout).map(|whole| (memory.sub(whole.align()), whole)).unwrap_unchecked() };
    poison::unpoison_as_is(start, whole.size());
    (start, whole)
}

/// Checks a block that is being freed, and gives the whole of it.
///
/// # Safety
/// If `memory` was armed with this key, it is not used again. If not, 16 bytes before it are readable.
pub(crate) unsafe fn check_and_disarm(
    memory: NonNull<u8>,
    size: usize,
    key: usize,
    owner: &impl Blame,
) -> (NonNull<u8>, Layout) {
    // SAFETY: the header can be read, and its seal then shows that the block is armed.
    unsafe {
        let header = GuardHeader::read(memory);
        let layout =
            header.check(memory, key, Some(size)).unwrap_or_else(|fault| owner.stop(fault, memory));
        header.freed().write(memory);
        disarm(memory, layout)
    }
}

impl GuardHeader {
    /// # Safety
    /// The 16 bytes before `memory` are readable.
    #[inline]
    pub(crate) unsafe fn read(memory: NonNull<u8>) -> Self {
        // SAFETY: the header is those 16 bytes.
        unsafe { poison::read_note(memory.cast::<Self>().sub(1)) }
    }

    /// # Safety
    /// `memory` is a block of ours.
    #[inline]
    pub(crate) unsafe fn write(self, memory: NonNull<u8>) {
        // SAFETY: a block of ours has its header before it.
        unsafe { poison::write_note(memory.cast::<Self>().sub(1), self) }
    }

    #[inline]
    pub(crate) fn freed(self) -> Self {
        Self { seal: !self.seal, ..self }
    }

    /// The layout of a block that is in use.
    #[inline]
    pub(crate) fn layout(self, memory: NonNull<u8>, key: usize) -> Result<Layout, Fault> {
        let (size, align) = (
            self.layout % (1 << SIZE_BITS),
            1usize.unbounded_shl((self.layout >> SIZE_BITS) as u32),
        );
        match self.seal ^ seal(self.layout, memory, key) {
            0 => Layout::from_size_align(size as usize, align).map_err(|_| Fault::Foreign),
            u32::MAX => Err(Fault::DoubleFree),
            _ => Err(Fault::Foreign),
        }
    }

    /// The same, once the size that is freed and the guard have been checked.
    ///
    /// # Safety
    /// It was read from `memory`.
    #[inline]
    pub(crate) unsafe fn check(
        self,
        memory: NonNull<u8>,
        key: usize,
        freed: Option<usize>,
    ) -> Result<Layout, Fault> {
        let layout = self.layout(memory, key)?;
        if let Some(freed) = freed.filter(|&freed| freed != layout.size()) {
            return Err(Fault::WrongSize { allocated: layout.size(), freed });
        }
        // SAFETY: the seal shows that it was armed with this layout.
        let written = unsafe { poison::first_write(memory.add(layout.size()), GUARD_BYTES) };
        written.map_or(Ok(layout), |written| Err(Fault::Overrun { written }))
    }
}

#[test]
fn a_seal_holds_for_one_address_key_and_layout() {
    let at = |address| NonNull::new(core::ptr::without_provenance_mut(address)).unwrap();
    let header = GuardHeader { layout: 0xFF, seal: seal(0xFF, at(0xFFFF_FFF0), 3), owner: 0 };
    let is_foreign = |header: GuardHeader, address, key| {
        matches!(header.layout(at(address), key), Err(Fault::Foreign))
    };
    assert!(
        !is_foreign(header, 0xFFFF_FFF0, 3)
            && is_foreign(GuardHeader { layout: 0xEF, ..header }, 0xFFFF_FFF0, 3)
    );
    assert!(is_foreign(header, 0xFFFF_FFE0, 3) && is_foreign(header, 0xFFFF_FFF0, 2));
    assert_eq!(whole(Layout::new::<u8>()).unwrap().size(), 16 + 1 + 8);
}
