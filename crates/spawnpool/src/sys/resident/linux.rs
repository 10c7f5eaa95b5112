//! Reads `/proc`. It leaves `smaps` alone, which would hold up the game's own mappings while it walks every page.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Survey;
use crate::sys::{loader, os};

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
/// The kernel fills in an entry even for a page that was never touched, so the rest of a larger range is left out.
const MOST_SCANNED_GIB: usize = 32;
const LARGEST_GUARD: usize = 64 * 1024;
/// For a stack whose end no thread vouches for, or whose start has no guard.
const LARGEST_STACK: usize = 16 << 20;

/// `None` in a sandbox that hides it. Nothing then seems resident, and all is left among the other mappings.
pub(crate) struct PageTable(Option<File>);

impl PageTable {
    pub(crate) fn open() -> Self {
        Self(File::open("/proc/thread-self/pagemap").ok())
    }

    /// It does not allocate.
    pub(crate) fn resident_in(&self, addresses: Range<usize>) -> usize {
        self.bytes_with(addresses, PRESENT)
    }

    /// Of the pages that are present, and have no other bit of `mask`.
    fn bytes_with(&self, addresses: Range<usize>, mask: u64) -> usize {
        let Some(file) = &self.0 else { return 0 };
        let (page, mut buffer, mut count) = (os::page_bytes(), [0; 4096], 0);
        let first = addresses.start / page;
        let end = addresses.end.div_ceil(page).min(first + (1 << 30) / page * MOST_SCANNED_GIB);
        for at in (first..end).step_by(buffer.len() / 8) {
            let length = buffer.len().min(8 * (end - at));
            let length = file.read_at(&mut buffer[..length], 8 * at as u64).unwrap_or(0);
            let entries = buffer[..length].as_chunks().0.iter();
            count += entries.filter(|&&entry| u64::from_ne_bytes(entry) & mask == PRESENT).count();
        }
        count * page
    }
}

/// A line of `maps`.
struct Area<'a> {
    addresses: Range<usize>,
    rights: &'a [u8],
    name: &'a [u8],
}

impl<'a> Area<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|number| usize::from_str_radix(number, 16).ok());
        let (rights, name) = (fields.next()?, fields.nth(3).unwrap_or_default().trim_ascii());
        Some(Self { addresses: start?..end?, rights, name })
    }

    fn is_file(&self) -> bool {
        self.name.starts_with(b"/")
    }

    /// The kernel counts it as a file, but it has none on any disk.
    fn is_shared_memory(&self) -> bool {
        [&b"/dev/"[..], b"/memfd:", b"/SYSV"].iter().any(|start| self.name.starts_with(start))
            && self.rights.ends_with(b"s")
    }

    fn is_guard_of(&self, next: &Self) -> bool {
        self.rights == b"---p"
            && !self.is_file()
            && self.addresses.end == next.addresses.start
            && self.addresses.len() <= LARGEST_GUARD
    }
}

pub(crate) fn survey(table: &PageTable) -> Option<Survey> {
    let maps = os::read_process_file("maps")?;
    let areas = Vec::from_iter(maps.split(|&byte| byte == b'\n').filter_map(Area::parse));
    let (mut shared, mut data) = (0, 0);
    for (at, area) in areas.iter().enumerate() {
        if area.is_shared_memory() {
            shared += table.resident_in(area.addresses.clone());
        } else if area.is_file() && area.rights == b"rw-p" {
            // A module's relocated constants come before its data, and its zeroed data comes after.
            let before = at.checked_sub(1).map(|before| &areas[before]);
            let before = before.filter(|other| other.name == area.name && other.rights == b"r--p");
            let start = before.unwrap_or(area).addresses.start;
            let zeroed = areas.get(at + 1).filter(|next| !next.is_file());
            let end = zeroed.zip(loader::end_of_module_at(area.addresses.start));
            let end = end.map_or(0, |(next, end)| end.min(next.addresses.end));
            data += table.bytes_with(start..end.max(area.addresses.end), PRESENT | FILE_OR_SHARED);
        }
    }
    let stacks = stacks(&areas);
    let status = std::fs::read("/proc/thread-self/status").ok()?;
    let field = |name: &str| {
        let mut lines = status.split(|&byte| byte == b'\n');
        let value = str::from_utf8(lines.find_map(|line| line.strip_prefix(name.as_bytes()))?);
        Some(1024 * value.ok()?.strip_suffix("kB")?.trim().parse::<usize>().ok()?)
    };
    let files = field("RssFile:").unwrap_or(0) + field("RssShmem:").unwrap_or(0);
    let accessible = areas.iter().filter(|area| !area.rights.starts_with(b"---"));
    Some(Survey {
        bytes: field("VmRSS:")?,
        peak_bytes: field("VmHWM:").unwrap_or(0),
        file_bytes: files.saturating_sub(shared) + data,
        stacks,
        accessible: accessible.map(|area| area.addresses.clone()).collect(),
    })
}

/// The kernel joins neighbouring mappings, so a living thread's stack ends where that thread's record is. A guard
/// page is all that shows a fiber's stack, or that of a thread which has ended.
fn stacks(areas: &[Area<'_>]) -> Vec<Range<usize>> {
    let (tops, mut stacks) = (thread_records(), Vec::new());
    for (at, area) in areas.iter().enumerate().filter(|(_, area)| !area.is_file()) {
        let Range { mut start, end } = area.addresses;
        let is_guarded =
            at > 0 && areas[at - 1].is_guard_of(area) && area.rights.starts_with(b"rw");
        let [first, last] = [start, end].map(|border| tops.partition_point(|&top| top < border));
        if area.name == b"[stack]" || is_guarded && first == last && end - start <= LARGEST_STACK {
            stacks.push(start..end);
            continue;
        }
        for top in &tops[first..last] {
            let top = (top + 1).next_multiple_of(os::page_bytes());
            let lowest =
                if is_guarded { start } else { start.max(top.saturating_sub(LARGEST_STACK)) };
            stacks.push(lowest..top);
            start = top;
        }
    }
    stacks
}

/// glibc keeps a thread's record at the top of its stack, and tells the kernel of a list within that. The first
/// thread's is elsewhere.
fn thread_records() -> Vec<usize> {
    let record = |thread: std::fs::DirEntry| {
        let id: u32 = thread.file_name().to_str()?.parse().ok()?;
        let (mut list, mut length) = (0usize, 0usize);
        // Android's sandbox ends a process that makes this call.
        if cfg!(target_env = "gnu") && id != std::process::id() {
            // SAFETY: the pointers are to our own variables.
            unsafe { libc::syscall(libc::SYS_get_robust_list, id, &raw mut list, &raw mut length) };
        }
        (list != 0).then_some(list)
    };
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let mut records = Vec::from_iter(threads.filter_map(record));
    records.sort_unstable();
    records
}
