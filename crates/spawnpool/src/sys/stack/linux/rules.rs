//! How to get from a function's frame to its caller's, as `.eh_frame` says.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::elf::Object;
use crate::sys::stack::{MEMO_LEN, Memo, mix};

/// DWARF's numbers for the stack pointer, the frame pointer and the return address.
const REGISTERS: [u16; 3] = if cfg!(target_arch = "x86_64") { [7, 6, 16] } else { [31, 29, 30] };
const CACHE_BITS: u32 = 13;

/// Each rule comes after its key combined with it, so that a torn pair matches no key.
static CACHE: [[AtomicU64; 2]; 1 << CACHE_BITS] =
    [const { [AtomicU64::new(0), AtomicU64::new(0)] }; _];

/// What the top of a frame is counted from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    StackPointer,
    FramePointer,
    /// GCC keeps the top in the frame, where it has aligned the stack further.
    BehindFramePointer,
    /// For the outermost frame, for a signal's, and for code with no table.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Rule(u64);

impl Rule {
    const UNKNOWN: Self = Self(Base::Unknown as u64);

    fn new(base: Base, frame_offset: i32, slots: [i16; 2]) -> Option<Self> {
        let first = frame_offset.checked_mul(4)? | base as i32;
        let [second, third] = slots.map(|slot| u64::from(slot as u16));
        Some(Self(u64::from(first as u32) | second << 32 | third << 48))
    }

    #[inline(always)]
    pub(super) fn base(self) -> Base {
        match self.0 % 4 {
            0 => Base::StackPointer,
            1 => Base::FramePointer,
            2 => Base::BehindFramePointer,
            _ => Base::Unknown,
        }
    }

    #[inline(always)]
    pub(super) fn frame_offset(self) -> isize {
        (self.0 as i32 >> 2) as isize
    }

    /// Where the caller's register is, in words from the top, here and below. 0 if it is unchanged.
    #[inline(always)]
    pub(super) fn return_slot(self) -> i16 {
        (self.0 >> 32) as i16
    }

    #[inline(always)]
    pub(super) fn frame_slot(self) -> i16 {
        (self.0 >> 48) as i16
    }
}

/// Space for the registers that a function saves, so that nothing is allocated.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules =
        [(Register, RegisterRule<usize>); if cfg!(target_arch = "x86_64") { 18 } else { 33 }];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub(super) struct Rules(UnwindContext<usize, Storage>);

impl Default for Rules {
    fn default() -> Self {
        Self(UnwindContext::new_in())
    }
}

impl Rules {
    /// `memo` has the key and rule that were last seen at each depth of the stack. The depth is known
    /// before the return address has been read, so the processor can work on several frames at once.
    #[inline(always)]
    pub(super) fn at(
        &mut self,
        memo: &mut Memo,
        object: &Object,
        address: usize,
        stack: usize,
    ) -> Rule {
        let (key, last) =
            (object.module().fingerprint ^ address as u64, &mut memo[stack / 16 % MEMO_LEN]);
        if last[0] != key {
            *last = [key, self.cached(object, address).0];
        }
        Rule(last[1])
    }

    #[cold]
    #[inline(never)]
    fn cached(&mut self, object: &Object, address: usize) -> Rule {
        let key = mix(object.module().fingerprint, address as u64);
        let [check, cached] = &CACHE[(key >> (64 - CACHE_BITS)) as usize];
        let mut word = cached.load(Relaxed);
        if check.load(Relaxed) ^ word != key {
            word = self.look_up(object, address).unwrap_or(Rule::UNKNOWN).0;
            cached.store(word, Relaxed);
            check.store(key ^ word, Relaxed);
        }
        Rule(word)
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, object: &Object, address: usize) -> Option<Rule> {
        let [stack, frame, link] = REGISTERS.map(Register);
        let index = object.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr().addr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (mut table, bases) = (
            EhFrame::new(object.bytes_from(start as usize)?, NativeEndian),
            bases.set_eh_frame(start),
        );
        if cfg!(target_arch = "aarch64") {
            // Without it, the table of a function that signs its return address cannot be read.
            table.set_vendor(gimli::Vendor::AArch64);
        }
        let address = address as u64;
        let entry =
            index.table()?.fde_for_address(&table, &bases, address, EhFrame::cie_from_offset);
        let entry = entry.ok().filter(|entry| !entry.is_signal_trampoline())?;
        let row = entry.unwind_info_for_address(&table, &bases, &mut self.0, address).ok()?;
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register == stack => {
                (Base::StackPointer, offset)
            }
            CfaRule::RegisterAndOffset { register, offset } if register == frame => {
                (Base::FramePointer, offset)
            }
            CfaRule::Expression(expression) => match *expression.get(&table).ok()?.0.slice() {
                // `DW_OP_breg6`, an offset of seven bits, and `DW_OP_deref`.
                [0x76, offset @ ..0x80, 0x06] => {
                    (Base::BehindFramePointer, i64::from((offset << 1) as i8 >> 1))
                }
                _ => return None,
            },
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        let slot = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(bytes)) => i16::try_from(bytes / 8).ok(),
            Some(_) => None,
        };
        Rule::new(base, offset.try_into().ok()?, [slot(link)?, slot(frame).unwrap_or(0)])
    }
}
