//! Packs samples for the file, with their stacks as a tree. `docs/profiles.md` gives the rows.

use alloc::vec::Vec;

use super::events::{Allocation, Moment, module_and_offset};
use super::mappings::Maker;
use super::rate::has_interval;
use super::reader::SenderStack;
use crate::profile::packed::Packed;

const ALLOCATION: u64 = 0;
const FREE: u64 = 1;
const OWNER: u64 = 2;
const TIME: u64 = 3;
const PEAK: u64 = 4;
const THREAD: u64 = 5;
const RESIDENT: u64 = 6;
/// Type 7 is shared by three kinds of event, which the bits above the type tell apart.
const MARK: u64 = 7;
const SURVEY: u64 = 7 | 1 << TYPE_BITS;
const PIN: u64 = 7 | 2 << TYPE_BITS;
const TYPE_BITS: u32 = 3;
/// A weight is written as a whole number of 256ths.
const WEIGHT_UNITS: f32 = 256.0;
/// The sizes of the cache of written nodes: at first, at most, and at most when the user has chosen the rate. A node
/// that has dropped out of the cache is written again.
const PLACES: [usize; 3] = [1 << 10, 1 << 15, 1 << 18];
const WAYS: usize = 4;

/// An entry in the cache of nodes. The high 64 bits are the hash of all the calls that lead to the node, and the low 64
/// are its number.
type Known = u128;

pub(super) struct Encoder {
    pub(super) stacks: Packed,
    pub(super) events: Packed,
    /// The cache of nodes that have been written, in groups of `WAYS`. Each group has its last used entry first.
    known: Vec<Known>,
    nodes: u64,
    samples: u64,
    moment: Moment,
    /// The path, source and scope of the last sample.
    owner: u64,
    thread: u64,
}

impl Encoder {
    pub(super) fn new(Moment(_, milliseconds): Moment) -> Self {
        Self {
            stacks: Packed::new("stacks"),
            events: Packed::new("events"),
            known: Vec::new(),
            nodes: 0,
            samples: 0,
            moment: Moment(0, milliseconds),
            owner: 0,
            thread: 0,
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        moment: Moment,
        allocation: &Allocation,
        weight: f32,
        stack: &SenderStack,
    ) {
        self.advance_to(moment);
        let &Allocation { size, bytes, source, path, resized_in, .. } = allocation;
        let owner =
            [path.index(), source as usize, resized_in.unwrap_or(path).index()].map(|n| n as u64);
        let as_one = owner[0] << 32 | owner[1] << 16 | owner[2];
        if core::mem::replace(&mut self.owner, as_one) != as_one {
            self.events.push([OWNER | owner[0] << TYPE_BITS, owner[1], owner[2]]);
        }
        self.switch_to(stack.thread);
        let node = self.node_of(stack);
        let padding = (bytes - size) as u64 * 2 + u64::from(resized_in.is_some());
        let weight = ((weight - 1.0) * WEIGHT_UNITS + 0.5) as u64;
        self.events.push([ALLOCATION | node << TYPE_BITS, size as u64, padding, weight]);
        self.samples += 1;
    }

    /// Writes the free of a sample, whose `age` is 1 if it is the newest. The free of one from before this recording is
    /// left out.
    #[inline]
    pub(super) fn add_free(&mut self, moment: Moment, age: u64) {
        if age <= self.samples {
            self.advance_to(moment);
            self.events.push([FREE | (age - 1) << TYPE_BITS]);
        }
    }

    #[inline]
    fn switch_to(&mut self, thread: u64) {
        if core::mem::replace(&mut self.thread, thread) != thread {
            self.events.push([THREAD | thread << TYPE_BITS]);
        }
    }

    pub(super) fn add_resident_change(&mut self, maker: Maker, bytes: i64) {
        self.switch_to(maker.thread);
        let change = bytes.unsigned_abs() << 1 | u64::from(bytes < 0);
        self.events.push([RESIDENT | maker.node << TYPE_BITS, maker.is_stack.into(), change]);
    }

    pub(super) fn add_mark(&mut self, count: u64) {
        self.events.push([MARK, count]);
    }

    /// Writes the pins, which are the samples whose blocks keep mostly free pages resident. Each has its age, as in
    /// `add_free`, and the free bytes that it keeps resident for each of its own. Each stands for `one_in` samples.
    pub(super) fn add_pins(&mut self, pins: impl Iterator<Item = (u64, f32)>, one_in: usize) {
        self.events.push([SURVEY, one_in as u64]);
        for (age, factor) in pins.filter(|&(age, _)| age <= self.samples) {
            self.events.push([PIN, age - 1, (factor * WEIGHT_UNITS) as u64]);
        }
    }

    pub(super) fn own_bytes(&self) -> usize {
        size_of_val(&self.known[..]) + self.stacks.capacity() + self.events.capacity()
    }

    pub(super) fn add_peak(&mut self) {
        self.events.push([PEAK]);
    }

    /// Writes the time that has passed until `moment`. Threads can reach the queue in another order than they read the
    /// clock, so an earlier moment counts as no time.
    #[inline]
    pub(super) fn advance_to(&mut self, moment: Moment) {
        let step = |to: u32, from: u32| to.wrapping_sub(from).cast_signed().max(0).cast_unsigned();
        let (frames, milliseconds) = (step(moment.0, self.moment.0), step(moment.1, self.moment.1));
        if frames > 0 || milliseconds > 0 {
            self.events.push([TIME | u64::from(frames) << TYPE_BITS, milliseconds.into()]);
            self.moment = Moment(
                self.moment.0.wrapping_add(frames),
                self.moment.1.wrapping_add(milliseconds),
            );
        }
    }

    /// Returns the node for a stack, after writing any nodes on the way to it that are new. The root is 0.
    #[inline]
    pub(super) fn node_of(&mut self, SenderStack { calls, hashes, .. }: &SenderStack) -> u64 {
        let most = PLACES[1 + usize::from(has_interval())];
        if self.known.len() < most && self.nodes >= self.known.len() as u64 / 2 {
            self.grow();
        }
        let deepest = (0..calls.len()).rev().find_map(|at| Some((at + 1, self.find(hashes[at])?)));
        let (depth, mut node) = deepest.unwrap_or_default();
        for (&call, &hash) in calls.iter().zip(hashes).skip(depth) {
            let (module, offset) = module_and_offset(call);
            self.stacks.push([self.nodes - node, module.into(), offset]);
            self.nodes += 1;
            node = self.nodes;
            self.remember(Known::from(hash) << 64 | Known::from(node));
        }
        node
    }

    #[inline]
    fn group(&mut self, hash: u64) -> &mut [Known] {
        let first = ((hash >> 40) as usize * WAYS) & (self.known.len() - 1);
        &mut self.known[first..first + WAYS]
    }

    #[inline]
    fn find(&mut self, hash: u64) -> Option<u64> {
        let group = self.group(hash);
        let at = group.iter().position(|&known| (known >> 64) as u64 == hash)?;
        group.swap(0, at);
        Some(group[0] as u64)
    }

    fn remember(&mut self, known: Known) {
        let group = self.group((known >> 64) as u64);
        group.copy_within(..WAYS - 1, 1);
        group[0] = known;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = alloc::vec![0; (2 * self.known.len()).max(PLACES[0])];
        let before = core::mem::replace(&mut self.known, larger);
        before.into_iter().filter(|&known| known != 0).for_each(|known| self.remember(known));
    }
}
