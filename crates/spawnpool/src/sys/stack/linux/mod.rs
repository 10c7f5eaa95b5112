//! Follows the unwind tables from frame to frame.

mod elf;
mod memory;
mod rules;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Module;
use elf::Object;
pub(crate) use elf::fingerprint_at;
use memory::{Registers, StackReader};
use rules::{Base, Rule, Rules};

/// One thread's memory for walking, which is too much for a small stack.
#[derive(Default)]
pub(crate) struct Walker {
    reader: StackReader,
    rules: Rules,
}

impl Walker {
    /// Must come before another thread uses it.
    pub(crate) fn forget_thread(&mut self) {
        self.reader = StackReader::default();
    }

    /// Shows `visit` each call, from the innermost outwards, for as long as it returns true. It starts
    /// with the call of the function that this is inlined in.
    #[inline(always)]
    pub(crate) fn walk(&mut self, mut visit: impl FnMut(&Module<'_>, usize) -> bool) {
        let mut registers = Registers::here();
        self.reader.begin(registers.stack);
        let (mut object, mut is_first) = (None::<Object>, true);
        let mut before = None::<Object>;
        loop {
            // A return address may be past the end of its function, so this is within the call.
            let address = registers.code.wrapping_sub(usize::from(!is_first));
            if !object.as_ref().is_some_and(|object| object.contains(address)) {
                let known = before.take().filter(|object| object.contains(address));
                before = core::mem::replace(&mut object, known.or_else(|| Object::at(address)));
            }
            let Some(object) = &object else { return };
            if !is_first && !visit(&object.module(), address - object.module().bias) {
                return;
            }
            let rule = self.rules.at(object, address);
            match rule.and_then(|rule| self.step(registers, rule)) {
                Some(caller) => (registers, is_first) = (caller, false),
                None => return,
            }
        }
    }

    /// The caller's registers.
    #[inline(always)]
    fn step(&mut self, now: Registers, rule: Rule) -> Option<Registers> {
        let offset = rule.frame_offset as isize;
        let top = match rule.base {
            Base::StackPointer => now.stack.wrapping_add_signed(offset),
            Base::FramePointer => now.frame.wrapping_add_signed(offset),
            Base::BehindFramePointer => self.reader.read(now.frame.wrapping_add_signed(offset))?,
        };
        // Each step goes up the stack, so a walk ends.
        (top > now.stack || top == now.stack && now.link != 0).then_some(())?;
        let mut saved = |slot: i16| self.reader.read(top.wrapping_add_signed(8 * slot as isize));
        let code = if rule.return_slot == 0 { now.link } else { saved(rule.return_slot)? };
        let frame = match (rule.base, rule.frame_slot) {
            (Base::BehindFramePointer, _) => self.reader.read(now.frame)?,
            (_, 0) => now.frame,
            (_, slot) => saved(slot)?,
        };
        Some(Registers { code: memory::without_signature(code), stack: top, frame, link: 0 })
    }
}

/// The absolute path of the module of this name, which has or had code at `address`.
pub(crate) fn file_of(name: &[u8], address: usize) -> PathBuf {
    let name = Path::new(OsStr::from_bytes(name));
    if name.is_absolute() {
        return name.into();
    }
    // The program may have changed its folder since it loaded the module.
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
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
        None if name.as_os_str().is_empty() => std::env::current_exe().unwrap_or_default(),
        None => std::path::absolute(name).unwrap_or_else(|_| name.into()),
    }
}
