//! Follows the unwind tables from frame to frame.

mod elf;
mod memory;
mod path;
mod rules;

use super::{Memo, Module};
use elf::Object;
pub(crate) use elf::fingerprint_at;
use memory::{Registers, StackReader};
pub(crate) use path::whole_path;
use rules::{Base, Rule, Rules};

/// The most calls that are shown at once.
const RUN: usize = 32;

/// One thread's memory for walking, which is too much for a small stack.
#[derive(Default)]
pub(crate) struct Walker {
    offsets: [usize; RUN],
    reader: StackReader,
    rules: Rules,
    /// Most calls are in these, which need no search.
    permanent: Option<[Option<Object>; 3]>,
}

impl Walker {
    /// Must come before another thread uses it.
    pub(crate) fn forget_thread(&mut self) {
        self.reader = StackReader::default();
    }

    /// Shows `visit` the calls, from the innermost outwards and some of one module at a time, for as long
    /// as it returns true. It starts with the function that this is inlined in.
    #[inline(always)]
    pub(crate) fn walk(
        &mut self,
        memo: &mut Memo,
        mut visit: impl FnMut(&Module<'_>, &[usize]) -> bool,
    ) {
        let mut registers = Registers::here();
        self.reader.begin(registers.stack);
        let permanent = self.permanent.get_or_insert_with(Object::permanent);
        let mut other = None::<Object>;
        loop {
            let has_it = |object: &&Object| object.contains(registers.code);
            let known = permanent.iter().flatten().find(has_it);
            if known.is_none() && other.iter().find(has_it).is_none() {
                other = Object::at(registers.code);
            }
            let Some(object) = known.or(other.as_ref()) else { return };
            let count = climb(
                &mut self.reader,
                (&mut self.rules, memo),
                object,
                &mut registers,
                &mut self.offsets,
            );
            if !visit(&object.module(), &self.offsets[..count]) || registers.code == 0 {
                return;
            }
        }
    }
}

/// Goes up the frames that are in `object`, and gives how many `offsets` that has filled. At the end of
/// the stack, the code becomes 0.
#[inline(never)]
fn climb(
    reader: &mut StackReader,
    (rules, memo): (&mut Rules, &mut Memo),
    object: &Object,
    registers: &mut Registers,
    offsets: &mut [usize; RUN],
) -> usize {
    let (mut now, mut count) = (*registers, 0);
    while count < RUN && object.contains(now.code) {
        offsets[count] = now.code - object.module().bias;
        count += 1;
        let rule = rules.at(memo, object, now.code, now.stack);
        now = match rule.base() {
            Base::StackPointer => {
                step(reader, now, rule, now.stack.wrapping_add_signed(rule.frame_offset()))
            }
            _ => step_by_frame_pointer(reader, now, rule),
        }
        .unwrap_or_default();
    }
    *registers = now;
    count
}

/// The caller's registers, for a frame that has this top.
#[inline(always)]
fn step(reader: &mut StackReader, now: Registers, rule: Rule, top: usize) -> Option<Registers> {
    let link = if cfg!(target_arch = "x86_64") { 0 } else { now.link };
    // Each step goes up the stack, so a walk ends.
    (top > now.stack || top == now.stack && link != 0).then_some(())?;
    let mut saved = |slot: i16, unchanged| match slot {
        0 => Some(unchanged),
        _ => reader.read(top.wrapping_add_signed(8 * slot as isize)),
    };
    let (code, frame) = (saved(rule.return_slot(), link)?, saved(rule.frame_slot(), now.frame)?);
    // A return address may be past the end of its function, so this is within the call.
    let code = memory::without_signature(code).saturating_sub(1);
    Some(Registers { code, stack: top, frame, link: 0 })
}

#[inline(always)]
fn step_by_frame_pointer(
    reader: &mut StackReader,
    now: Registers,
    rule: Rule,
) -> Option<Registers> {
    let place = now.frame.wrapping_add_signed(rule.frame_offset());
    if rule.base() == Base::FramePointer {
        return step(reader, now, rule, place);
    }
    crate::sys::unlikely();
    let top = (rule.base() == Base::BehindFramePointer).then(|| reader.read(place))??;
    let frame = reader.read(now.frame)?;
    Some(Registers { frame, ..step(reader, now, rule, top)? })
}
