//! What the game's threads send to the reader, and the words of each event.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::channel::{self, now};
use super::modules::{Loaded, NUMBER_BITS};
use super::reader;
use crate::budget::PathNumber;
use crate::profile::frame_log::frames;
use crate::profile::state::is_profiling;
use crate::stats::OwnerKind;
use crate::sys::os;
use crate::sys::stack::{Module, mix};

const FILTER_BITS: u32 = 17;
const SOURCES: [OwnerKind; 4] =
    [OwnerKind::Budget, OwnerKind::Pool, OwnerKind::ObjectPool, OwnerKind::Arena];
const ALLOCATION: u64 = 0;
const FREE: u64 = 1;
const MODULE: u64 = 2;

/// A value of a pool has no tag, so its free asks here: the live samples, by the hash of their key.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; _];

/// A module's number, above an offset in it.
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
    /// Its address. For an arena, what all values that end together share.
    pub(in crate::profile) key: usize,
    /// What was asked for, and what its owner is charged.
    pub(in crate::profile) size: usize,
    pub(in crate::profile) bytes: usize,
    /// `Budget` stands for the heap.
    pub(in crate::profile) source: OwnerKind,
    pub(in crate::profile) path: PathNumber,
    /// If it takes the place of another block, the scope in which that was asked for.
    pub(in crate::profile) resized_in: Option<PathNumber>,
}

/// A stack, by how it differs from the last one that its sender queued.
#[derive(Clone, Copy)]
pub(super) struct StackChange<'a> {
    pub(super) sender: u16,
    /// How many of the outermost calls stay.
    pub(super) kept: usize,
    /// The innermost first.
    pub(super) new: &'a [Call],
}

/// Its frame, and `now` in milliseconds. Both wrap.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment(pub(super) u32, pub(super) u32);

pub(super) enum Event<'a> {
    Allocation(Moment, Allocation, f32, StackChange<'a>),
    Free(Moment, usize, OwnerKind),
    Module(Loaded),
    Peak,
}

impl Moment {
    #[inline]
    pub(super) fn now() -> Self {
        // The exact clock costs as much as a stack, so it is read once for each tick of the coarse one.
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

/// A count that has once been full stays so, which only costs the reader some frees to ignore.
pub(super) fn count_in_filter(key: usize, source: OwnerKind, change: i8) {
    if source != OwnerKind::Budget {
        let step = |count: u8| (count < u8::MAX).then(|| count.saturating_add_signed(change));
        filter(key).fetch_update(Relaxed, Relaxed, step).ok();
    }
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
    count_in_filter(key, source, 1);
    channel::send(&start, stack.new, true) || (count_in_filter(key, source, -1), false).1
}

/// Ends the samples with this key. The heap knows that it has one.
#[inline]
pub(in crate::profile) fn note_free(key: usize, source: OwnerKind) {
    if source == OwnerKind::Budget || filter(key).load(Relaxed) > 0 {
        queue_free(key, source);
    }
}

#[inline(never)]
fn queue_free(key: usize, source: OwnerKind) {
    if is_profiling() || reader::has_sites() {
        let event = [heading(FREE, source), Moment::now().word(), key as u64];
        channel::send(&event, &[], false);
    }
}

/// A name keeps its end if it is too long.
pub(super) fn note_module(number: u32, module: &Module<'_>, offset: usize) -> bool {
    let mut text = [0; 128];
    let build_id = &module.build_id[..module.build_id.len().min(64)];
    let name = &module.name[module.name.len().saturating_sub(size_of_val(&text) - 64)..];
    for (at, &byte) in build_id.iter().chain(name).enumerate() {
        text[at / 8] |= u64::from(byte) << (8 * (at % 8));
    }
    let lengths = (build_id.len() as u64) << 8 | (name.len() as u64) << 16;
    let heading = MODULE | lengths | u64::from(number) << 32;
    let start = [heading, module.fingerprint, module.bias as u64, offset as u64];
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
    match heading % 4 {
        ALLOCATION => {
            let [path, resized_in] =
                [16, 32].map(|at| PathNumber::from_bits((heading >> at) as u16));
            let (size, path) = (words[3] as usize, path.unwrap_or(PathNumber::ROOT));
            let bytes = size + (words[4] >> 32) as usize;
            let allocation = Allocation { key, size, bytes, source, path, resized_in };
            let (sender, kept) = ((heading >> 48) as u16, usize::from(heading as u16 >> 4));
            let stack = StackChange { sender, kept, new: &words[5..] };
            Event::Allocation(moment, allocation, f32::from_bits(words[4] as u32), stack)
        }
        FREE => Event::Free(moment, key, source),
        _ => {
            let mut text = words[4..].iter().flat_map(|word| word.to_le_bytes());
            let build_id = text.by_ref().take((heading >> 8) as u8 as usize).collect();
            let name = text.take((heading >> 16) as u16 as usize).collect();
            let (number, fingerprint) = ((heading >> 32) as u32, words[1]);
            Event::Module(Loaded {
                number,
                fingerprint,
                bias: key,
                offset: words[3] as usize,
                name,
                build_id,
            })
        }
    }
}
