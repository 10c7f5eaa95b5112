//! The events that the game's threads send to the reader, and how each is packed into words.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::channel::{self, now};
use super::modules::{Loaded, NUMBER_BITS};
use super::reader;
use crate::budget::PathNumber;
use crate::profile::state::is_profiling;
use crate::profile::totals::{frames, totals};
use crate::stats::OwnerKind;
use crate::sys::os;
use crate::sys::stack::{Module, mix, whole_path};

const FILTER_BITS: u32 = 17;
const SOURCES: [OwnerKind; 4] =
    [OwnerKind::Budget, OwnerKind::Pool, OwnerKind::ObjectPool, OwnerKind::Arena];
const ALLOCATION: u64 = 0;
const FREE: u64 = 1;
const MODULE: u64 = 2;
/// These four events share type 3. They have no source, so the source's two bits tell them apart.
const MARK: u64 = 3;
const THREAD: u64 = 3 | 1 << 2;
const MAPPED: u64 = 3 | 2 << 2;
const UNMAPPED: u64 = 3 | 3 << 2;

/// How many of the process's peaks and marks the queue has been told of. Another copy of the library can add to either,
/// so `catch_up` compares these with the shared totals.
static PEAKS_SEEN: AtomicUsize = AtomicUsize::new(0);
static MARKS_SEEN: AtomicUsize = AtomicUsize::new(0);

/// Counts the live samples of pools and arenas by the hash of their key. Such a value has no tag to say that it was
/// sampled, so its free is queued only if its count here is above 0.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; _];

/// One call on a stack. The high `NUMBER_BITS` are its module's number, and the rest is its offset in that module.
pub(crate) type Call = u64;

#[inline(always)]
pub(super) fn call(module: u32, offset: usize) -> Call {
    u64::from(module) << (64 - NUMBER_BITS) | offset as u64 & u64::MAX >> NUMBER_BITS
}

pub(super) fn module_and_offset(call: Call) -> (u32, u64) {
    ((call >> (64 - NUMBER_BITS)) as u32, call & u64::MAX >> NUMBER_BITS)
}

#[derive(Clone, Copy)]
pub(in crate::profile) struct Allocation {
    /// The key by which a free finds this sample. It is the address, except in an arena, where all values that end
    /// together share one key.
    pub(in crate::profile) key: usize,
    /// The size that was asked for. `bytes` is what the owner is charged for it.
    pub(in crate::profile) size: usize,
    pub(in crate::profile) bytes: usize,
    /// The kind of allocator that served the call. `Budget` stands for the heap.
    pub(in crate::profile) source: OwnerKind,
    pub(in crate::profile) path: PathNumber,
    /// For a block that a resize made, the path of the budget in whose scope the resize was asked for.
    pub(in crate::profile) resized_in: Option<PathNumber>,
}

/// A stack, by how it differs from the last one that its sender queued.
#[derive(Clone, Copy)]
pub(super) struct StackChange<'a> {
    pub(super) sender: u16,
    /// How many of the outermost calls stay.
    pub(super) kept: usize,
    /// The calls that follow the kept ones, the innermost first.
    pub(super) new: &'a [Call],
}

/// A frame number, and `channel::now` in milliseconds. Both wrap.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment(pub(super) u32, pub(super) u32);

pub(super) enum Event<'a> {
    Allocation(Moment, Allocation, f32, StackChange<'a>),
    Free(Moment, usize, OwnerKind),
    Module(Loaded),
    Peak,
    /// A mark was made. The number is how many marks there have been.
    Mark(u64),
    /// The sender with this number now belongs to a thread with this name.
    Thread(u16, ThreadName),
    /// Addresses were mapped. The flag is true if they are a thread's stack.
    Mapped(Range<usize>, bool, StackChange<'a>),
    Unmapped(Range<usize>),
}

/// A thread's name in UTF-8, padded with zeroes.
pub(super) type ThreadName = [u8; 32];

impl Moment {
    #[inline]
    pub(super) fn now() -> Self {
        // Reading the exact clock costs as much as walking a stack, so it is read once for each tick of the coarse
        // clock.
        static LAST: AtomicU64 = AtomicU64::new(u64::MAX);
        let (tick, mut last) = (os::milliseconds() as u32, LAST.load(Relaxed));
        if (last >> 32) as u32 != tick {
            last = u64::from(tick) << 32 | u64::from((now() / 1_000_000) as u32);
            LAST.store(last, Relaxed);
        }
        Self(frames() as u32, last as u32)
    }

    fn word(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.1)
    }
}

