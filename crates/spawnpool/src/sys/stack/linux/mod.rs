//! Follows the unwind tables from frame to frame.

mod elf;
mod memory;
mod rules;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Memo, Module};
use crate::sys::os;
use elf::Object;
pub(crate) use elf::fingerprint_at;
use memory::{Registers, StackReader};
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

/// The absolute path of the module of this name, which has or had code at `address`.
pub(crate) fn file_of(name: &[u8], address: usize) -> PathBuf {
    let name = Path::new(OsStr::from_bytes(name));
    if name.is_absolute() {
        return name.into();
    }
    // The program may have changed its folder since it loaded the module.
    let maps = os::read_process_file("maps").unwrap_or_default();
    let mapped = maps.split(|&byte| byte == b'\n').find_map(|line| {
        let mut ends = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split('-');
        let mut end = || usize::from_str_radix(ends.next()?, 16).ok();
        (end()?..end()?).contains(&address).then_some(())?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        Some(Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path))))
    });
    // Another module may have been loaded in its place.
    let is_same = |path: &&Path| name.file_name().is_none_or(|name| path.ends_with(name));
    match mapped.filter(is_same) {
        Some(path) => path.into(),
        None if name.as_os_str().is_empty() => os::program_path(),
        None => std::path::absolute(name).unwrap_or_else(|_| name.into()),
    }
}