/// An event's first word has its type, and then its source.
fn heading(kind: u64, source: OwnerKind) -> u64 {
    kind | (SOURCES.iter().position(|&other| other == source).unwrap_or(0) as u64) << 2
}

fn filter(key: usize) -> &'static AtomicU8 {
    &FILTER[(mix(0, key as u64) >> (64 - FILTER_BITS)) as usize]
}

/// Adds `change` to the key's count in `FILTER`. A count that reaches 255 stays there, which only sends the reader some
/// frees to ignore.
pub(super) fn count_in_filter(key: usize, source: OwnerKind, change: i8) {
    if source != OwnerKind::Budget {
        let step = |count: u8| (count < u8::MAX).then(|| count.saturating_add_signed(change));
        filter(key).fetch_update(Relaxed, Relaxed, step).ok();
    }
}

/// Tells the queue of any new peak or mark. A sender calls this before its event, so that the reader sees the event
/// after them.
#[inline(always)]
pub(super) fn catch_up() {
    let peaks = totals().peaks.load(Relaxed);
    if PEAKS_SEEN.load(Relaxed) != peaks {
        PEAKS_SEEN.store(peaks, Relaxed);
        channel::note_peak();
    }
    if MARKS_SEEN.load(Relaxed) != totals().marks.load(Relaxed) {
        note_mark();
    }
}

#[cold]
pub(in crate::profile) fn note_mark() {
    let marks = totals().marks.load(Relaxed);
    if MARKS_SEEN.swap(marks, Relaxed) != marks {
        channel::send(&[MARK, 0, marks as u64], &[], false);
    }
}

/// Resets the count of marks for a new recording, whose file has none of the earlier ones.
pub(super) fn forget_marks() {
    MARKS_SEEN.store(0, Relaxed);
}

pub(super) fn note_thread(sender: u16, name: &ThreadName) -> bool {
    let words: [u64; 4] = core::array::from_fn(|at| u64::from_ne_bytes(name.as_chunks().0[at]));
    channel::send(&[THREAD | u64::from(sender) << 48, 0, 0], &words, false)
}

#[cfg(feature = "__unsized")]
pub(super) fn note_mapped(addresses: Range<usize>, is_stack: bool, stack: StackChange<'_>) -> bool {
    catch_up();
    let heading = MAPPED | (stack.kept as u64) << 4 | u64::from(stack.sender) << 48;
    let start = [heading, 0, addresses.start as u64, addresses.end as u64, is_stack.into()];
    channel::send(&start, stack.new, false)
}

/// Queues the end of a mapping. The caller must do this before it unmaps the addresses, since another thread may then
/// map them.
#[cfg(feature = "__unsized")]
pub(crate) fn note_unmapped(addresses: Range<usize>) {
    catch_up();
    channel::send(&[UNMAPPED, 0, addresses.start as u64, addresses.end as u64], &[], false);
}

#[inline]
pub(super) fn note_allocation(
    allocation: &Allocation,
    weight: f32,
    stack: StackChange<'_>,
) -> bool {
    let &Allocation { key, size, bytes, source, path, resized_in } = allocation;
    let paths =
        u64::from(path.bits()) << 16 | u64::from(resized_in.map_or(0, PathNumber::bits)) << 32;
    let padding = bytes.saturating_sub(size).min(u32::MAX as usize) as u64;
    let start = [
        heading(ALLOCATION, source)
            | (stack.kept as u64) << 4
            | paths
            | u64::from(stack.sender) << 48,
        Moment::now().word(),
        key as u64,
        size as u64,
        padding << 32 | u64::from(weight.to_bits()),
    ];
    catch_up();
    count_in_filter(key, source, 1);
    channel::send(&start, stack.new, true) || (count_in_filter(key, source, -1), false).1
}

/// Queues a free for the samples with this key, if there may be any. The heap calls this only for a sampled block, so
/// it skips the filter.
#[inline]
pub(in crate::profile) fn note_free(key: usize, source: OwnerKind) {
    if source == OwnerKind::Budget || filter(key).load(Relaxed) > 0 {
        queue_free(key, source);
    }
}

#[inline(never)]
fn queue_free(key: usize, source: OwnerKind) {
    if is_profiling() || reader::has_sites() {
        catch_up();
        let event = [heading(FREE, source), Moment::now().word(), key as u64];
        channel::send(&event, &[], false);
    }
}

/// Queues a module's description. If its path is too long, the end of the path is kept.
pub(super) fn note_module(number: u32, module: &Module<'_>, offset: usize) -> bool {
    let (mut text, mut path) = ([0; 128], [0; 960]);
    let build_id = &module.build_id[..module.build_id.len().min(64)];
    // The full path is found now. When the reader gets here, the module may be gone or the working directory changed.
    let name = whole_path(module.name, module.bias + offset, &mut path);
    let name = &name[name.len().saturating_sub(size_of_val(&text) - 64)..];
    for (at, &byte) in build_id.iter().chain(name).enumerate() {
        text[at / 8] |= u64::from(byte) << (8 * (at % 8));
    }
    let lengths = (build_id.len() as u64) << 8 | (name.len() as u64) << 16;
    let heading = MODULE | lengths | u64::from(number) << 32;
    let start = [heading, module.fingerprint, module.bias as u64];
    channel::send(&start, &text[..(build_id.len() + name.len()).div_ceil(8)], false)
}

/// Shows `visit` the events that were queued before the call. One thread at a time may call it.
#[inline]
pub(super) fn read(words: &mut Vec<u64>, mut visit: impl FnMut(Event<'_>)) {
    channel::receive(words, |words| visit(words.map_or(Event::Peak, event)));
}

#[inline]
fn event(words: &[u64]) -> Event<'_> {
    let (heading, source) = (words[0], SOURCES[(words[0] >> 2) as usize % 4]);
    let (moment, key) = (Moment((words[1] >> 32) as u32, words[1] as u32), words[2] as usize);
    let (sender, kept) = ((heading >> 48) as u16, usize::from(heading as u16 >> 4));
    match if heading % 4 == MARK { heading % 16 } else { heading % 4 } {
        MARK => Event::Mark(words[2]),
        THREAD => Event::Thread(
            sender,
            core::array::from_fn(|at| words[3 + at / 8].to_ne_bytes()[at % 8]),
        ),
        MAPPED => Event::Mapped(
            key..words[3] as usize,
            words[4] != 0,
            StackChange { sender, kept, new: &words[5..] },
        ),
        UNMAPPED => Event::Unmapped(key..words[3] as usize),
        ALLOCATION => {
            let [path, resized_in] =
                [16, 32].map(|at| PathNumber::from_bits((heading >> at) as u16));
            let (size, path) = (words[3] as usize, path.unwrap_or(PathNumber::ROOT));
            let bytes = size + (words[4] >> 32) as usize;
            let allocation = Allocation { key, size, bytes, source, path, resized_in };
            let stack = StackChange { sender, kept, new: &words[5..] };
            Event::Allocation(moment, allocation, f32::from_bits(words[4] as u32), stack)
        }
        FREE => Event::Free(moment, key, source),
        _ => {
            let mut text = words[3..].iter().flat_map(|word| word.to_le_bytes());
            let build_id = text.by_ref().take((heading >> 8) as u8 as usize).collect();
            let name = text.take((heading >> 16) as u16 as usize).collect();
            let (number, fingerprint) = ((heading >> 32) as u32, words[1]);
            Event::Module(Loaded { number, fingerprint, bias: key, name, build_id })
        }
    }
}
